// What a script costs on a machine under a policy.
#pragma once

#include <optional>

#include "tierline/offload/simulator/virtual_job.h"
#include "tierline/profiler/script.h"

namespace tierline {

struct Cost {
  Duration time{};
  Duration stalled{};
  Bytes read;
  Bytes written;

  Cost& operator+=(const Cost& other) {
    return *this = {time + other.time, stalled + other.stalled, read + other.read,
                    written + other.written};
  }
};

struct Replay {
  Cost whole;
  Cost step;  // The mean of the steady steps.
};

// With no `policy`, under the one that knows the future.
Replay replay(const Script& script, const Machine& machine,
              const std::optional<PolicyChoice>& policy);

}  // namespace tierline
