#include "tierline/profiler/lifetime.h"

namespace tierline {

Biography::Biography(Origin origin, Phase phase, std::int64_t step, Lifetime expected)
    : born_step_(step), born_phase_(phase), mixed_(origin == Origin::kSlab) {
  if (origin == Origin::kTensor) lifetime_ = expected;
}

void Biography::used(Phase phase, bool trainable, std::int64_t step, bool training) {
  if (mixed_) return;
  // Weights are often frozen after their first use, which a later forward pass then shows.
  const bool frozen = phase == Phase::kForward && step > trainable_step_;
  if (proven_ && lifetime_ == Lifetime::kParameter && !trainable && !frozen) return;
  used_with_grad_ = used_with_grad_ || phase != Phase::kNoGrad;
  const std::int64_t age = step - born_step_;
  const bool in_backward = phase == Phase::kBackward;

  if (trainable) {
    lifetime_ = Lifetime::kParameter;
    trainable_step_ = step;
  } else if (born_phase_ == Phase::kBackward) {
    if (in_backward && age == 0) return;
    lifetime_ = Lifetime::kGradient;
  } else if (age == 0) {
    return;
  } else if (training && !used_with_grad_) {
    lifetime_ = Lifetime::kOptimizerState;
  } else if (age == 1 && in_backward) {
    lifetime_ = Lifetime::kActivation;
  } else {
    lifetime_ = Lifetime::kCached;
  }
  proven_ = true;
}

void Biography::freed() {
  if (!proven_ && !mixed_) lifetime_ = Lifetime::kTemporary;
}

}  // namespace tierline
