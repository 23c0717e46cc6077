// Counts the memory of a job's other processes, whether or not they run Tierline, with each page
// counted once. For one thread at a time.
//
// Resident sizes are cheap, and are read at every count. What they count twice is known only from
// walking page tables, and shared memory that nobody has mapped only from listing descriptors. That
// measurement is renewed when the processes change, and as often as a fiftieth of a core allows.
// Growth in between is guessed on the high side, and measured once the guess matters.
//
// On a busy machine a measurement takes seconds, and a process that comes or goes spoils it. So no
// process waits for one to be counted: what has been added since the last is guessed as well.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "tierline/offload/job_table.h"

namespace tierline {

class Census {
 public:
  struct Count {
    Bytes outside;        // What other processes add to this one's, less their own frames.
    Bytes guessed;        // Of that: what may not be there.
    bool current = true;  // False while a measurement is overdue.
    std::size_t processes = 1;
    std::vector<const JobTable::Member*> members;  // Other than this process.
    std::vector<pid_t> others;
    std::uint32_t joined = 0;  // The roots and members that the job had had by then.

    // With those that have joined since, for the next count may be long in coming.
    [[nodiscard]] Count with_newcomers(JobTable& table) const;
  };

  explicit Census(JobTable& table) : table_(table) {}

  // A current count may be too high by `tolerance`.
  const Count& take(Duration now, Bytes tolerance);
  // Has the next current count rest on a new measurement.
  void distrust() { next_measurement_ = {}; }

 private:
  struct Process {
    pid_t pid = 0;
    bool member = false;
    Bytes fixed;  // Anonymous memory other than frames.
    const os::FarPages* far = nullptr;
    Bytes added;  // What it has added to the job's, at a guess.
    bool operator==(const Process& other) const {
      return pid == other.pid && member == other.member;
    }
  };
  // The cheap figures. The sums that follow `count` include this process.
  struct Reading {
    std::vector<Process> others;
    bool settled = true;     // No process that is out of sight has a share of the pages.
    Bytes files_beyond_own;  // Of the process that has most.
    Bytes own_born_with;
    Count count;
    Bytes from_files;
    Bytes faulted;
    Bytes inherited;
    Bytes machine_shared;  // Other than the job's far nodes.
  };
  // Sums over the first `done` processes of `start`. This one comes last.
  struct Measurement {
    Reading start;
    std::size_t done = 0;
    Duration cost{};
    Bytes anonymous_overlap;
    Bytes from_files;
    Bytes file_shares;
    Bytes shared_shares;
    Bytes most_from_files;
    os::SharedFiles shared_files;

    void add(pid_t pid, const os::FarPages* far);
    // Goes on for a moment. True once it is complete.
    bool advance();
  };

  void find_descendants(Duration now);
  [[nodiscard]] Reading read() const;
  // For the processes that were measured.
  [[nodiscard]] Count corrected(const Reading& reading) const;
  // For any: the last current count, and what has been added since.
  [[nodiscard]] Count extended(const Reading& reading) const;
  // Starts or goes on with a measurement, and renews `reading`. True if that has come to its end.
  bool measure(Duration now, Reading& reading);
  void accept(Duration now, Measurement measurement);

  JobTable& table_;
  os::ProcessId self_ = os::this_process();
  std::vector<pid_t> descendants_;
  Count count_;
  std::optional<Reading> counted_;  // The last with a current count.
  Reading measured_;
  std::optional<Measurement> measuring_;
  Bytes correction_;
  Bytes anonymous_overlap_;
  double copying_share_ = 1;  // Of recent faults, those that copied a shared page.
  pid_t newest_pid_ = -1;
  std::uint32_t roots_seen_ = 0;
  std::optional<Duration> unsettled_since_;
  Duration next_search_{};
  Duration next_measurement_{};
};

}  // namespace tierline
