#include "tierline/allocator/os/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <format>
#include <string>
#include <utility>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

// The first version of the kernel's struct sched_attr, which older glibc does not declare.
struct SchedulingAttributes {
  std::uint32_t size = sizeof(SchedulingAttributes);
  std::uint32_t policy = SCHED_OTHER;
  std::uint64_t flags = 0;
  std::int32_t nice = 0;
  std::uint32_t priority = 0;
  std::uint64_t runtime = 0;
  std::uint64_t deadline = 0;
  std::uint64_t period = 0;
};

// From Linux 6.12 a thread with a short time slice preempts busy ones when it wakes.
void ask_for_short_slices() {
  SchedulingAttributes attributes{.nice = getpriority(PRIO_PROCESS, 0), .runtime = 100'000};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

Footprint footprint(pid_t pid) {
  const std::string text = read_text(std::format("/proc/{}/status", pid));
  return {.address_space = size_field(text, "\nVmSize:"),
          .resident = size_field(text, "\nVmRSS:"),
          .from_files = size_field(text, "\nRssFile:"),
          .shared = size_field(text, "\nRssShmem:")};
}

Footprint own_footprint() {
  const std::string text = read_text("/proc/self/statm");
  char* rest = nullptr;
  const std::int64_t pages = std::strtoll(text.c_str(), &rest, 10);
  return {.address_space = kPage * pages,
          .resident = kPage * std::strtoll(rest, &rest, 10),
          .from_files = kPage * std::strtoll(rest, nullptr, 10)};
}

Sharing sharing(pid_t pid) {
  const std::string text = read_text(std::format("/proc/{}/smaps_rollup", pid));
  return {.anonymous = size_field(text, "\nAnonymous:"),
          .anonymous_share = size_field(text, "\nPss_Anon:"),
          .file_share = size_field(text, "\nPss_File:"),
          .shared_share = size_field(text, "\nPss_Shmem:")};
}

SharedFiles shared_files(pid_t pid) {
  SharedFiles found;
  std::error_code gone;
  std::filesystem::directory_iterator link(std::format("/proc/{}/fd", pid), gone);
  for (; link != std::filesystem::directory_iterator(); link.increment(gone)) {
    // By name first, because stat can hang on a network file system.
    const std::string name = std::filesystem::read_symlink(link->path(), gone);
    struct stat status{};
    if ((name.starts_with("/dev/shm/") || name.starts_with("/memfd:")) &&
        stat(link->path().c_str(), &status) == 0 && status.st_nlink == 0) {
      found[{status.st_dev, status.st_ino}] = Bytes(status.st_blocks * S_BLKSIZE);
    }
  }
  return found;
}

Bytes machine_shared_memory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  return Bytes::of(machine.sharedram * machine.mem_unit);
}

Bytes resident_peak() { return size_field(read_text("/proc/self/status"), "\nVmHWM:"); }

std::vector<pid_t> children(pid_t pid) {
  std::vector<pid_t> found;
  std::error_code gone;
  std::filesystem::directory_iterator task(std::format("/proc/{}/task", pid), gone);
  for (; task != std::filesystem::directory_iterator(); task.increment(gone)) {
    std::string text = read_text(task->path() / "children");
    char* rest = text.data();
    while (const long child = std::strtol(rest, &rest, 10)) {
      found.push_back(static_cast<pid_t>(child));
    }
  }
  return found;
}

pid_t newest_pid() {
  const std::string text = read_text("/proc/loadavg");
  return static_cast<pid_t>(std::strtol(text.c_str() + (text.rfind(' ') + 1), nullptr, 10));
}

Bytes faulted(pid_t pid) {
  constexpr int kFieldsAfterName = 8;
  const std::string text = read_text(std::format("/proc/{}/stat", pid));
  std::size_t at = text.rfind(')');
  for (int skipped = 0; skipped < kFieldsAfterName && at != std::string::npos; ++skipped) {
    at = text.find(' ', at + 1);
  }
  return at == std::string::npos ? Bytes() : kPage * std::strtoll(&text[at], nullptr, 10);
}

std::thread start_service_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread([name, work = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    ask_for_short_slices();
    try {
      work();
    } catch (const std::exception& error) {
      stop(error.what());
    }
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

Duration thread_cpu_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec);
}

}  // namespace tierline::os
