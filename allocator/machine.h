// How much memory this process may use, as the kernel and its control groups tell it.
// Any thread may call. Only small files are read, so it is safe in the middle of a malloc.
#pragma once

#include <filesystem>

#include "tierline/allocator/units.h"

namespace tierline {

struct MachineMemory {
  Bytes total;  // The machine's.
  Bytes limit;  // `total`, or the tightest limit of a control group above this process.
  Bytes spare;  // What a job can hold, this process included, and leave a margin to the rest.
};

// `root` stands for "/". Throws Error if it has no /proc/meminfo.
MachineMemory machine_memory(const std::filesystem::path& root = "/");

}  // namespace tierline
