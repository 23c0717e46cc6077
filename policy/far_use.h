// Chooses between fetching a part from far memory and using it where it lies, for an access that
// nothing announced. It reads no clock: times are the job's own, which stand still while it waits.
//
// A fetch pays if the job goes on to use much of the part. So each one has a price in the job's
// working time, and once the job stops working that long between its faults, parts stay in place.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tierline/allocator/units.h"

namespace tierline {

class FarUse {
 public:
  struct Access {
    Bytes part;  // Its size.
    Bytes offset;
    Bytes size;
  };

  bool is_worth_fetching(const Access& access, Duration now, double link_speed);

  // Accesses in place cannot be seen. So now and then the parts that have been there longest are
  // made absent, this many at a time, and the one that the job misses first is fetched.
  static constexpr int kPartsPerTrial = 4;
  static constexpr Duration kLeastStay = std::chrono::seconds(1);
  bool is_trial_due(Bytes part, Duration now, double link_speed);

  // A fetch into free memory has no price. But the capacity follows a measurement, and wavers, and
  // whatever is fetched when it rises is written again when it falls. So memory is free only within
  // the least capacity of the last second or two.
  void note_capacity(Bytes capacity, Duration now);
  [[nodiscard]] Bytes steady_capacity() const { return std::min(least_, least_before_); }

 private:
  // A job that jumps only now and then never has a part in place.
  static constexpr Duration kMostSaved = std::chrono::seconds(2);

  Duration paid_until_ = Duration::min();
  Duration last_trial_{};
  // The least capacity in this period of `kLeastStay`, and in the one before.
  Duration period_end_ = Duration::min();
  Bytes least_ = Bytes(INT64_MAX);
  Bytes least_before_;
};

}  // namespace tierline
