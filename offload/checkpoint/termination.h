// Puts off the end that SIGTERM brings, until the saves under way at that moment have ended. A
// program that handles or ignores the signal is left alone. Calls must come one at a time.
#pragma once

#include <chrono>

#include "tierline/allocator/units.h"

namespace tierline::termination {

// Slurm and Kubernetes follow with SIGKILL after 30 seconds.
inline constexpr Duration kDeadline = std::chrono::seconds(25);

// Saves end in the order in which they began.
void save_began(Duration deadline = kDeadline);
void save_ended();
// In a forked child.
void forget_saves();

}  // namespace tierline::termination
