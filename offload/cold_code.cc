#include "tierline/offload/cold_code.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "tierline/allocator/os/mappings.h"
#include "tierline/allocator/os/process.h"
#include "tierline/offload/libc/mapping_calls.h"
#include "tierline/offload/libc/objects.h"

namespace tierline {
namespace {

// A training step of torch maps 30 MiB again. A new kind of operator maps up to 20 MiB in 5 ms.
constexpr Bytes kWorthShedding = MiB(64);
constexpr Bytes kMostReserve = MiB(32);
constexpr Duration kBetweenLooks = std::chrono::milliseconds(250);

}  // namespace

Bytes ColdCode::shed(Duration now, bool urgent) {
  if (now < next_ && !urgent) return reserve_;
  const Bytes before = os::own_footprint().from_files;
  next_ = now + kBetweenLooks;
  if (before < left_ + kWorthShedding) return reserve_;
  if (!urgent) next_ = now + (pause_ *= 2);
  if (!unmap_clean_code()) return reserve_;
  left_ = os::own_footprint().from_files;
  reserve_ = std::clamp((before - left_) / 4, reserve_, kMostReserve);
  return reserve_;
}

bool unmap_clean_code() {
  // What the loader or the program has written to since the listing is no longer clean.
  std::optional<std::uint64_t> loads;
  libc::try_visit_objects([&](const libc::LoadedObject& object) {
    loads = object.is_relocated() ? std::optional(object.loads()) : std::nullopt;
    return loads.has_value();
  });
  const std::uint64_t listed_at = libc::mapping_changes();
  const std::vector<Range> clean = os::clean_mappings();
  // No library is unloaded during a visit, so no other memory can take the place of one.
  bool done = false;
  libc::try_visit_objects([&](const libc::LoadedObject& object) {
    done = object.loads() == loads;
    if (!done) return false;
    for (const Range range : clean) {
      if (object.holds(range.data())) libc::if_unchanged(range, listed_at, os::drop_pages);
    }
    return true;
  });
  return done;
}

}  // namespace tierline
