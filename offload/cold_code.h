// Unmaps the code of libraries, so that only what is used again takes memory. Most of it has run
// once, while the library was loaded or compiled something. For one thread at a time.
#pragma once

#include <chrono>

#include "tierline/allocator/units.h"

namespace tierline {

class ColdCode {
 public:
  // Does so if enough has been mapped since the last time, and unless that is `urgent`, ever more
  // seldom. Returns the room to keep free, since code comes back faster than other memory grows.
  Bytes shed(Duration now, bool urgent);

 private:
  Bytes left_;
  Bytes reserve_;
  Duration next_{};
  Duration pause_ = std::chrono::seconds(1);
};

// At once. False during a fork or a dlopen, when it does nothing.
bool unmap_clean_code();

}  // namespace tierline
