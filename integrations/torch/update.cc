// Checks a step's tensors, brings them into the kernels' form, and chooses how each is updated.
#include "update.h"

#include <ATen/ops/empty_like.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "tierline/allocator/units.h"
#include "update_device.h"
#include "update_host.h"

namespace tierline::plugin::optim {
namespace {

// As in torch.nn.utils.clip_grad_norm_.
constexpr double kNormEpsilon = 1e-6;

void check(const Update& update) {
  type_of(update.weight);
  type_of(update.gradient);
  if (update.rule.is_adam && update.gradient.layout() != at::kStrided) {
    throw Error("Adam does not support sparse gradients; use SparseAdam or SGD");
  }
  const auto check_shape = [&](const at::Tensor& tensor, const char* what, const char* fix) {
    if (!tensor.defined() || tensor.sizes() == update.weight.sizes()) return;
    throw Error(c10::str(what, " has the shape ", tensor.sizes(), ", and its parameter ",
                         update.weight.sizes(), "; ", fix));
  };
  check_shape(update.gradient, "a gradient", "set it to None when the parameter is replaced");
  for (const at::Tensor& each : update.state) {
    check_shape(each, "the optimizer's state", "load a state that was saved for these parameters");
  }
}

bool has_order_of(const at::Tensor& dense, const at::Tensor& tensor) {
  for (std::int64_t dim = 0; dim < dense.dim(); ++dim) {
    if (dense.size(dim) > 1 && tensor.stride(dim) != dense.stride(dim)) return false;
  }
  return true;
}

// With its elements in the order of `dense`. A copy only if need be.
at::Tensor laid_out(const at::Tensor& tensor, const at::Tensor& dense, c10::Device device,
                    at::ScalarType type) {
  if (tensor.device() == device && tensor.scalar_type() == type && has_order_of(dense, tensor)) {
    return tensor;
  }
  return at::empty_like(dense, at::TensorOptions(device).dtype(type)).copy_(tensor);
}

at::Tensor strided(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided ? tensor : tensor.to_dense();
}

at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu() && tensor.is_non_overlapping_and_dense()) return tensor;
  return at::empty_like(tensor, at::kCPU).copy_(tensor);
}

TierlineUpdate numbers_for(const Update& update, double scale) {
  const auto single = [](double value) { return static_cast<float>(value); };
  const Rule& rule = update.rule;
  TierlineUpdate numbers{};
  numbers.weight_type = type_of(update.weight);
  numbers.gradient_type = type_of(update.gradient);
  numbers.scale = single(rule.maximize ? -scale : scale);
  numbers.decay = single(rule.decoupled ? 0 : rule.weight_decay);
  numbers.shrink = single(rule.decoupled ? 1 - (rule.lr * rule.weight_decay) : 1);
  numbers.first_kept = numbers.momentum = single(rule.momentum);
  if (!rule.is_adam) {
    numbers.rule = rule.nesterov ? kTierlineNesterov : kTierlineSgd;
    // The first gradient is taken whole.
    numbers.first_taken = single(update.state[kFirst].defined() ? 1 - rule.dampening : 1);
    numbers.rate = single(rule.lr);
    return numbers;
  }
  const auto step = static_cast<double>(update.step);
  numbers.rule = kTierlineAdam;
  numbers.first_taken = single(1 - rule.momentum);
  numbers.second_kept = single(rule.beta2);
  numbers.second_taken = single(1 - rule.beta2);
  numbers.second_correction = single(1 / std::sqrt(1 - std::pow(rule.beta2, step)));
  numbers.epsilon = single(rule.eps);
  numbers.rate = single(rule.lr / (1 - std::pow(rule.momentum, step)));
  return numbers;
}

// All but the weight and the gradient. The state gets the order of `dense`.
std::shared_ptr<Job> job_for(Update& update, const at::Tensor& dense, double scale) {
  const Rule& rule = update.rule;
  const std::array<bool, kSlots> needed{dense.scalar_type() != at::kFloat,
                                        rule.is_adam || rule.momentum != 0, rule.is_adam,
                                        rule.amsgrad};
  auto job = std::make_shared<Job>(numbers_for(update, scale), dense.numel());
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    if (!needed[slot]) continue;
    at::Tensor& state = update.state[slot];
    const bool fresh = !state.defined();
    state = fresh ? at::empty_like(dense, at::TensorOptions(at::kCPU).dtype(at::kFloat))
                  : laid_out(strided(state), dense, at::kCPU, at::kFloat);
    job->set_state(static_cast<Slot>(slot), state, fresh);
  }
  return job;
}

at::Tensor gradient_for(const Update& update, const at::Tensor& dense) {
  return laid_out(strided(update.gradient), dense, dense.device(), update.gradient.scalar_type());
}

void update_on_host(Update& update, double scale, bool may_wait) {
  const at::Tensor weight = on_host(update.weight);
  const at::Tensor gradient = gradient_for(update, weight);
  const std::shared_ptr<Job> job = job_for(update, weight, scale);
  job->set_operands(weight, gradient);
  const bool in_place = weight.is_same(update.weight);
  const auto whole = [job] { job->run(); };
  if (!in_place || !may_wait || !put_off(job, once(whole))) whole();
  if (!in_place) update.weight.copy_(weight);
}

bool is_large(const at::Tensor& tensor) { return tensor.nbytes() >= KiB(256).size(); }

}  // namespace

double sum_of_squares(std::span<const at::Tensor> gradients, double unscale) {
  const c10::NoGradGuard without_autograd;
  const auto is_frozen = [](const at::Tensor& each) {
    return each.layout() == at::kStrided && is_large(each) && is_on_managed_device(each);
  };
  // Every copy is queued before the first is waited for.
  for (const at::Tensor& each : gradients) {
    type_of(each);
    if (is_frozen(each)) send_to_host(each);
  }
  double sum = 0;
  for (const at::Tensor& each : gradients) {
    const std::optional<DeviceValues> values =
        is_frozen(each) ? DeviceValues::freeze(each, true) : std::nullopt;
    if (values) {
      values->read(0, each.numel(), [&](const void* run, std::int64_t, std::int64_t count) {
        add_squares(sum, run, type_of(each), count, unscale);
      });
    } else {
      const at::Tensor dense = on_host(strided(each));
      add_squares(sum, dense.const_data_ptr(), type_of(each), dense.numel(), unscale);
    }
  }
  return sum;
}

void step(std::span<Update> updates, const Scaling& scaling) {
  const c10::NoGradGuard without_autograd;
  std::ranges::for_each(updates, check);
  double scale = scaling.unscale;
  // In this order, min passes on a NaN, as torch does.
  if (scaling.max_norm) scale *= std::min(*scaling.max_norm / (scaling.norm + kNormEpsilon), 1.0);

  // Small parameters come first: they may share a part with large ones, which they would hurry.
  std::vector<Update*> large;
  for (Update& each : updates) {
    each.weight.unsafeGetTensorImpl()->bump_version();
    if (is_large(each.weight)) {
      finish_on_device(each.weight);
      large.push_back(&each);
    } else {
      update_on_host(each, scale, false);
    }
  }
  const bool pressed = !large.empty() && tierline_pressed();
  for (Update* each : large) {
    const at::Tensor& weight = each->weight;
    std::optional<DeviceValues> gradient;
    if (can_update_on_device(weight)) {
      gradient = DeviceValues::freeze(gradient_for(*each, weight), false);
    }
    if (gradient) {
      update_on_device(job_for(*each, weight, scale), weight, *gradient);
    } else {
      update_on_host(*each, scale, pressed);
    }
  }
}

}  // namespace tierline::plugin::optim
