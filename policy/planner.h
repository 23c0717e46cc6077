// The policy for a step that repeats. It evicts the parts whose next use is furthest away, which
// frees the most byte-seconds for each second of link time, and starts every transfer as late as
// the link's speed safely allows. Until a step is found it is plain recency.
//
// The plan is made afresh from the forecast many times per step, for just the stretch that the
// link could serve. So it follows changes of shapes, link speed and capacity with no further
// mechanism.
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
