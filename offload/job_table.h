// The memory that a job's processes share, to divide one budget among them. It is an unnamed file
// that children find through TIERLINE_JOB, so it vanishes with the job. Any thread may call.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "tierline/allocator/units.h"

namespace tierline {

struct JobTable {
  // Written by its own process alone.
  struct Member {
    std::atomic<pid_t> pid;
    std::atomic<bool> has_tensors;
    std::atomic<Bytes> arena;      // Its address space is at least this, until it calls exec.
    std::atomic<Bytes> held;       // Frames of its own.
    std::atomic<Bytes> inherited;  // Frames that it shares with its parent.
    std::atomic<Bytes> wanted;
    std::atomic<Bytes> reserved;  // Kept free for the pages of its mapped files.
  };

  // Starts a job whose root is this process. Throws Error.
  static JobTable& create();
  // The job that this process belongs to, or a new one if there is none.
  static JobTable& join();

  // A cleared place for this process. Throws Error if the job has too many.
  Member& enrol(Bytes arena);
  std::span<Member> members() { return std::span(places).first(used); }

  std::uint64_t layout;
  pid_t root;
  std::atomic<Bytes> budget;  // For members that were given none.
  std::atomic<bool> pressed;  // Some member has run short of memory.
  std::atomic<std::uint32_t> reporters;
  std::atomic<std::size_t> used;
  std::array<Member, 2048> places;
};

}  // namespace tierline
