// The address space that stands for device memory. Any thread may call.
//
// It is a shared mapping of a memfd, whose pages are unmapped again soon after each use. They keep
// their contents, so device memory stays out of the process's resident set, apart from the
// operands of running kernels and up to 4 MiB that was used last.
#pragma once

#include <cstddef>

namespace sim {

inline constexpr int kStreams = 33;
// Each of a stream's two pools has an area to itself.
inline constexpr std::size_t kAreaSize = std::size_t{128} << 30;

std::byte* area(int index);
bool is_device_memory(const void* address);

void note_touched(std::size_t size);
void copy_bytes(void* to, const void* from, std::size_t size);
void poison(void* address, std::size_t size);
// Gives the pages back to the system.
void discard(void* address, std::size_t size);

// A forked child has the parent's tensors, but neither their memory nor the streams' threads.
bool in_forked_child();

}  // namespace sim
