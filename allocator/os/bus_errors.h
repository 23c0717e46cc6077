// Gives a SIGBUS in a mapped file a message. The kernel sends one for a bad block, and for a store
// that finds no space. Any other SIGBUS goes to the program's own action. Calls must not overlap
// with a fork.
#pragma once

#include <memory>
#include <string>

#include "tierline/allocator/os/memory.h"

namespace tierline::os {

// From now on a SIGBUS in `range` stops the process with `message`. A handler that the program
// installs after the first call comes first.
void explain_bus_errors(Range range, std::shared_ptr<const std::string> message);
void forget_bus_errors(Range range);

}  // namespace tierline::os
