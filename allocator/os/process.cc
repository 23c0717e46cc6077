#include "tierline/allocator/os/process.h"

#include <fmt/format.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

// The value on the line "<key>   123 kB".
Bytes field(std::string_view text, std::string_view key) {
  const std::size_t at = text.find(key);
  if (at == std::string::npos) return {};
  return KiB(std::strtoll(&text[at + key.size()], nullptr, 10));
}

struct FileMapping {
  std::uintptr_t begin;
  std::size_t size;
  bool writable;
  bool library;
  std::string_view details;  // The rest of the listing, from this mapping's line on.
};

void for_each_file_mapping(const char* listing, void (*visit)(const FileMapping&)) {
  const std::string text = read_text(listing);
  for (std::size_t at = 0, end = 0; (end = text.find('\n', at)) != std::string::npos;
       at = end + 1) {
    const std::string_view line(&text[at], end - at);
    if (line.find('/') == std::string_view::npos) continue;
    char* rest = nullptr;
    const std::uintptr_t begin = std::strtoull(&text[at], &rest, 16);
    const std::size_t size = std::strtoull(rest + 1, &rest, 16) - begin;
    visit({.begin = begin,
           .size = size,
           .writable = rest[2] == 'w',
           .library = line.ends_with(".so") || line.find(".so.") != std::string_view::npos,
           .details = std::string_view(text).substr(at)});
  }
}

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
  const std::string text = read_text(fmt::format("/proc/{}/statm", pid));
  char* rest = nullptr;
  const std::int64_t pages = std::strtoll(text.c_str(), &rest, 10);
  return {.address_space = kPage * pages,
          .resident = kPage * std::strtoll(rest, &rest, 10),
          .from_files = kPage * std::strtoll(rest, nullptr, 10)};
}

Sharing sharing(pid_t pid) {
  const std::string text = read_text(fmt::format("/proc/{}/smaps_rollup", pid));
  return {.resident = field(text, "\nRss:"),
          .anonymous = field(text, "\nAnonymous:"),
          .anonymous_share = field(text, "\nPss_Anon:"),
          .other_share = field(text, "\nPss_File:") + field(text, "\nPss_Shmem:")};
}

Bytes resident_peak() { return field(read_text("/proc/self/status"), "\nVmHWM:"); }

std::vector<pid_t> children(pid_t pid) {
  std::vector<pid_t> found;
  std::error_code gone;
  std::filesystem::directory_iterator task(fmt::format("/proc/{}/task", pid), gone);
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
  const std::string text = read_text(fmt::format("/proc/{}/stat", pid));
  std::size_t at = text.rfind(')');
  for (int skipped = 0; skipped < kFieldsAfterName && at != std::string::npos; ++skipped) {
    at = text.find(' ', at + 1);
  }
  return at == std::string::npos ? Bytes() : kPage * std::strtoll(&text[at], nullptr, 10);
}

void page_out_mapped_files() {
  for_each_file_mapping("/proc/self/maps", [](const FileMapping& mapping) {
    // Unlike MADV_DONTNEED this loses nothing, even if the range was remapped meanwhile.
    if (!mapping.library && mapping.size >= MiB(8).size()) {
      syscall(SYS_madvise, mapping.begin, mapping.size, MADV_PAGEOUT);
    }
  });
}

void unmap_clean_code() {
  for_each_file_mapping("/proc/self/smaps", [](const FileMapping& mapping) {
    if (mapping.library && !mapping.writable && field(mapping.details, "\nAnonymous:") == Bytes()) {
      syscall(SYS_madvise, mapping.begin, mapping.size, MADV_DONTNEED);
    }
  });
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
