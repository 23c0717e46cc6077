// Drop-ins for libtorch's Adam, AdamW and SGD, whose state is in host memory and in fp32, whichever
// device the model is on. They take libtorch's options, and archives pass between the two.
//
//   tierline::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(1e-4));
//   optimizer.max_grad_norm = 1;
//
// They work without tierline::enable. A refusal throws tierline::Error, and changes nothing.
#pragma once

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>

#include <optional>

#include "tierline/allocator/units.h"

namespace tierline::optim {

struct Clipping {
  // Clips by the norm over all groups, within the update. The gradients stay as they are.
  std::optional<double> max_grad_norm;
  // That norm, as the last step with clipping found it.
  double grad_norm = 0;
};

template <typename Stock>
class OnHost : public Stock, public Clipping {
 public:
  using Stock::Stock;

  torch::Tensor step(torch::optim::Optimizer::LossClosure closure = nullptr) override;
  void load(torch::serialize::InputArchive& archive) override;
};

using Adam = OnHost<torch::optim::Adam>;
using AdamW = OnHost<torch::optim::AdamW>;
using SGD = OnHost<torch::optim::SGD>;

extern template class OnHost<torch::optim::Adam>;
extern template class OnHost<torch::optim::AdamW>;
extern template class OnHost<torch::optim::SGD>;

}  // namespace tierline::optim
