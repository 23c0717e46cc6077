// Holds buffers in memory while the kernel uses them. The kernel takes no faults on our behalf: it
// answers EFAULT. Buffers that are not in blocks are ignored.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "tierline/offload/libc/cancellation.h"

namespace tierline::libc {

// What the kernel does to a buffer: read() writes to it.
enum class Access : std::uint8_t { kRead, kWrite };

using Buffers = std::span<const iovec>;

inline iovec buffer_at(const void* address, std::size_t size) {
  return {const_cast<void*>(address), size};
}

// Whether any of the buffers, or the list of them, is in a block. False for a list that the kernel
// will refuse.
bool any_managed(const iovec* buffers, std::size_t count);

// Both preserve errno.
void lock(Buffers buffers, Access access);
void unlock(Buffers buffers);

template <typename Body>
auto while_locked(Buffers buffers, Access access, Body body) {
  lock(buffers, access);
  return with_cleanup(body, [buffers] { unlock(buffers); });
}

}  // namespace tierline::libc
