// The step time that no schedule can beat.
//
// The steps are cut into stretches. In each, the link must carry what the stretch uses of earlier
// parts, and what it leaves behind of its own writes, each less the capacity. A stretch takes at
// least the longer of that and its computing, and the bound is the cutting with the largest sum.
#pragma once

#include "tierline/offload/simulator/virtual_job.h"
#include "tierline/profiler/script.h"

namespace tierline {

// For one of the steady steps.
Duration bound(const Script& script, const Machine& machine);

}  // namespace tierline
