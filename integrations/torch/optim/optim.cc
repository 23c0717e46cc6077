#include "optim.h"

#include <torch/optim/serialize.h>
#include <torch/serialize/archive.h>

#include <cmath>
#include <memory>
#include <type_traits>
#include <vector>

#include "../update.h"

namespace tierline::optim {
namespace {

namespace stock = torch::optim;
using plugin::optim::kFirst;
using plugin::optim::kLargestSecond;
using plugin::optim::kMaster;
using plugin::optim::kSecond;
using plugin::optim::Rule;
using plugin::optim::Update;

// libtorch's own optimizers pass over the extra entry when they load this.
template <typename State>
struct WithMaster final : State {
  void serialize(torch::serialize::InputArchive& archive) override {
    State::serialize(archive);
    if (c10::IValue found; archive.try_read("master", found)) master = found.toTensor();
  }
  void serialize(torch::serialize::OutputArchive& archive) const override {
    State::serialize(archive);
    if (master.defined()) archive.write("master", c10::IValue(master));
  }
  [[nodiscard]] std::unique_ptr<stock::OptimizerParamState> clone() const override {
    return std::make_unique<WithMaster>(*this);
  }

  at::Tensor master;
};

template <typename Stock>
struct Kind;
template <>
struct Kind<stock::Adam> {
  using Options = stock::AdamOptions;
  using State = stock::AdamParamState;
};
template <>
struct Kind<stock::AdamW> {
  using Options = stock::AdamWOptions;
  using State = stock::AdamWParamState;
};
template <>
struct Kind<stock::SGD> {
  using Options = stock::SGDOptions;
  using State = stock::SGDParamState;
};

Rule rule_of(const stock::SGDOptions& options) {
  return {.lr = options.lr(),
          .weight_decay = options.weight_decay(),
          .momentum = options.momentum(),
          .dampening = options.dampening(),
          .nesterov = options.nesterov()};
}

template <typename Options>
Rule rule_of(const Options& options) {
  return {.is_adam = true,
          .lr = options.lr(),
          .weight_decay = options.weight_decay(),
          .momentum = std::get<0>(options.betas()),
          .beta2 = std::get<1>(options.betas()),
          .eps = options.eps(),
          .decoupled = std::is_same_v<Options, stock::AdamWOptions>,
          .amsgrad = options.amsgrad()};
}

// Once before the step, and once to put things back.
template <typename State>
void exchange(WithMaster<State>& state, Update& update) {
  std::swap(state.master, update.state[kMaster]);
  if constexpr (std::is_same_v<State, stock::SGDParamState>) {
    std::swap(state.momentum_buffer(), update.state[kFirst]);
  } else {
    std::swap(state.step(), update.step);
    std::swap(state.exp_avg(), update.state[kFirst]);
    std::swap(state.exp_avg_sq(), update.state[kSecond]);
    std::swap(state.max_exp_avg_sq(), update.state[kLargestSecond]);
  }
}

// A copy, which shares its tensors.
template <typename State>
WithMaster<State> state_of(const stock::Optimizer& optimizer, const at::Tensor& weight) {
  const auto found = optimizer.state().find(weight.unsafeGetTensorImpl());
  WithMaster<State> state;
  if (found == optimizer.state().end()) return state;
  if (const auto* ours = dynamic_cast<WithMaster<State>*>(found->second.get())) return *ours;
  static_cast<State&>(state) = dynamic_cast<State&>(*found->second);
  return state;
}

}  // namespace

template <typename Stock>
torch::Tensor OnHost<Stock>::step(stock::Optimizer::LossClosure closure) {
  using State = Kind<Stock>::State;
  torch::Tensor loss;
  if (closure) {
    const at::AutoGradMode with_autograd(true);
    loss = closure();
  }
  if (max_grad_norm && !(*max_grad_norm > 0)) {
    throw Error(c10::str("max_grad_norm must be above 0, and is ", *max_grad_norm));
  }
  std::vector<Update> updates;
  std::vector<at::Tensor> gradients;
  for (stock::OptimizerParamGroup& group : this->param_groups()) {
    const Rule rule = rule_of(static_cast<const Kind<Stock>::Options&>(group.options()));
    for (const at::Tensor& weight : group.params()) {
      if (!weight.grad().defined()) continue;
      gradients.push_back(weight.grad());
      updates.push_back({.rule = rule, .weight = weight, .gradient = weight.grad()});
      WithMaster<State> state = state_of<State>(*this, weight);
      exchange(state, updates.back());
      ++updates.back().step;
    }
  }
  if (max_grad_norm) grad_norm = std::sqrt(plugin::optim::sum_of_squares(gradients, 1));
  plugin::optim::step(updates, {.norm = grad_norm, .max_norm = max_grad_norm});
  for (Update& update : updates) {
    if (!update.state[kMaster].defined() && !update.state[kFirst].defined()) continue;
    auto& kept = this->state()[update.weight.unsafeGetTensorImpl()];
    if (dynamic_cast<WithMaster<State>*>(kept.get()) == nullptr) {
      kept = std::make_unique<WithMaster<State>>();
    }
    exchange(static_cast<WithMaster<State>&>(*kept), update);
  }
  return loss;
}

template <typename Stock>
void OnHost<Stock>::load(torch::serialize::InputArchive& archive) {
  stock::serialize<WithMaster<typename Kind<Stock>::State>, typename Kind<Stock>::Options>(archive,
                                                                                           *this);
}

template class OnHost<stock::Adam>;
template class OnHost<stock::AdamW>;
template class OnHost<stock::SGD>;

}  // namespace tierline::optim
