// What this thread is doing, as autograd knows it.
#pragma once

#include <c10/core/GradMode.h>

#include "tierline/offload/api.h"

// From torch/csrc/autograd/graph_task.h, which would double the time to build the plugin.
namespace torch::autograd {
C10_IMPORT int get_current_graph_task_id();
}

namespace tierline::plugin {

inline TierlinePhase current_phase() {
  if (torch::autograd::get_current_graph_task_id() >= 0) return kTierlineBackward;
  return c10::GradMode::is_enabled() ? kTierlineForward : kTierlineNoGrad;
}

}  // namespace tierline::plugin
