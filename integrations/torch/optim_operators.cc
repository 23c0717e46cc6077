// The optimizers' kernels as operators, so that their operands are foreseen like any others, and
// torch's own threads run them. All operands are on the CPU, and dense in the same order.
#include <ATen/TensorIterator.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "tierline/offload/optim_api.h"

namespace tierline::plugin::optim {
namespace {

using Optional = std::optional<at::Tensor>;

// Elements in a thread's unit of work. It is fixed, so that no sum depends on the threads.
constexpr std::int64_t kBlock = 1 << 15;

// Calls `work(begin, end)` for each block, and adds up its results in order. An iterator has
// libtorch's threads without this file being built for the OpenMP that libtorch was.
template <typename Work>
double over_blocks(std::int64_t count, Work work) {
  if (count <= kBlock) return work(0, count);
  const at::Tensor results =
      at::empty({(count + kBlock - 1) / kBlock}, at::TensorOptions(at::kCPU).dtype(at::kDouble));
  auto* const first = results.mutable_data_ptr<double>();
  at::TensorIterator::nullary_op(const_cast<at::Tensor&>(results))
      .for_each(
          [&](char** data, const std::int64_t* /*strides*/, std::int64_t size) {
            const std::int64_t from = reinterpret_cast<double*>(data[0]) - first;
            for (std::int64_t block = from; block < from + size; ++block) {
              first[block] = work(block * kBlock, std::min(count, (block + 1) * kBlock));
            }
          },
          /*grain_size=*/1);
  return std::accumulate(first, first + results.numel(), 0.0);
}

TierlineFloat type_of(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  TORCH_CHECK_TYPE(type == at::kFloat || type == at::kBFloat16 || type == at::kHalf,
                   "tierline's optimizers take float32, bfloat16 and float16, and not ", type);
  return type == at::kFloat ? kTierlineFloat32
                            : (type == at::kBFloat16 ? kTierlineBfloat16 : kTierlineFloat16);
}

void check_like(const at::Tensor& tensor, const at::Tensor& weight) {
  bool alike =
      tensor.is_cpu() && tensor.sizes() == weight.sizes() && tensor.is_non_overlapping_and_dense();
  for (std::int64_t dim = 0; alike && dim < weight.dim() && weight.numel() > 0; ++dim) {
    alike = weight.size(dim) == 1 || tensor.stride(dim) == weight.stride(dim);
  }
  TORCH_CHECK_VALUE(alike, "a tensor of shape ", tensor.sizes(), " and strides ", tensor.strides(),
                    " cannot update a parameter of shape ", weight.sizes(), " and strides ",
                    weight.strides());
}

float* state_of(const Optional& state, const at::Tensor& weight) {
  if (!state) return nullptr;
  check_like(*state, weight);
  return state->mutable_data_ptr<float>();
}

void apply(TierlineUpdate update, const at::Tensor& weight, const at::Tensor& gradient,
           const Optional& master) {
  check_like(weight, weight);
  check_like(gradient, weight);
  update.weight_type = type_of(weight);
  update.gradient_type = type_of(gradient);
  TORCH_CHECK_VALUE(master || update.weight_type == kTierlineFloat32,
                    "a 16-bit parameter needs master weights");
  update.weight = weight.mutable_data_ptr();
  update.gradient = gradient.const_data_ptr();
  update.master = state_of(master, weight);
  over_blocks(weight.numel(), [&](std::int64_t begin, std::int64_t end) {
    tierline_update(&update, begin, end);
    return 0.0;
  });
}

float single(double value) { return static_cast<float>(value); }

void adam(const at::Tensor& weight, const at::Tensor& gradient, const Optional& master,
          const at::Tensor& first, const at::Tensor& second, const Optional& largest_second,
          double scale, double step, double lr, double beta1, double beta2, double eps,
          double weight_decay, bool decoupled) {
  TierlineUpdate update{};
  update.rule = kTierlineAdam;
  update.first = state_of(first, weight);
  update.second = state_of(second, weight);
  update.largest_second = state_of(largest_second, weight);
  update.scale = single(scale);
  update.decay = single(decoupled ? 0 : weight_decay);
  update.first_kept = single(beta1);
  update.first_taken = single(1 - beta1);
  update.second_kept = single(beta2);
  update.second_taken = single(1 - beta2);
  update.second_correction = single(1 / std::sqrt(1 - std::pow(beta2, step)));
  update.epsilon = single(eps);
  update.shrink = single(decoupled ? 1 - (lr * weight_decay) : 1);
  update.rate = single(lr / (1 - std::pow(beta1, step)));
  apply(update, weight, gradient, master);
}

void sgd(const at::Tensor& weight, const at::Tensor& gradient, const Optional& master,
         const Optional& buffer, double scale, double lr, double momentum, double dampening,
         double weight_decay, bool nesterov) {
  TierlineUpdate update{};
  update.rule = nesterov ? kTierlineNesterov : kTierlineSgd;
  update.first = state_of(buffer, weight);
  update.scale = single(scale);
  update.decay = single(weight_decay);
  update.first_kept = update.momentum = single(momentum);
  update.first_taken = single(1 - dampening);
  update.shrink = 1;
  update.rate = single(lr);
  apply(update, weight, gradient, master);
}

double sum_of_squares(const at::Tensor& values, double scale) {
  check_like(values, values);
  const void* data = values.const_data_ptr();
  const TierlineFloat type = type_of(values);
  return over_blocks(values.numel(), [&](std::int64_t begin, std::int64_t end) {
    return tierline_sum_of_squares(data, type, single(scale), begin, end);
  });
}

}  // namespace

TORCH_LIBRARY(tierline, library) {
  library.def(
      "adam_(Tensor(a!) weight, Tensor gradient, Tensor(b!)? master, Tensor(c!) first, "
      "Tensor(d!) second, Tensor(e!)? largest_second, float scale, float step, float lr, "
      "float beta1, float beta2, float eps, float weight_decay, bool decoupled) -> ()",
      torch::dispatch(c10::DispatchKey::CPU, adam));
  library.def(
      "sgd_(Tensor(a!) weight, Tensor gradient, Tensor(b!)? master, Tensor(c!)? buffer, "
      "float scale, float lr, float momentum, float dampening, float weight_decay, "
      "bool nesterov) -> ()",
      torch::dispatch(c10::DispatchKey::CPU, sgd));
  library.def("sum_of_squares(Tensor values, float scale) -> float",
              torch::dispatch(c10::DispatchKey::CPU, sum_of_squares));
}

}  // namespace tierline::plugin::optim
