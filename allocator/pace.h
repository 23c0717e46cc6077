// A half-duplex link of a set speed, which serves transfers in order and saves nothing up while it
// is idle. It reads no clock. Not thread-safe.
//
// A thread that waits for a core leaves late, and so asks late for the next transfer. That time is
// made up, as if it had been punctual; otherwise a busy machine would make the link slower.
#pragma once

#include <algorithm>
#include <chrono>

#include "tierline/allocator/units.h"

namespace tierline {

class Pace {
 public:
  explicit Pace(Bytes per_second) : per_second_(per_second) {}

  // When a transfer that is asked for now will be over.
  Duration enter(Duration now, Bytes size) {
    const Duration idle = under_way_++ > 0 ? Duration() : now - left_at_;
    const Duration start =
        idle > kLongestHandover ? now : std::max(free_at_ + idle, now - kMostMadeUp);
    const std::chrono::duration<double> length(static_cast<double>(size.count()) /
                                               static_cast<double>(per_second_.count()));
    return free_at_ = start + std::chrono::ceil<Duration>(length);
  }

  void leave(Duration now) {
    --under_way_;
    left_at_ = now;
  }

 private:
  // A transfer that follows the last one within this time was waiting for it.
  static constexpr Duration kLongestHandover = std::chrono::milliseconds(2);
  static constexpr Duration kMostMadeUp = std::chrono::milliseconds(50);

  Bytes per_second_;
  Duration free_at_{};
  Duration left_at_{};
  int under_way_ = 0;
};

}  // namespace tierline
