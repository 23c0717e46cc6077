// One step of an optimizer whose state is in host memory, for Python's optimizers and for C++'s.
// Any thread may call. Refusals throw Error before anything has changed.
//
// Once memory is short, and on a managed device, a large parameter's update is put off until
// something reaches it or its state. That is the next forward pass as a rule, beside which the
// state can then stream through the tiers. No reader can tell.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace tierline::plugin::optim {

// A parameter group's options.
struct Rule {
  bool is_adam = false;
  double lr = 0;
  double weight_decay = 0;
  bool maximize = false;
  double momentum = 0;  // Adam's first beta.

  double beta2 = 0;
  double eps = 0;
  bool decoupled = false;
  bool amsgrad = false;

  double dampening = 0;
  bool nesterov = false;
};

enum Slot : std::uint8_t { kMaster, kFirst, kSecond, kLargestSecond, kSlots };

struct Update {
  Rule rule;
  at::Tensor weight;
  at::Tensor gradient;
  std::int64_t step = 0;  // Counting this one.
  // Those that the rule needs are made, or replaced by ones in the form that the kernels take.
  std::array<at::Tensor, kSlots> state;
};

struct Scaling {
  double unscale = 1;
  // Of all gradients, once unscaled.
  double norm = 0;
  std::optional<double> max_norm;
};

// It does not depend on where the gradients are, or on the number of threads.
double sum_of_squares(std::span<const at::Tensor> gradients, double unscale);

// The gradients stay as they are, and may be changed or freed afterwards.
void step(std::span<Update> updates, const Scaling& scaling);

}  // namespace tierline::plugin::optim
