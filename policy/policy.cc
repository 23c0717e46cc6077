#include "tierline/policy/policy.h"

#include "tierline/policy/planner.h"
#include "tierline/policy/recency.h"

namespace tierline {

std::unique_ptr<Policy> make_policy(PolicyKind kind, const Forecast& forecast) {
  if (kind == PolicyKind::kLru) return std::make_unique<Recency>();
  return std::make_unique<Planner>(forecast);
}

}  // namespace tierline
