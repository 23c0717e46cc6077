// Parts in the order of their next use, which every policy estimates in its own way.
#pragma once

#include <vector>

#include "tierline/policy/policy.h"

namespace tierline {

struct Ranked {
  const PartView* part = nullptr;
  Duration wait{};    // Until its next use.
  bool read = false;  // Its bytes will be needed then: that use is not a free.
  bool written = false;
  bool constant = false;  // It has not changed for a whole step.
};

// Sorts `parts` by wait, soonest first, and fills in `victims` and `unused` of the advice. Returns
// those victims that are not in use, in the same order.
std::vector<Ranked> rank_victims(std::vector<Ranked>& parts, Advice& advice);

}  // namespace tierline
