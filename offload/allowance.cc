#include "tierline/offload/allowance.h"

#include <algorithm>
#include <format>
#include <tuple>
#include <utility>

namespace tierline {
namespace {

using std::chrono::milliseconds;

// An operator streams through this many parts without evicting those that it is working on.
constexpr std::int64_t kFewestParts = 8;
// One of many processes, such as a DataLoader's worker, gets by on this many.
constexpr std::int64_t kFewestPartsOfOneProcess = 4;
constexpr Bytes kGrowthPerRenewal = MiB(16);
// After running short, a process keeps asking the others for more for this long.
constexpr Duration kAsking = milliseconds(100);
// If they have not given way by then, it takes the least that it needs. If the job as a whole has
// no room for that, it is stopped after the grace period.
constexpr Duration kPatience = milliseconds(250);
constexpr Duration kGrace = std::chrono::seconds(4);
// On a busy machine one survey of many processes takes seconds, and what they do meanwhile is
// counted twice. So the grace period also lasts for this many.
constexpr int kSurveysOfGrace = 100;
// How fast memory that we do not allocate is assumed to grow, in bytes per second.
constexpr double kFastestGrowth = 4e9;

}  // namespace

void Allowance::set_budget(Bytes budget, bool asked_for) {
  budget_ = ledger_->agree_on_budget(budget, asked_for);
  asked_for_ = asked_for;
  renew();
}

void Allowance::set_aside(Bytes bytes, Duration time) {
  aside_ += bytes;
  aside_until_ = memory_.now() + time;
  renew();
}

void Allowance::end_aside() {
  aside_until_ = {};
  renew();
}

Bytes Allowance::capacity() {
  if (memory_.dram().zeroed() - zeroed_at_renewal_ >= kGrowthPerRenewal) renew();
  return capacity_;
}

void Allowance::renew() {
  const Duration now = memory_.now();
  const Bytes evicted = scheduler_.activity().evicted;
  if (std::exchange(evicted_at_renewal_, evicted) != evicted) short_at_ = now;
  zeroed_at_renewal_ = memory_.dram().zeroed();

  Claim claim{.held = memory_.dram().held() - memory_.inherited(),
              .inherited = memory_.inherited()};
  claim.wanted = claim.held;
  if (short_at_ && now - *short_at_ < kAsking) claim.wanted += memory_.geometry().part * 2;
  if (starved_since_) claim.wanted = std::max(claim.wanted, least() - claim.inherited);
  balance_ = ledger_->balance(budget_, claim, scheduler_.pressed());
  peak_ = std::max(peak_, balance_.resident);

  if (now >= aside_until_) aside_ = {};
  capacity_ = balance_.capacity;
  if (capacity_ >= least()) {
    starved_since_.reset();
    capacity_ = std::clamp(with_parts(kFewestParts), capacity_ - aside_, capacity_);
  }
  if (starved_since_ && now - *starved_since_ >= kPatience) capacity_ = least();
  memory_.dram().set_limit(capacity_);
}

void Allowance::note_wait() {
  short_at_ = memory_.now();
  if (balance_.capacity >= least()) return;
  if (!starved_since_) starved_since_ = short_at_;
  renew();
}

std::optional<std::string> Allowance::shortfall(Bytes more_locked) const {
  if (!asked_for_ || missing() + more_locked <= Bytes()) return std::nullopt;
  return complaint(more_locked);
}

std::string Allowance::complaint(Bytes more_locked) const {
  const Bytes fixed = balance_.resident - memory_.dram().held() + memory_.inherited();
  const Bytes pinned = scheduler_.parts().locked() + more_locked;
  const Bytes advised =
      ((budget_ + std::max(missing() + more_locked, least())) * 5 / 4).round_up(MiB(64));
  return std::format(
      "the budget of {} is too small: the job needs {} without its tensors{}, and some room for "
      "them. Raise --ram to {}M or more.",
      budget_.str(), fixed.str(),
      pinned >= MiB(32) ? std::format(", {} for pinned ones", pinned.str()) : "", advised / MiB(1));
}

void Allowance::enforce(bool has_tensors) {
  const Duration now = memory_.now();
  // Before the first tensor, other processes may be a compiler that builds the plugin.
  const bool starved = starved_since_ && missing() > Bytes();
  const bool over =
      balance_.own_fixed > budget_ || (has_tensors && (starved || balance_.resident > budget_));
  if (!over) return over_since_.reset();
  if (!over_since_) {
    over_since_ = now;
    surveys_over_ = 0;
  }
  const bool lasting = ++surveys_over_ >= kSurveysOfGrace && now - *over_since_ >= kGrace;
  if (asked_for_ && lasting) throw Error(complaint({}));
}

Duration Allowance::pause() const {
  const std::chrono::duration<double> margin(
      static_cast<double>((budget_ - balance_.resident).count()) / kFastestGrowth);
  return std::clamp<Duration>(std::chrono::duration_cast<Duration>(margin), milliseconds(4),
                              milliseconds(100));
}

void Allowance::restart_in_child() {
  std::ignore = std::exchange(ledger_, ledger_->for_child()).release();
  aside_ = {};
  short_at_.reset();
  starved_since_.reset();
  over_since_.reset();
  evicted_at_renewal_ = scheduler_.activity().evicted;
}

Bytes Allowance::with_parts(std::int64_t count) const {
  return scheduler_.parts().locked() + (memory_.geometry().part * count);
}

Bytes Allowance::missing() const {
  return with_parts(kFewestParts) - memory_.inherited() - balance_.room;
}

Bytes Allowance::least() const {
  return with_parts(missing() > Bytes() ? kFewestParts : kFewestPartsOfOneProcess);
}

}  // namespace tierline
