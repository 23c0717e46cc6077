// Counts the memory of a job's other processes, whether or not they run Tierline, with each page
// counted once. For one thread at a time.
//
// Resident sizes are cheap, and are read at every count. What they count twice is known only from
// walking page tables, and shared memory that nobody has mapped only from listing descriptors. That
// measurement is renewed when the processes change, and as often as a fiftieth of a core allows.
// Growth in between is guessed on the high side, and measured once the guess matters.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <vector>

#include "tierline/offload/job_table.h"

namespace tierline {

class Census {
 public:
  struct Count {
    Bytes outside;        // What other processes add to this one's, less their own frames.
    Bytes guessed;        // Of that: what may not be there.
    bool current = true;  // False if processes kept coming or going, and an earlier count stands.
    std::size_t processes = 1;
    std::vector<const JobTable::Member*> members;  // Other than this process.
    std::vector<pid_t> others;
    std::uint32_t roots = 0;  // That the job had had by then.

    // What the ranks that have joined since hold now. Each brings hundreds of megabytes at once,
    // and the next count may be long in coming.
    [[nodiscard]] Bytes newcomers(JobTable& table) const;
  };

  explicit Census(JobTable& table) : table_(table) {}

  // The count may be too high by `tolerance`.
  const Count& take(Duration now, Bytes tolerance);
  // Has the next count rest on a new measurement.
  void distrust() { next_measurement_ = {}; }

 private:
  struct Process {
    pid_t pid;
    bool member;
    bool operator==(const Process&) const = default;
  };
  // The cheap figures. All but the first two include this process.
  struct Reading {
    std::vector<Process> others;
    Count count;
    Bytes from_files;
    Bytes faulted;
    Bytes inherited;
    Bytes machine_shared;
  };

  void find_descendants(Duration now);
  [[nodiscard]] Reading read() const;
  void measure(Duration now, const Reading& reading);

  JobTable& table_;
  std::vector<pid_t> descendants_;
  Count count_;
  Reading measured_;
  Bytes correction_;
  Bytes anonymous_overlap_;
  double copying_share_ = 1;  // Of recent faults, those that copied a shared page.
  pid_t newest_pid_ = -1;
  std::uint32_t roots_seen_ = 0;
  Duration next_search_{};
  Duration next_measurement_{};
};

}  // namespace tierline
