// The trace of a running job: its events, and what the scheduler does about them. Calls are made
// under the runtime's mutex. Failures throw Error.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "tierline/offload/host_memory.h"
#include "tierline/offload/scheduler.h"
#include "tierline/profiler/trace.h"

namespace tierline {

class Recorder {
 public:
  // Times count from `start`.
  Recorder(const std::filesystem::path& path, Duration start, HostMemory& memory,
           Scheduler& scheduler);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { scheduler_.watch_parts({}); }

  // For each block that was there before the trace.
  void record_existing(const Block& block);
  void record(Event event, NameId module);
  // Records the time that the job has stalled since the last call, if any, as a wait for `part`.
  void note_stall(std::optional<PartId> part);
  // Whether conditions are due. Recording them also writes out all that came before.
  [[nodiscard]] bool wants_conditions() { return memory_.now() >= next_conditions_; }
  void note_conditions(Bytes budget, Bytes reserved, Duration mover_cpu);

  TraceWriter& trace() { return trace_; }

 private:
  struct Known {
    Place place = Place::kNone;
    Bytes size;
    bool spilling = false;  // Its latest transfer was to or from a spill folder.
  };

  void place(PartId id, const PartTable::Part& part);

  TraceWriter trace_;
  Duration start_;
  HostMemory& memory_;
  Scheduler& scheduler_;
  Duration stalled_before_;  // The trace started.
  Duration stalled_;         // In all, as far as that is recorded.
  Duration next_conditions_{};
  std::size_t tiers_named_ = 0;
  std::vector<std::optional<Known>> parts_;  // By id, once the trace has allocated it.

  int in_flight_ = 0;
  Duration counted_until_{};
  Duration busy_{};
  Bytes moved_;
};

}  // namespace tierline
