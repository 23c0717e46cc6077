// Tells whether the program has changed a range of its address space, by the wrappers of mmap,
// munmap, mremap and mprotect. Any thread may call.
#pragma once

#include <cstdint>

#include "tierline/allocator/os/memory.h"

namespace tierline::libc {

// Counts the changes that have ended.
std::uint64_t mapping_changes();

// If `range` is as it was when that count was `since`, runs `action`, holds off changes meanwhile,
// and returns true. `action` must neither allocate nor take a lock.
bool if_unchanged(Range range, std::uint64_t since, void (*action)(Range));

}  // namespace tierline::libc
