// The toy trainer under a policy, on a virtual clock.
#pragma once

#include "support/toy_trainer.h"
#include "tierline/offload/simulator/virtual_job.h"

namespace tierline {

inline constexpr std::size_t kLayers = 100;
// At the end of the forward pass: weights, moments and activations.
inline constexpr Bytes kPeak = (ToyTrainer::kWeight * 2 + MiB(8)) * kLayers;
inline constexpr double kFastLink = 4e9;

struct StepCost {
  double stalled_share = 0;  // Of the time spent computing.
  Bytes read;
  Bytes written;
};

class Training {
 public:
  Training(const PolicyChoice& policy, Bytes capacity, double link_speed)
      : job_(policy, {capacity, link_speed}),
        trainer_(kLayers, [this](const Event& event) { job_.play(event); }) {}

  StepCost step(Bytes activation = MiB(8)) {
    const Duration start = trainer_.time();
    const Duration stalled = job_.stalled();
    const Bytes read = job_.read();
    const Bytes written = job_.written();
    trainer_.step(activation);
    return {seconds(job_.stalled() - stalled) / seconds(trainer_.time() - start),
            job_.read() - read, job_.written() - written};
  }

  StepCost steady_step() {
    for (int warm_up = 0; warm_up < 3; ++warm_up) step();
    return step();
  }

  VirtualJob& job() { return job_; }
  ToyTrainer& trainer() { return trainer_; }

 private:
  VirtualJob job_;
  ToyTrainer trainer_;
};

}  // namespace tierline
