// From a view of the future to advice, wherever that view comes from. It evicts the parts whose
// next use is furthest away, which frees the most byte-seconds for each second of link time, and
// starts every transfer as late as the link's speed safely allows.
//
// A plan is made afresh many times per step, for just the stretch that the link could serve. So it
// follows changes of shapes, link speed and capacity with no further mechanism.
#pragma once

#include <algorithm>
#include <vector>

#include "tierline/policy/policy.h"
#include "tierline/policy/ranking.h"

namespace tierline {

// Waits count from the next event, since the running operator may return at any moment.
struct Outlook {
  struct Growth {
    Duration wait{};
    Bytes size;  // Of the live parts then, less their size now.
  };

  // Every resident part, and the absent ones that are expected back.
  std::vector<Ranked> parts;
  // In order, from no wait up to the horizon. Nothing beyond the last is fetched.
  std::vector<Growth> growth;

  // Adds a point. Those that are close together for their distance become one.
  void grow(Duration wait, Bytes size) {
    if (!growth.empty() && wait < merged_until) {
      growth.back() = {wait, std::max(size, growth.back().size)};
      return;
    }
    growth.push_back({wait, size});
    merged_until = wait + (wait / 128);
  }
  Duration merged_until{};
};

// How far ahead a transfer that starts now could matter.
Duration horizon(const Situation& situation);

Advice plan(Outlook outlook, const Situation& situation);

}  // namespace tierline
