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
constexpr Duration kLeastSearchPause = std::chrono::milliseconds(10);
constexpr int kMostMeasurements = 2;
// A collection of Python's garbage may start to copy pages at any time.
constexpr double kLeastCopyingShare = 0.25;

double real(Bytes bytes) { return static_cast<double>(bytes.count()); }

}  // namespace

const Census::Count& Census::take(Duration now, Bytes tolerance) {
  if (now >= next_search_) find_descendants(now);
  // A process that comes or goes during a measurement spoils it, and the last count then stands.
  for (int measurements = 0; measurements <= kMostMeasurements; ++measurements) {
    Reading reading = read();
    const Bytes copied =
        std::clamp(Bytes(static_cast<std::int64_t>(real(reading.faulted - measured_.faulted) *
                                                   copying_share_)),
                   Bytes(), anonymous_overlap_);
    // Frames that a child has given up are no longer counted twice.
    const Bytes shed =
        std::clamp(measured_.inherited - reading.inherited, Bytes(), anonymous_overlap_ - copied);
    const Bytes shared = std::max(reading.machine_shared - measured_.machine_shared, Bytes());
    const Bytes files = std::max(reading.from_files - measured_.from_files,
                                 measured_.from_files - reading.from_files);
    const Bytes guessed = copied + shed + shared + files;
    const bool stale = now >= next_measurement_ || guessed > tolerance;
    if (reading.others == measured_.others && (measurements > 0 || !stale)) {
      count_ = std::move(reading.count);
      count_.outside = std::max(count_.outside + correction_ + copied + shed + shared, Bytes());
      count_.guessed = std::min(guessed, count_.outside);
      return count_;
    }
    measure(now, reading);
  }
  count_.current = false;
  return count_;
}

Bytes Census::Count::newcomers(JobTable& table) const {
  Bytes sum;
  if (table.roots_so_far == roots) return sum;
  for (const JobTable::Root& root : table.roots.all()) {
    const os::ProcessId owner = root.owner;
    if (owner.pid == getpid() || std::ranges::contains(others, owner.pid) || !os::is_alive(owner)) {
      continue;
    }
    const os::Footprint footprint = os::footprint(owner.pid);
    sum += footprint.resident - footprint.from_files;
  }
  return sum;
}

Census::Reading Census::read() const {
  std::map<pid_t, const JobTable::Member*> candidates;
  std::map<pid_t, Bytes> faulted;
  for (const pid_t pid : descendants_) candidates[pid] = nullptr;
  for (const JobTable::Member& member : table_.members.all()) {
    const os::ProcessId owner = member.owner;
    if (owner.pid == 0) continue;
    // The number of one that has died may be any process's or thread's by now.
    if (const os::Vitals vitals = os::vitals(owner.pid); vitals.id == owner) {
      candidates[owner.pid] = &member;
      faulted[owner.pid] = vitals.faulted;
    }
  }
  const JobTable::Member* self = candidates[getpid()];
  candidates.erase(getpid());

  Reading reading;
  Count& count = reading.count;
  count.roots = roots_seen_;
  for (auto [pid, member] : candidates) {
    const Bytes held_before = member != nullptr ? member->held.load() : Bytes();
    const os::Footprint footprint = os::footprint(pid);
    if (footprint.resident == Bytes()) continue;
    if (member != nullptr && footprint.address_space < member->arena.load()) member = nullptr;
    // A stranger with an arena is a vfork child, which shows its parent's memory as its own, or a
    // forked one that is about to enrol.
    if (member == nullptr && self != nullptr && footprint.address_space >= self->arena.load()) {
      continue;
    }
    reading.others.push_back({pid, member != nullptr});
    count.others.push_back(pid);
    reading.from_files += footprint.from_files;
    reading.faulted += faulted.contains(pid) ? faulted[pid] : os::vitals(pid).faulted;
    count.outside += footprint.resident - footprint.shared;
    if (member == nullptr) continue;
    count.outside += member->reserved.load() - std::min(held_before, member->held.load());
    reading.from_files += member->reserved;
    reading.inherited += member->inherited;
    count.members.push_back(member);
  }
  if (reading.others.empty()) return reading;

  const os::Footprint own = os::footprint(getpid());
  count.outside -= own.shared;
  count.processes += reading.others.size();
  reading.from_files += own.from_files + (self != nullptr ? self->reserved.load() : Bytes());
  reading.faulted += faulted[getpid()];
  reading.inherited += self != nullptr ? self->inherited.load() : Bytes();
  reading.machine_shared = os::machine_shared_memory();
  return reading;
}

void Census::find_descendants(Duration now) {
  next_search_ = now + kLeastSearchPause;
  const pid_t newest = os::newest_pid();
  const std::uint32_t roots = table_.roots_so_far;
  const bool same_roots = std::exchange(roots_seen_, roots) == roots;
  if (std::exchange(newest_pid_, newest) == newest && newest != 0 && same_roots) return;
  const Duration start = os::thread_cpu_time();
  descendants_.clear();
  const auto add = [this](pid_t pid) {
    if (!std::ranges::contains(descendants_, pid)) descendants_.push_back(pid);
  };
  add(getpid());
  for (const JobTable::Root& root : table_.roots.all()) {
    if (const os::ProcessId owner = root.owner; os::is_alive(owner)) add(owner.pid);
  }
  // NOLINTNEXTLINE(modernize-loop-convert): it grows meanwhile.
  for (std::size_t at = 0; at < descendants_.size(); ++at) {
    std::ranges::for_each(os::children(descendants_[at]), add);
  }
  next_search_ += ((os::thread_cpu_time() - start) * kSearchPause);
}

void Census::measure(Duration now, const Reading& reading) {
  const Duration start = os::thread_cpu_time();
  const Reading before = std::exchange(measured_, reading);
  const Bytes overlap_before = std::exchange(anonymous_overlap_, Bytes());
  Bytes from_files;
  Bytes file_shares;
  Bytes shared_shares;
  Bytes most_from_files;
  os::SharedFiles shared_files;
  const auto add = [&](pid_t pid) {
    const os::Sharing sharing = os::sharing(pid);
    anonymous_overlap_ += sharing.anonymous - sharing.anonymous_share;
    file_shares += sharing.file_share;
    shared_shares += sharing.shared_share;
    const Bytes own_from_files = os::footprint(pid).from_files;
    from_files += own_from_files;
    most_from_files = std::max(most_from_files, own_from_files);
    shared_files.merge(os::shared_files(pid));
  };
  if (!reading.others.empty()) add(getpid());
  for (const Process& process : reading.others) add(process.pid);

  // A batch on its way from a DataLoader worker is such a file, which nobody has mapped.
  Bytes in_files;
  for (const auto& [identity, size] : shared_files) in_files += size;
  // Shares of file pages shrink when processes outside the job map the same files.
  const Bytes file_overlap = from_files - std::max(file_shares, most_from_files);
  correction_ = std::max(in_files, shared_shares) - anonymous_overlap_ - file_overlap;

  const Bytes faults = std::max(reading.faulted - before.faulted, kPage);
  copying_share_ = reading.others != before.others
                       ? 1.0
                       : std::clamp(real(overlap_before - anonymous_overlap_) / real(faults),
                                    kLeastCopyingShare, 1.0);
  next_measurement_ = now + ((os::thread_cpu_time() - start) * kMeasurementPause);
}

}  // namespace tierline
