// The malloc family: large requests become blocks, and the rest go on to the next allocator.

#include <malloc.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "lazy_start.h"
#include "next_heap.h"
#include "tierline/allocator/units.h"
#include "tierline/offload/api.h"
#include "tierline/offload/libc/cancellation.h"

namespace tierline::preload {
namespace {

using std::size_t;

constexpr size_t kLarge = MiB(1).size();

void* block_if_large(size_t size, size_t alignment, void* caller) {
  if (size < kLarge || !std::has_single_bit(alignment) || alignment > kHugePage.size()) {
    return nullptr;
  }
  return allocate_block(size, false, caller);
}

[[gnu::noinline]] void free_block(void* pointer) {
  const int error = errno;
  libc::without_cancellation([&] { tierline_free(pointer); });
  errno = error;
}

void release(void* pointer) {
  if (tierline_owns(pointer)) {
    free_block(pointer);
  } else if (!in_bootstrap_pool(pointer)) {
    next_heap().free(pointer);
  }
}

size_t usable_size(void* pointer) {
  if (tierline_owns(pointer)) return tierline_usable_size(pointer);
  if (in_bootstrap_pool(pointer)) return bootstrap_size(pointer);
  return next_heap().malloc_usable_size(pointer);
}

void* resize(void* pointer, size_t size, void* caller) {
  const bool from_next = !tierline_owns(pointer) && !in_bootstrap_pool(pointer);
  if (from_next && size < kLarge) return next_heap().realloc(pointer, size);
  if (size == 0) {
    release(pointer);
    return nullptr;
  }

  const size_t usable = usable_size(pointer);
  if (!from_next && size <= usable && size > usable / 4) return pointer;

  // Doubling keeps growth by small steps linear in time. Untouched bytes of a block cost nothing.
  const size_t room = size > usable ? std::max(size, 2 * usable) : size;
  void* moved = size < kLarge ? nullptr : allocate_block(room, false, caller);
  if (moved == nullptr) {
    if (from_next) return next_heap().realloc(pointer, size);
    moved = next_heap().malloc(size);
    if (moved == nullptr) return nullptr;
  }
  if (pointer != nullptr) std::memcpy(moved, pointer, std::min(size, usable));
  release(pointer);
  return moved;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

void* malloc(size_t size) noexcept {
  if (void* block = block_if_large(size, 1, __builtin_return_address(0))) return block;
  return next_heap().malloc(size);
}

void* calloc(size_t count, size_t size) noexcept {
  size_t total = 0;
  if (!__builtin_mul_overflow(count, size, &total) && total >= kLarge) {
    if (void* block = allocate_block(total, true, __builtin_return_address(0))) return block;
  }
  return next_heap().calloc(count, size);
}

void* realloc(void* pointer, size_t size) noexcept {
  return resize(pointer, size, __builtin_return_address(0));
}

void* reallocarray(void* pointer, size_t count, size_t size) noexcept {
  size_t total = 0;
  if (__builtin_mul_overflow(count, size, &total)) {
    errno = ENOMEM;
    return nullptr;
  }
  return resize(pointer, total, __builtin_return_address(0));
}

void free(void* pointer) noexcept { release(pointer); }

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  void* block = alignment < sizeof(void*)
                    ? nullptr
                    : block_if_large(size, alignment, __builtin_return_address(0));
  if (block == nullptr) return next_heap().posix_memalign(result, alignment, size);
  *result = block;
  return 0;
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  if (void* block = block_if_large(size, alignment, __builtin_return_address(0))) return block;
  return next_heap().aligned_alloc(alignment, size);
}

void* memalign(size_t alignment, size_t size) noexcept {
  if (void* block = block_if_large(size, alignment, __builtin_return_address(0))) return block;
  return next_heap().memalign(alignment, size);
}

void* valloc(size_t size) noexcept {
  if (void* block = block_if_large(size, kPage.size(), __builtin_return_address(0))) return block;
  return next_heap().valloc(size);
}

size_t malloc_usable_size(void* pointer) noexcept { return usable_size(pointer); }

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace tierline::preload
