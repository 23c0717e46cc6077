// The runtime that api.h, the fault handler and fork serve.
#pragma once

#include "tierline/offload/runtime.h"

namespace tierline {

// tierline_start calls this with a runtime that is never destroyed. Tests pass their own, and null
// before they destroy it.
void set_running(Runtime* runtime);

}  // namespace tierline
