// What /proc says about the memory of processes. A process that is gone has none.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "tierline/allocator/os/far_memory.h"
#include "tierline/allocator/units.h"

namespace tierline::os {

// Unlike its number, this is not given to a later process or thread. It lasts across exec.
struct alignas(std::uint64_t) ProcessId {
  pid_t pid = 0;  // Zero for none.
  std::uint32_t birth = 0;
  bool operator==(const ProcessId&) const = default;
};

struct Vitals {
  ProcessId id;  // None once it has exited, even if nobody has waited for it.
  // A page for each minor fault so far: the most that copy-on-write can have copied for it.
  Bytes faulted;
};

Vitals vitals(pid_t pid);
ProcessId this_process();
bool is_alive(ProcessId process);

std::vector<pid_t> processes_of_this_user();

struct Footprint {
  Bytes address_space;
  Bytes resident;
  // Of `resident`.
  Bytes from_files;
  Bytes shared;  // Shared memory, and files on tmpfs.
};

// Takes microseconds. It leaves out `far`, which is what that process uses in place.
Footprint footprint(pid_t pid, const FarPages* far = nullptr);
// Takes a fraction of that, and leaves out far pages. Shared memory counts as being from files.
Footprint own_footprint();

// Resident memory by kind. A `_share` divides each page among the processes that map it.
struct Sharing {
  Bytes anonymous;
  Bytes anonymous_share;
  Bytes file_share;
  Bytes shared_share;
};

// Walks the page tables, which takes milliseconds.
Sharing sharing(pid_t pid, const FarPages* far = nullptr);

// The memory in each nameless file of shared memory that a process has open, by device and inode.
// Far memory is not among them.
using SharedFiles = std::map<std::pair<dev_t, ino_t>, Bytes>;
SharedFiles shared_files(pid_t pid);

// Whether a link in /proc leads to a file of memfd_create whose name starts so.
bool is_memory_file(const std::filesystem::path& link, std::string_view name);
// The links to those that a process has open.
std::vector<std::filesystem::path> memory_files(pid_t pid, std::string_view name);

// All that the machine has in shared memory and on tmpfs.
Bytes machine_shared_memory();

// The most that this process has had resident since it was executed.
Bytes resident_peak();
// Keeps that figure as it is, because the kernel's is about to count far memory too.
void close_resident_peak();

std::vector<pid_t> children(pid_t pid);

// Stays the same for as long as this process cannot have grown, and no other has started or ended.
// It takes a microsecond, and no descriptor.
struct Pulse {
  std::int64_t faults = -1;  // Of this process.
  int threads = 0;           // On the machine.
  bool operator==(const Pulse&) const = default;
};
Pulse pulse();

// Changes whenever a process or thread starts anywhere in this PID namespace.
pid_t newest_pid();

}  // namespace tierline::os
