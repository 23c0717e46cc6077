// The policy for what cannot be foreseen: evict what has been idle longest, and keep some of it
// written ahead, so that an allocation seldom waits for a write.
#pragma once

#include "tierline/policy/policy.h"

namespace tierline {

class Recency final : public Policy {
 public:
  Advice advise(const Situation& situation) override;
};

}  // namespace tierline
