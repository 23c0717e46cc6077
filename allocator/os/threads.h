// The runtime's own threads.
#pragma once

#include <functional>
#include <thread>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/units.h"

namespace tierline::os {

// A thread that takes none of the program's signals, and that the scheduler runs promptly when it
// wakes, since it sleeps nearly always and others wait for it. An exception from it stops the job.
std::thread start_service_thread(const char* name, std::function<void()> body);

// Runs `work`, which opens files for a moment and needs no open one. On a service thread it does so
// with a table of descriptors of its own. A program counts on getting the number that it has just
// closed, and would lose a file that it had duplicated onto a number of ours.
void apart(const std::function<void()>& work);

// Processor time of the calling thread, and of what it has run apart.
Duration thread_cpu_time();

// Stands still while the thread that made it waits for a core, if the kernel keeps count of that.
class OwnClock {
 public:
  OwnClock();
  [[nodiscard]] Duration now() const;

 private:
  Descriptor counts_;
};

}  // namespace tierline::os
