// The policy for a step that repeats: it plans from the forecast. Until a step is found it is plain
// recency.
#pragma once

#include "tierline/policy/policy.h"
#include "tierline/policy/recency.h"

namespace tierline {

class Planner final : public Policy {
 public:
  explicit Planner(const Forecast& forecast) : forecast_(forecast) {}

  Advice advise(const Situation& situation) override;

 private:
  const Forecast& forecast_;
  Recency recency_;
};

}  // namespace tierline
