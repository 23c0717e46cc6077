// What /proc says about the memory of processes. A process that is gone has none.
#pragma once

#include <sys/types.h>

#include <functional>
#include <thread>
#include <vector>

#include "tierline/allocator/units.h"

namespace tierline::os {

struct Footprint {
  Bytes address_space;
  Bytes resident;
  Bytes from_files;  // Of `resident`.
};

// Takes microseconds.
Footprint footprint(pid_t pid);

// Resident memory by kind. A `_share` divides each page among the processes that map it.
struct Sharing {
  Bytes resident;
  Bytes anonymous;
  Bytes anonymous_share;
  Bytes other_share;
};

// Walks the page tables, which takes milliseconds.
Sharing sharing(pid_t pid);

// The most that this process has had resident since it was executed.
Bytes resident_peak();

std::vector<pid_t> children(pid_t pid);

// Changes whenever a process or thread starts anywhere in this PID namespace.
pid_t newest_pid();

// A page for each minor fault so far: the most that copy-on-write can have copied for the process.
Bytes faulted(pid_t pid);

// Asks the kernel to take back the pages of data files that this process has mapped.
void page_out_mapped_files();

// Takes the unmodified code of libraries out of this process, to be mapped again on use. Only for
// exit, since no library may be unloaded meanwhile.
void unmap_clean_code();

// A thread that takes none of the program's signals, and that the scheduler runs promptly when it
// wakes, since it sleeps nearly always and others wait for it. An exception from it stops the job.
std::thread start_service_thread(const char* name, std::function<void()> body);

// Processor time of the calling thread.
Duration thread_cpu_time();

}  // namespace tierline::os
