#include "tierline/policy/far_use.h"

#include <algorithm>
#include <utility>

namespace tierline {
namespace {

// A scan enters a part within this much of one of its ends. A jump lands anywhere.
constexpr Bytes kRim = KiB(16);
// Prices, as multiples of the time that the read takes. Fetches for jumps then take a thirty-second
// of the job's time at most, and a scan is fetched unless it waits four times as long as it works.
constexpr double kPriceOfJump = 32;
constexpr double kPriceOfScan = 0.25;

}  // namespace

bool FarUse::is_worth_fetching(const Access& access, Duration now, double link_speed) {
  const bool scans = access.offset < kRim || access.offset + access.size > access.part - kRim ||
                     access.size * 4 >= access.part;
  const Duration price = time_for(access.part, link_speed / (scans ? kPriceOfScan : kPriceOfJump));
  const Duration paid_until = std::max(paid_until_, now - std::max(kMostSaved, price)) + price;
  if (paid_until > now) return false;
  paid_until_ = paid_until;
  return true;
}

bool FarUse::is_trial_due(Bytes part, Duration now, double link_speed) {
  if (now - last_trial_ < time_for(part, link_speed / kPriceOfJump)) return false;
  last_trial_ = now;
  return true;
}

void FarUse::note_capacity(Bytes capacity, Duration now) {
  if (now >= period_end_) {
    period_end_ = now + kLeastStay;
    least_before_ = std::exchange(least_, capacity);
  }
  least_ = std::min(least_, capacity);
}

}  // namespace tierline
