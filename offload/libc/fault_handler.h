// Our SIGSEGV handler. It serves faults on blocks, and treats every other SIGSEGV as the kernel
// would have under the action that the program asked for.
#pragma once

#include <csignal>

namespace tierline::libc {

// Takes SIGSEGV out of this thread's mask and out of the masks of the handlers installed so far.
void prepare_for_faults();

// Installs the handler, unless it is the kernel's already. What it displaces becomes the program's
// action. Calls must not overlap.
void put_fault_handler_first();

// The rest is safe in any thread and in signal handlers.

// sigaction(SIGSEGV, ...) as the program should see it.
int exchange_fault_action(const struct sigaction* action, struct sigaction* previous);

// Unblocks SIGSEGV in this thread, also in the eyes of a program's handler that is running.
void unblock_faults();

}  // namespace tierline::libc
