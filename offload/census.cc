#include "tierline/offload/census.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <utility>

#include "tierline/allocator/os/process.h"

namespace tierline {
namespace {

// Time between two rounds of a job, as a multiple of what the job costs.
constexpr int kSearchPause = 50;
constexpr int kMeasurementPause = 50;
// A collection of Python's garbage may start to copy pages at any time.
constexpr double kLeastCopyingShare = 0.25;

double real(Bytes bytes) { return static_cast<double>(bytes.count()); }

}  // namespace

Census::Count Census::take(Duration now) {
  if (now >= next_search_) find_descendants(now);
  std::map<pid_t, const JobTable::Member*> candidates;
  for (const pid_t pid : descendants_) candidates[pid] = nullptr;
  Bytes arena;
  for (const JobTable::Member& member : table_.members()) {
    const pid_t pid = member.pid;
    candidates[pid] = &member;
    if (pid == getpid()) arena = member.arena;
  }
  candidates.erase(0);
  candidates.erase(getpid());

  Count count;
  std::vector<Process> counted;
  for (auto [pid, member] : candidates) {
    const Bytes held_before = member != nullptr ? member->held.load() : Bytes();
    const os::Footprint footprint = os::footprint(pid);
    if (footprint.resident == Bytes()) continue;
    if (member != nullptr && footprint.address_space < member->arena.load()) member = nullptr;
    // A stranger with an arena is a vfork child, which shows its parent's memory as its own, or a
    // forked one that is about to enrol.
    if (member == nullptr && footprint.address_space >= arena) continue;
    counted.push_back({pid, member != nullptr});
    count.outside += footprint.resident;
    if (member == nullptr) continue;
    count.outside -= std::min(held_before, member->held.load());
    count.members.push_back(member);
  }

  if (counted != counted_) {
    counted_ = std::move(counted);
    measure_overlap(now);
    copying_share_ = 1;
  } else if (now >= next_measurement_) {
    measure_overlap(now);
  }
  count.outside -= overlap_;
  if (anonymous_overlap_ > Bytes()) {
    const Bytes copied(
        static_cast<std::int64_t>(real(faulted() - faulted_at_measurement_) * copying_share_));
    count.outside += std::clamp(copied, Bytes(), anonymous_overlap_);
  }
  count.outside = std::max(count.outside, Bytes());
  count.processes = counted_.size() + 1;
  return count;
}

void Census::find_descendants(Duration now) {
  const pid_t newest = os::newest_pid();
  if (std::exchange(newest_pid_, newest) == newest && newest != 0) return;
  const Duration start = os::thread_cpu_time();
  descendants_ = {table_.root};
  if (table_.root != getpid()) descendants_.push_back(getpid());
  for (std::size_t at = 0; at < descendants_.size(); ++at) {
    for (const pid_t child : os::children(descendants_[at])) {
      if (child != getpid()) descendants_.push_back(child);
    }
  }
  next_search_ = now + ((os::thread_cpu_time() - start) * kSearchPause);
}

void Census::measure_overlap(Duration now) {
  const Duration start = os::thread_cpu_time();
  overlap_ = {};
  const Bytes anonymous_before = std::exchange(anonymous_overlap_, Bytes());
  if (counted_.empty()) return;
  const Bytes faulted_before = std::exchange(faulted_at_measurement_, faulted());
  Bytes other;
  Bytes other_shares;
  Bytes most_other;
  const auto add = [&](pid_t pid) {
    const os::Sharing sharing = os::sharing(pid);
    anonymous_overlap_ += sharing.anonymous - sharing.anonymous_share;
    other += sharing.resident - sharing.anonymous;
    other_shares += sharing.other_share;
    most_other = std::max(most_other, sharing.resident - sharing.anonymous);
  };
  add(getpid());
  for (const Process& process : counted_) add(process.pid);
  // Shares of file pages shrink when processes outside the job map the same files.
  overlap_ = anonymous_overlap_ + other - std::max(other_shares, most_other);
  const Bytes faults = std::max(faulted_at_measurement_ - faulted_before, kPage);
  copying_share_ = std::clamp(real(anonymous_before - anonymous_overlap_) / real(faults),
                              kLeastCopyingShare, 1.0);
  next_measurement_ = now + ((os::thread_cpu_time() - start) * kMeasurementPause);
}

Bytes Census::faulted() const {
  Bytes sum = os::faulted(getpid());
  for (const Process& process : counted_) sum += os::faulted(process.pid);
  return sum;
}

}  // namespace tierline
