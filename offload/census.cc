#include "tierline/offload/census.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "tierline/allocator/os/process.h"

namespace tierline {
namespace {

// Time between two rounds of a job, as a multiple of what the job costs.
constexpr int kSearchPause = 400;
constexpr int kMeasurementPause = 50;
constexpr Duration kShortestPause = std::chrono::milliseconds(20);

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

  if (counted != counted_ || now >= next_measurement_) {
    counted_ = std::move(counted);
    measure_overlap(now);
  }
  count.outside = std::max(count.outside - overlap_, Bytes());
  count.processes = counted_.size() + 1;
  return count;
}

void Census::find_descendants(Duration now) {
  const Duration start = os::thread_cpu_time();
  descendants_ = {table_.root};
  if (table_.root != getpid()) descendants_.push_back(getpid());
  for (std::size_t at = 0; at < descendants_.size(); ++at) {
    for (const pid_t child : os::children(descendants_[at])) {
      if (child != getpid()) descendants_.push_back(child);
    }
  }
  next_search_ = now + std::max(kShortestPause, (os::thread_cpu_time() - start) * kSearchPause);
}

void Census::measure_overlap(Duration now) {
  const Duration start = os::thread_cpu_time();
  overlap_ = {};
  if (counted_.empty()) return;
  Bytes resident;
  Bytes anonymous;
  Bytes other_shares;
  Bytes most_other;
  const auto add = [&](pid_t pid) {
    const os::Sharing sharing = os::sharing(pid);
    resident += sharing.resident;
    anonymous += sharing.anonymous_share;
    other_shares += sharing.other_share;
    most_other = std::max(most_other, sharing.resident - sharing.anonymous);
  };
  add(getpid());
  for (const Process& process : counted_) add(process.pid);
  // Shares of file pages shrink when processes outside the job map the same files.
  overlap_ = resident - anonymous - std::max(other_shares, most_other);
  next_measurement_ =
      now + std::max(kShortestPause, (os::thread_cpu_time() - start) * kMeasurementPause);
}

}  // namespace tierline
