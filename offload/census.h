// Counts the memory of a job's other processes, whether or not they run Tierline, with each page
// counted once. For one thread at a time.
//
// Resident sizes are cheap, and are read at every count. What they count twice is known only from
// walking page tables, so that correction is renewed when the processes change and otherwise as
// often as a fiftieth of a core allows. In between, page faults stand in for the pages that
// copy-on-write takes out of it.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <vector>

#include "tierline/offload/job_table.h"

namespace tierline {

class Census {
 public:
  struct Count {
    Bytes outside;  // What other processes add to this one's, less their own frames.
    std::size_t processes = 1;
    std::vector<const JobTable::Member*> members;  // Other than this process.
  };

  explicit Census(JobTable& table) : table_(table) {}

  Count take(Duration now);

 private:
  struct Process {
    pid_t pid;
    bool member;
    bool operator==(const Process&) const = default;
  };

  void find_descendants(Duration now);
  void measure_overlap(Duration now);
  [[nodiscard]] Bytes faulted() const;

  JobTable& table_;
  std::vector<pid_t> descendants_;
  std::vector<Process> counted_;
  Bytes overlap_;
  Bytes anonymous_overlap_;
  Bytes faulted_at_measurement_;
  double copying_share_ = 1;  // Of recent faults, those that copied a shared page.
  pid_t newest_pid_ = -1;
  Duration next_search_{};
  Duration next_measurement_{};
};

}  // namespace tierline
