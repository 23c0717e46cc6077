#include "tierline/policy/staging.h"

#include <algorithm>

namespace tierline {
namespace {

// A read is due when it would finish in time at a third of the measured speed: the copy has a
// second link to cross.
constexpr double kDiskSafety = 3.0;
constexpr Duration kLead = std::chrono::milliseconds(30);

struct RankedCopy {
  const CopyView* copy;
  Duration wait;
  bool read;  // The forecast says that it will be.
};

}  // namespace

StagingAdvice advise_staging(const Forecast& forecast, std::span<const CopyView> copies,
                             Bytes capacity, double link_speed) {
  const std::optional<Position> cursor = forecast.cursor();
  std::vector<RankedCopy> ranking;
  ranking.reserve(copies.size());
  for (const CopyView& copy : copies) {
    const std::optional<Forecast::Use> use = cursor ? forecast.next_use(copy.id) : std::nullopt;
    if (!use) {
      ranking.push_back({&copy, copy.idle, false});
    } else if (use->is_free) {
      ranking.push_back({&copy, Duration::max(), false});
    } else {
      ranking.push_back({&copy, use->time - forecast.history().entries()[*cursor + 1].time, true});
    }
  }
  std::ranges::stable_sort(ranking, {}, &RankedCopy::wait);

  StagingAdvice advice;
  Bytes kept;
  Bytes reads;
  std::size_t due = 0;
  for (const RankedCopy& ranked : ranking) {
    const CopyView& copy = *ranked.copy;
    advice.order.push_back(copy.id);
    kept += ranked.read ? copy.size : copy.size - copy.absent;
    if (kept > capacity) continue;
    ++advice.kept;
    if (!ranked.read || copy.absent == Bytes()) continue;
    advice.fetches.push_back(copy.id);
    reads += copy.absent;
    const double needs = static_cast<double>(reads.count()) / link_speed * kDiskSafety;
    if (seconds(ranked.wait - kLead) <= needs) due = advice.fetches.size();
  }
  advice.fetches.resize(due);
  return advice;
}

}  // namespace tierline
