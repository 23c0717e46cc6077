// The default policy: the planner while the job repeats itself, and otherwise the shielded
// predictor.
#pragma once

#include <memory>

#include "tierline/policy/planner.h"

namespace tierline {

class Automatic final : public Policy {
 public:
  Automatic(const Profiler& profiler, std::unique_ptr<Policy> learned)
      : profiler_(profiler), planner_(profiler.forecast()), learned_(std::move(learned)) {}

  void observe(const Event& event) override { learned_->observe(event); }

  Advice advise(const Situation& situation) override {
    return repeats() ? planner_.advise(situation) : learned_->advise(situation);
  }

 private:
  // A stretch that is long enough to use every part has just come again, call for call.
  [[nodiscard]] bool repeats() const {
    const Forecast& forecast = profiler_.forecast();
    return forecast.cursor() && forecast.view() >= profiler_.habits().peak() &&
           forecast.exact() >= scaled(forecast.view(), 1);
  }

  const Profiler& profiler_;
  Planner planner_;
  std::unique_ptr<Policy> learned_;
};

}  // namespace tierline
