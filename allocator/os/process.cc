#include "tierline/allocator/os/process.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <string>
#include <utility>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/threads.h"

namespace tierline::os {
namespace {

constinit std::atomic<Bytes> closed_peak;

struct FarCount {
  Bytes of_files;
  Bytes shared;
  bool operator==(const FarCount&) const = default;
};

// A file in /proc, and the far pages that its process had at that time.
std::pair<std::string, FarCount> read_beside(const std::filesystem::path& path,
                                             const FarPages* pages) {
  const auto count = [pages] {
    return pages != nullptr ? FarCount{pages->of_files, pages->shared} : FarCount();
  };
  for (int tries_left = 3;; --tries_left) {
    const FarCount before = count();
    std::string text = read_text(path);
    if (count() == before || tries_left == 0) return {std::move(text), count()};
  }
}

// Returns how much `from` had of that.
Bytes take_off(Bytes& from, Bytes amount) {
  const Bytes taken = std::clamp(amount, Bytes(), from);
  from -= taken;
  return taken;
}

// The entries of a folder in /proc, which may go at any moment.
std::vector<std::filesystem::path> listing(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  apart([&] {
    std::error_code gone;
    for (std::filesystem::directory_iterator entry(folder, gone);
         entry != std::filesystem::directory_iterator(); entry.increment(gone)) {
      paths.push_back(entry->path());
    }
  });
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

Footprint footprint(pid_t pid, const FarPages* far_pages) {
  const auto [text, far] = read_beside(std::format("/proc/{}/status", pid), far_pages);
  Footprint found{.address_space = size_field(text, "\nVmSize:"),
                  .resident = size_field(text, "\nVmRSS:"),
                  .from_files = size_field(text, "\nRssFile:"),
                  .shared = size_field(text, "\nRssShmem:")};
  found.resident -= take_off(found.from_files, far.of_files) + take_off(found.shared, far.shared);
  return found;
}

Footprint own_footprint() {
  const auto [text, far] = read_beside("/proc/self/statm", &own_far_pages());
  char* rest = nullptr;
  const std::int64_t pages = std::strtoll(text.c_str(), &rest, 10);
  Footprint found{.address_space = kPage * pages,
                  .resident = kPage * std::strtoll(rest, &rest, 10),
                  .from_files = kPage * std::strtoll(rest, nullptr, 10)};
  found.resident -= take_off(found.from_files, far.of_files + far.shared);
  return found;
}

Sharing sharing(pid_t pid, const FarPages* far_pages) {
  const auto [text, far] = read_beside(std::format("/proc/{}/smaps_rollup", pid), far_pages);
  Sharing found{.anonymous = size_field(text, "\nAnonymous:"),
                .anonymous_share = size_field(text, "\nPss_Anon:"),
                .file_share = size_field(text, "\nPss_File:"),
                .shared_share = size_field(text, "\nPss_Shmem:")};
  take_off(found.file_share, far.of_files);
  take_off(found.shared_share, far.shared);
  return found;
}

SharedFiles shared_files(pid_t pid) {
  SharedFiles found;
  std::error_code gone;
  for (const std::filesystem::path& link : listing(std::format("/proc/{}/fd", pid))) {
    // By name first, because stat can hang on a network file system.
    const std::string name = std::filesystem::read_symlink(link, gone);
    struct stat status{};
    if ((name.starts_with("/dev/shm/") || name.starts_with("/memfd:")) &&
        !name.contains(kNodeFileName) && stat(link.c_str(), &status) == 0 && status.st_nlink == 0) {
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

Bytes resident_peak() {
  if (const Bytes closed = closed_peak; closed > Bytes()) return closed;
  return size_field(read_text("/proc/self/status"), "\nVmHWM:");
}

void close_resident_peak() { closed_peak = resident_peak(); }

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

Pulse pulse() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  struct sysinfo machine{};
  sysinfo(&machine);
  return {.faults = usage.ru_minflt + usage.ru_majflt, .threads = machine.procs};
}

pid_t newest_pid() {
  const std::string text = read_text("/proc/loadavg");
  return static_cast<pid_t>(std::strtol(text.c_str() + (text.rfind(' ') + 1), nullptr, 10));
}

}  // namespace tierline::os
