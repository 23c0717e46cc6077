// What Tierline needs of an accelerator beyond c10's generic streams, events and allocator.
//
// The plugin has these for CUDA. A PrivateUse1 backend offers them by exporting, from a library
// that is loaded with RTLD_GLOBAL,
//
//   extern "C" const tierline::DeviceCalls* tierline_device_calls();
//
// Its allocator must be a c10::DeviceAllocator with CUDA's rules: a block belongs to the stream
// that was current when it was allocated, and may be reused on that stream as soon as it is freed.
#pragma once

#include <c10/core/Stream.h>

#include <cstddef>

namespace tierline {

struct DeviceCalls {
  c10::DeviceType type;
  // Queues a copy between device memory and registered host memory, in either direction.
  void (*copy)(void* to, const void* from, std::size_t size, c10::Stream stream);
  // Failures throw.
  void (*register_host)(void* address, std::size_t size);
  void (*unregister_host)(void* address);
  // From now on the allocator throws c10::OutOfMemoryError rather than reserve more than this.
  // If it can, it also keeps a tensor from holding on to the free rest of its segment.
  void (*limit_reserved)(c10::DeviceIndex device, std::size_t size);
  // Whether the allocator could give out this much without returning memory to the driver first,
  // and without reserving more than `most` for large blocks. A wrong answer costs time only.
  bool (*fits)(c10::DeviceIndex device, std::size_t size, std::size_t most);
  // The most by which the allocator rounds up what it reserves for a block.
  std::size_t (*page_size)();
  // The NUMA node nearest to the device, or -1.
  int (*nearest_node)(c10::DeviceIndex device);
};

}  // namespace tierline
