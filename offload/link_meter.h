// The speed of the links below DRAM, taken together: recent bytes over the time that they were
// busy.
#pragma once

#include "tierline/allocator/units.h"

namespace tierline {

class LinkMeter {
 public:
  void started(Duration now) {
    if (in_flight_++ == 0) since_ = now;
  }

  void finished(Duration now, Bytes size) {
    constexpr double kKept = 0.98;
    bytes_ = (bytes_ * kKept) + static_cast<double>(size.count());
    seconds_ = (seconds_ * kKept) + seconds(now - since_);
    since_ = now;
    --in_flight_;
  }

  // Bytes per second.
  [[nodiscard]] double speed() const { return bytes_ / seconds_; }

 private:
  // 1 GB/s until there are measurements, which soon outweigh it.
  double bytes_ = 1e7;
  double seconds_ = 0.01;
  Duration since_{};
  int in_flight_ = 0;
};

}  // namespace tierline
