#include "tierline/offload/census.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "tierline/allocator/os/process.h"
#include "tierline/allocator/os/threads.h"

namespace tierline {
namespace {

// Time between two rounds of a job, as a multiple of what the job costs.
constexpr int kSearchPause = 50;
constexpr int kMeasurementPause = 50;
constexpr Duration kLeastSearchPause = std::chrono::milliseconds(10);
constexpr Duration kMeasuringAtOnce = std::chrono::milliseconds(10);
constexpr Bytes kUrgentGrowth = MiB(8);
// A child that has not shown up by then never will, and an exit that is not over is stuck.
constexpr Duration kTimeToSettle = std::chrono::seconds(5);
// A collection of Python's garbage may start to copy pages at any time.
constexpr double kLeastCopyingShare = 0.25;

Bytes anonymous(const os::Footprint& footprint) {
  return footprint.resident - footprint.from_files - footprint.shared;
}

const os::FarPages* far_pages_of(const JobTable::Member* member) {
  return member != nullptr ? &member->far : nullptr;
}

// What a process has added to the job, other than frames. The pages that a forked one was born with
// are its parent's, but for those that its faults may have copied.
Bytes added_by(const os::Footprint& footprint, Bytes faulted, const JobTable::Member* member) {
  if (member == nullptr) return anonymous(footprint);
  const Bytes born_with = member->born_with;
  const Bytes grown = std::max(anonymous(footprint) - member->held.load() - born_with, Bytes());
  return std::clamp(faulted, grown, grown + born_with);
}

}  // namespace

const Census::Count& Census::take(Duration now, Bytes tolerance) {
  if (now >= next_search_) find_descendants(now);
  Reading reading = read();
  if (reading.settled) {
    unsettled_since_.reset();
  } else if (!unsettled_since_) {
    unsettled_since_ = now;
  } else if (now - *unsettled_since_ >= kTimeToSettle) {
    table_.children_expected = 0;
  }
  const bool stale = measuring_ || !counted_ || reading.others != measured_.others ||
                     now >= next_measurement_ || corrected(reading).guessed > tolerance;
  if (stale && !measure(now, reading)) return count_ = extended(reading);
  count_ = corrected(reading);
  count_.guessed = std::min(count_.guessed, count_.outside);
  reading.count = count_;
  counted_ = std::move(reading);
  return count_;
}

Census::Count Census::corrected(const Reading& reading) const {
  const Bytes copied = std::clamp(scaled(reading.faulted - measured_.faulted, copying_share_),
                                  Bytes(), anonymous_overlap_);
  // Frames that a child has given up are no longer counted twice.
  const Bytes shed =
      std::clamp(measured_.inherited - reading.inherited, Bytes(), anonymous_overlap_ - copied);
  const Bytes shared = std::max(reading.machine_shared - measured_.machine_shared, Bytes());
  const Bytes files = std::max(reading.from_files - measured_.from_files,
                               measured_.from_files - reading.from_files);
  Count count = reading.count;
  count.outside = std::max(count.outside + correction_ + copied + shed + shared, Bytes());
  count.guessed = copied + shed + shared + files;
  return count;
}

// Processes that have gone still count: the others may have kept their pages.
Census::Count Census::extended(const Reading& reading) const {
  const Reading none;
  const Reading& before = counted_ ? *counted_ : none;
  Bytes more = std::max(reading.files_beyond_own - before.files_beyond_own, Bytes());
  for (const Process& process : reading.others) {
    const auto known = std::ranges::find(before.others, process.pid, &Process::pid);
    more += known == before.others.end() ? process.added
                                         : std::max(process.fixed - known->fixed, Bytes());
  }
  // The parent is among those, with the pages that this process was born with.
  if (!counted_) more = std::max(more - reading.own_born_with, Bytes());
  Count count = reading.count;
  count.outside = before.count.outside + more;
  count.guessed = before.count.guessed + more;
  count.current = false;
  return count;
}

Census::Count Census::Count::with_newcomers(JobTable& table) const {
  Count count = *this;
  if (table.joined_so_far() == joined) return count;
  const auto add = [&](os::ProcessId owner, const JobTable::Member* member) {
    if (owner.pid == 0 || owner.pid == getpid() || std::ranges::contains(members, member)) return;
    const os::Vitals vitals = os::vitals(owner.pid);
    if (vitals.id != owner) return;
    const os::Footprint footprint = os::footprint(owner.pid, far_pages_of(member));
    if (member != nullptr && footprint.address_space < member->arena.load()) return;
    if (member != nullptr) count.members.push_back(member);
    if (std::ranges::contains(count.others, owner.pid)) return;
    const Bytes added = added_by(footprint, vitals.faulted, member);
    count.outside += added;
    count.guessed += added;
    count.others.push_back(owner.pid);
    ++count.processes;
  };
  for (const JobTable::Member& member : table.members.all()) add(member.owner, &member);
  for (const JobTable::Root& root : table.roots.all()) add(root.owner, nullptr);
  return count;
}

Census::Reading Census::read() const {
  Reading reading;
  Count& count = reading.count;
  // In this order, and before the members: a child is one before it stops being expected.
  reading.settled = table_.children_expected <= 0;
  count.joined = roots_seen_ + table_.members_so_far;

  std::map<pid_t, const JobTable::Member*> candidates;
  std::map<pid_t, Bytes> faulted;
  for (const pid_t pid : descendants_) candidates[pid] = nullptr;
  for (const JobTable::Member& member : table_.members.all()) {
    const os::ProcessId owner = member.owner;
    if (owner == self_) candidates[owner.pid] = &member;
    if (owner.pid == 0 || owner == self_) continue;
    // The number of one that has died may be any process's or thread's by now.
    if (const os::Vitals vitals = os::vitals(owner.pid); vitals.id == owner) {
      candidates[owner.pid] = &member;
      faulted[owner.pid] = vitals.faulted;
    }
  }
  const JobTable::Member* self = candidates[getpid()];
  candidates.erase(getpid());

  Bytes most_from_files;
  Bytes on_nodes = os::own_far_pages().on_nodes;
  for (auto [pid, member] : candidates) {
    const Bytes held_before = member != nullptr ? member->held.load() : Bytes();
    const os::Footprint footprint = os::footprint(pid, far_pages_of(member));
    if (footprint.resident == Bytes()) {
      // One that is exiting shows no memory well before it has let go of it.
      if (os::vitals(pid).id.pid != 0) reading.settled = false;
      continue;
    }
    if (member != nullptr && footprint.address_space < member->arena.load()) member = nullptr;
    // A stranger with an arena is a vfork child, which shows its parent's memory as its own, or a
    // forked one that is about to enrol.
    if (member == nullptr && self != nullptr && footprint.address_space >= self->arena.load()) {
      continue;
    }
    const Bytes faults = faulted.contains(pid) ? faulted[pid] : os::vitals(pid).faulted;
    const Bytes frames = member != nullptr ? held_before + member->inherited.load() : Bytes();
    reading.others.push_back({.pid = pid,
                              .member = member != nullptr,
                              .fixed = anonymous(footprint) - frames,
                              .far = far_pages_of(member),
                              .added = added_by(footprint, faults, member)});
    most_from_files = std::max(most_from_files, footprint.from_files);
    count.others.push_back(pid);
    reading.from_files += footprint.from_files;
    reading.faulted += faults;
    count.outside += footprint.resident - footprint.shared;
    if (member == nullptr) continue;
    count.outside += member->reserved.load() - std::min(held_before, member->held.load());
    reading.from_files += member->reserved;
    reading.inherited += member->inherited;
    on_nodes += member->far.on_nodes;
    count.members.push_back(member);
  }
  if (reading.others.empty()) return reading;

  const os::Footprint own = os::footprint(getpid(), &os::own_far_pages());
  reading.files_beyond_own = std::max(most_from_files - own.from_files, Bytes());
  reading.own_born_with = self != nullptr
                              ? std::min(self->born_with.load(), anonymous(own) - self->held.load())
                              : Bytes();
  count.outside -= own.shared;
  count.processes += reading.others.size();
  reading.from_files += own.from_files + (self != nullptr ? self->reserved.load() : Bytes());
  reading.faulted += os::vitals(getpid()).faulted;
  reading.inherited += self != nullptr ? self->inherited.load() : Bytes();
  reading.machine_shared = os::machine_shared_memory() - on_nodes;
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

bool Census::measure(Duration now, Reading& reading) {
  const bool patient = !unsettled_since_ || now - *unsettled_since_ < kTimeToSettle;
  if (!measuring_) measuring_.emplace(reading);
  for (bool started = false, complete = false;; started = true) {
    const Reading& start = measuring_->start;
    if ((patient && !reading.settled) || reading.others != start.others ||
        reading.count.joined != start.count.joined) {
      measuring_.reset();
      return false;
    }
    if (complete) break;
    // Growth is answered first, and the next count goes on from here.
    if (started && counted_ && extended(reading).outside > count_.outside + kUrgentGrowth) {
      return false;
    }
    complete = measuring_->advance();
    reading = read();
  }
  accept(now, std::move(*measuring_));
  measuring_.reset();
  return true;
}

bool Census::Measurement::advance() {
  const Duration cpu = os::thread_cpu_time();
  const auto until = std::chrono::steady_clock::now() + kMeasuringAtOnce;
  const std::size_t all = start.others.empty() ? 0 : start.others.size() + 1;
  for (; done < all && std::chrono::steady_clock::now() < until; ++done) {
    if (done < start.others.size()) {
      add(start.others[done].pid, start.others[done].far);
    } else {
      add(getpid(), &os::own_far_pages());
    }
  }
  cost += os::thread_cpu_time() - cpu;
  return done == all;
}

void Census::Measurement::add(pid_t pid, const os::FarPages* far) {
  const os::Sharing sharing = os::sharing(pid, far);
  anonymous_overlap += sharing.anonymous - sharing.anonymous_share;
  file_shares += sharing.file_share;
  shared_shares += sharing.shared_share;
  const Bytes own_from_files = os::footprint(pid, far).from_files;
  from_files += own_from_files;
  most_from_files = std::max(most_from_files, own_from_files);
  shared_files.merge(os::shared_files(pid));
}

void Census::accept(Duration now, Measurement measurement) {
  const Reading before = std::exchange(measured_, std::move(measurement.start));
  const Bytes overlap_before = std::exchange(anonymous_overlap_, measurement.anonymous_overlap);
  // A batch on its way from a DataLoader worker is such a file, which nobody has mapped.
  Bytes in_files;
  for (const auto& [identity, size] : measurement.shared_files) in_files += size;
  // Shares of file pages shrink when processes outside the job map the same files.
  const Bytes file_overlap =
      measurement.from_files - std::max(measurement.file_shares, measurement.most_from_files);
  correction_ = std::max(in_files, measurement.shared_shares) - anonymous_overlap_ - file_overlap;

  const Bytes faults = std::max(measured_.faulted - before.faulted, kPage);
  copying_share_ =
      measured_.others != before.others
          ? 1.0
          : std::clamp(ratio(overlap_before - anonymous_overlap_, faults), kLeastCopyingShare, 1.0);
  next_measurement_ = now + (measurement.cost * kMeasurementPause);
}

}  // namespace tierline
