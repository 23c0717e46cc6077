// update.h as operators, for tierline.optim. They have no kernel for any one device, so they are
// not announced: each names every parameter.
#include <ATen/ops/scalar_tensor.h>
#include <torch/library.h>

#include <tuple>
#include <vector>

#include "tierline/allocator/units.h"
#include "update.h"

namespace tierline::plugin::optim {
namespace {

// Python has a parameter's step as a tensor, after the others of its state.
constexpr std::size_t kStatePerParameter = kSlots + 1;
constexpr std::size_t kOptionsPerGroup = 11;

template <typename Call>
auto refusing_by_value(Call call) {
  try {
    return call();
  } catch (const Error& error) {
    C10_THROW_ERROR(ValueError, error.what());
  }
}

double sum_operator(at::TensorList gradients, double unscale) {
  return refusing_by_value(
      [&] { return sum_of_squares({gradients.data(), gradients.size()}, unscale); });
}

Rule rule_from(c10::ArrayRef<double> row) {
  return {.is_adam = row[0] != 0,
          .lr = row[1],
          .weight_decay = row[2],
          .maximize = row[3] != 0,
          .momentum = row[4],
          .beta2 = row[5],
          .eps = row[6],
          .decoupled = row[7] != 0,
          .amsgrad = row[8] != 0,
          .dampening = row[9],
          .nesterov = row[10] != 0};
}

// Returns the places in `state` that have new tensors, and those.
std::tuple<std::vector<std::int64_t>, std::vector<at::Tensor>> step_operator(
    at::TensorList weights, at::TensorList gradients,
    const c10::List<std::optional<at::Tensor>>& state, at::IntArrayRef groups,
    c10::ArrayRef<double> options, double unscale, double norm, std::optional<double> max_norm) {
  const auto given = [&](std::size_t at, std::size_t slot) {
    return state.get((at * kStatePerParameter) + slot).value_or(at::Tensor());
  };
  std::vector<Update> updates(weights.size());
  for (std::size_t at = 0; at < updates.size(); ++at) {
    const at::Tensor count = given(at, kSlots);
    updates[at] = {
        .rule = rule_from(options.slice(groups.at(at) * kOptionsPerGroup, kOptionsPerGroup)),
        .weight = weights[at],
        .gradient = gradients.at(at),
        .step = count.defined() ? count.item<std::int64_t>() + 1 : 1};
    for (std::size_t slot = 0; slot < kSlots; ++slot) updates[at].state[slot] = given(at, slot);
  }
  refusing_by_value([&] { step(updates, {unscale, norm, max_norm}); });

  std::vector<std::int64_t> places;
  std::vector<at::Tensor> made;
  const auto keep = [&](std::size_t at, std::size_t slot, const at::Tensor& tensor) {
    if (tensor.is_same(given(at, slot))) return;
    places.push_back(static_cast<std::int64_t>((at * kStatePerParameter) + slot));
    made.push_back(tensor);
  };
  for (std::size_t at = 0; at < updates.size(); ++at) {
    for (std::size_t slot = 0; slot < kSlots; ++slot) keep(at, slot, updates[at].state[slot]);
    if (!updates[at].rule.is_adam) continue;
    at::Tensor count = given(at, kSlots);
    if (!count.defined() || !count.is_cpu() || count.scalar_type() != at::kFloat) {
      count = at::scalar_tensor(0, at::TensorOptions(at::kCPU).dtype(at::kFloat));
    }
    *count.mutable_data_ptr<float>() = static_cast<float>(updates[at].step);
    keep(at, kSlots, count);
  }
  return {places, made};
}

}  // namespace

TORCH_LIBRARY(tierline, library) {
  library.def("sum_of_squares(Tensor[] gradients, float unscale) -> float", sum_operator);
  library.def(
      "step_(Tensor(a!)[] weights, Tensor[] gradients, Tensor(b!)?[] state, int[] groups, "
      "float[] options, float unscale, float norm, float? max_norm) -> (int[], Tensor[])",
      step_operator);
}

}  // namespace tierline::plugin::optim
