// The plan for a tier that lies between two others, as pinned DRAM does between a device and the
// disks. It keeps the copies that will be needed first, so what is idle longest goes lowest.
#pragma once

#include <span>
#include <vector>

#include "tierline/profiler/forecast.h"

namespace tierline {

// The copy of a part.
struct CopyView {
  PartId id{};
  Bytes size;
  Bytes absent;     // Of `size`: only in the tier below.
  Duration idle{};  // Since the part's last use.
};

struct StagingAdvice {
  // Needed soonest first. The first `kept` fit the tier together, and the rest may go.
  std::vector<PartId> order;
  std::size_t kept = 0;
  // Those of the kept ones that have to be read now to be in time.
  std::vector<PartId> fetches;
};

// `link_speed` is that to the tier below, in bytes per second.
StagingAdvice advise_staging(const Forecast& forecast, std::span<const CopyView> copies,
                             Bytes capacity, double link_speed);

}  // namespace tierline
