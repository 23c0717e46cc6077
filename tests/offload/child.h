// A forked process that runs one function, and how it ended.
#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <string>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"

namespace tierline {

class Child {
 public:
  struct Ending {
    int status;  // What the function returned, or 128 plus a signal.
    std::string errors;
  };

  explicit Child(const std::function<int()>& body)
      : errors_(memfd_create("errors", 0)), pid_(fork()) {
    if (pid_ != 0) return;
    constexpr unsigned kSecondsToHang = 60;
    alarm(kSecondsToHang);
    dup2(errors_.number(), STDERR_FILENO);
    try {
      _exit(body());
    } catch (const std::exception& error) {
      os::stop(error.what());
    }
  }

  Ending wait() {
    int status = 0;
    waitpid(pid_, &status, 0);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
            os::read_text("/proc/self/fd/" + std::to_string(errors_.number()))};
  }

 private:
  os::Descriptor errors_;
  pid_t pid_;
};

}  // namespace tierline
