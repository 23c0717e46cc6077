#include "tierline/allocator/os/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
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

// The entries of a folder in /proc, which may go at any moment.
std::vector<std::filesystem::path> listing(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(folder, gone);
       entry != std::filesystem::directory_iterator(); entry.increment(gone)) {
    paths.push_back(entry->path());
  }
  return paths;
}

}  // namespace

Vitals vitals(pid_t pid) {
  // Of the numbers that follow the name and the state.
  constexpr std::size_t kMinorFaults = 6;
  constexpr std::size_t kThreads = 16;
  constexpr std::size_t kStartTime = 18;
  std::string text = read_text(std::format("/proc/{}/stat", pid));
  const std::size_t name_end = text.rfind(") ");
  if (name_end == std::string::npos) return {};
  const char state = text[name_end + 2];
  char* rest = &text[name_end + 3];
  std::array<std::int64_t, kStartTime + 1> numbers{};
  for (std::int64_t& number : numbers) number = std::strtoll(rest, &rest, 10);
  if ((state == 'Z' || state == 'X') && numbers[kThreads] <= 1) return {};
  return {.id = {pid, static_cast<std::uint32_t>(numbers[kStartTime])},
          .faulted = kPage * numbers[kMinorFaults]};
}

ProcessId this_process() { return vitals(getpid()).id; }

bool is_alive(ProcessId process) { return process.pid != 0 && vitals(process.pid).id == process; }

std::vector<pid_t> processes_of_this_user() {
  std::vector<pid_t> found;
  for (const std::filesystem::path& path : listing("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(path.filename().c_str(), nullptr, 10));
    struct stat status{};
    if (pid > 0 && stat(path.c_str(), &status) == 0 && status.st_uid == geteuid()) {
      found.push_back(pid);
    }
  }
  return found;
}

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
  for (const std::filesystem::path& link : listing(std::format("/proc/{}/fd", pid))) {
    // By name first, because stat can hang on a network file system.
    const std::string name = std::filesystem::read_symlink(link, gone);
    struct stat status{};
    if ((name.starts_with("/dev/shm/") || name.starts_with("/memfd:")) &&
        stat(link.c_str(), &status) == 0 && status.st_nlink == 0) {
      found[{status.st_dev, status.st_ino}] = Bytes(status.st_blocks * S_BLKSIZE);
    }
  }
  return found;
}

bool is_memory_file(const std::filesystem::path& link, std::string_view name) {
  std::error_code gone;
  const std::string target = std::filesystem::read_symlink(link, gone);
  return target.starts_with(std::format("/memfd:{}", name));
}

std::vector<std::filesystem::path> memory_files(pid_t pid, std::string_view name) {
  std::vector<std::filesystem::path> links = listing(std::format("/proc/{}/fd", pid));
  std::erase_if(links, [&](const auto& link) { return !is_memory_file(link, name); });
  return links;
}

Bytes machine_shared_memory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  return Bytes::of(machine.sharedram * machine.mem_unit);
}

Bytes resident_peak() { return size_field(read_text("/proc/self/status"), "\nVmHWM:"); }

std::vector<pid_t> children(pid_t pid) {
  std::vector<pid_t> found;
  for (const std::filesystem::path& task : listing(std::format("/proc/{}/task", pid))) {
    std::string text = read_text(task / "children");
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
