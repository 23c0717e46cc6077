#include "tierline/offload/cold_code.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "tierline/allocator/os/mappings.h"
#include "tierline/allocator/os/process.h"
#include "tierline/offload/libc/objects.h"

namespace tierline {
namespace {

// A training step of torch maps 30 MiB again. A new kind of operator maps up to 20 MiB in 5 ms.
constexpr Bytes kWorthShedding = MiB(64);
constexpr Bytes kMostReserve = MiB(32);

}  // namespace

Bytes ColdCode::shed(Duration now) {
  if (now < next_) return reserve_;
  const Bytes before = os::own_footprint().from_files;
  if (before < left_ + kWorthShedding) return reserve_;
  unmap_clean_code();
  left_ = os::own_footprint().from_files;
  reserve_ = std::clamp((before - left_) / 4, reserve_, kMostReserve);
  next_ = now + (pause_ *= 2);
  return reserve_;
}

void unmap_clean_code() {
  // No library is unloaded during a visit, so no other memory can take the place of one.
  std::optional<std::vector<Range>> clean;
  libc::try_visit_objects([&](const libc::LoadedObject& object) {
    if (!clean) clean = os::clean_mappings();
    for (const Range range : *clean) {
      if (object.holds(range.data())) os::drop_pages(range);
    }
    return true;
  });
}

}  // namespace tierline
