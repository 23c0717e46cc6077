// The memory that a job's processes share, to divide one budget among them. It is an unnamed file,
// so it vanishes with the job, and only its user's processes can reach it. Children find it through
// TIERLINE_JOB, and a launcher's ranks among each other's descriptors. Nothing in it is ever
// locked, so a process may die at any point. Any thread may call.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <format>
#include <span>

#include "tierline/allocator/os/process.h"
#include "tierline/allocator/units.h"

namespace tierline {

// Places that are each written by their `owner` alone, and are vacant once that has died.
template <typename Place>
class Places {
 public:
  // With what its last owner left in it. Throws Error if none is vacant.
  Place& take() {
    const os::ProcessId self = os::this_process();
    for (std::size_t at = 0; at < places_.size(); ++at) {
      os::ProcessId owner = places_[at].owner;
      if (os::is_alive(owner) || !places_[at].owner.compare_exchange_strong(owner, self)) continue;
      for (std::size_t seen = used_; seen <= at && !used_.compare_exchange_weak(seen, at + 1);) {
      }
      return places_[at];
    }
    throw Error(
        std::format("the job has more than {} processes with large allocations. Start fewer "
                    "workers.",
                    places_.size()));
  }

  void vacate(os::ProcessId owner) {
    for (Place& place : all()) {
      os::ProcessId expected = owner;
      place.owner.compare_exchange_strong(expected, {});
    }
  }

  // The vacant ones among them.
  std::span<Place> all() { return std::span(places_).first(used_); }

 private:
  std::atomic<std::size_t> used_;
  std::array<Place, 2048> places_;
};

struct JobTable {
  // A process that belongs to the job with all its descendants.
  struct Root {
    std::atomic<os::ProcessId> owner;
  };

  static constexpr int kNoRank = -1;

  // A process that runs Tierline.
  struct Member {
    std::atomic<os::ProcessId> owner;
    std::atomic<bool> has_tensors;
    std::atomic<int> rank;         // Of a root, or one that reports.
    std::atomic<Bytes> budget;     // If it was given one.
    std::atomic<Bytes> arena;      // Its address space is at least this, until it calls exec.
    std::atomic<Bytes> born_with;  // Anonymous memory that it shared with its parent at a fork.
    std::atomic<Bytes> held;       // Frames of its own.
    std::atomic<Bytes> inherited;  // Frames that it shares with its parent.
    std::atomic<Bytes> wanted;
    std::atomic<Bytes> lent;  // To its devices.
    std::atomic<Bytes> loan_wanted;
    std::atomic<Bytes> reserved;  // Kept free for the pages of its mapped files and code.
    os::FarPages far;
  };

  // A spill file in a folder that has a limit.
  struct Spill {
    std::atomic<os::ProcessId> owner;
    std::atomic<std::uint64_t> folder;
    std::atomic<Bytes> taken;
    std::atomic<Bytes> idle;    // Of that.
    std::atomic<bool> waiting;  // For the others to give up what is idle.
  };

  // Makes this process a root: of the job that its launcher's other ranks have started, or else of
  // a new one. Throws Error.
  static JobTable& create();
  // The job that this process belongs to. If there is none, as `create`.
  static JobTable& join();

  // A cleared place for this process. Throws Error if the job has too many.
  Member& enrol(Bytes arena, Bytes born_with = {});
  bool is_root(os::ProcessId process);
  [[nodiscard]] std::uint32_t joined_so_far() const { return roots_so_far + members_so_far; }

  std::atomic<std::uint64_t> layout;  // Written last.
  bool of_ranks;                      // Its roots are a launcher's ranks.
  std::atomic<Bytes> budget;          // For members that were given none.
  std::atomic<Bytes> peak;
  std::atomic<bool> pressed;  // Some member has run short of memory.
  std::atomic<bool> has_tensors;
  std::atomic<std::uint32_t> reporters;
  std::atomic<std::uint32_t> roots_so_far;
  std::atomic<std::uint32_t> members_so_far;
  std::atomic<int> children_expected;  // Forks whose child has yet to enrol.
  Places<Root> roots;
  Places<Member> members;
  Places<Spill> spills;
};

}  // namespace tierline
