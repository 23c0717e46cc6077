// The allocator that the program would have used without us. Any thread may call, also before
// constructors have run.
#pragma once

#include <atomic>
#include <cstddef>

namespace tierline::preload {

struct Heap {
  void* (*malloc)(std::size_t);
  void* (*calloc)(std::size_t, std::size_t);
  void* (*realloc)(void*, std::size_t);
  void (*free)(void*);
  int (*posix_memalign)(void**, std::size_t, std::size_t);
  void* (*aligned_alloc)(std::size_t, std::size_t);
  void* (*memalign)(std::size_t, std::size_t);
  void* (*valloc)(std::size_t);
  std::size_t (*malloc_usable_size)(void*);
};

// Finding that allocator takes dlsym, which may allocate. Those few requests come from a pool, and
// are never freed.
inline constexpr std::size_t kBootstrapPoolSize = 16384;
alignas(std::max_align_t) inline constinit char bootstrap_pool[kBootstrapPoolSize]{};

inline bool in_bootstrap_pool(const void* pointer) {
  return pointer >= bootstrap_pool && pointer < bootstrap_pool + kBootstrapPoolSize;
}

std::size_t bootstrap_size(const void* pointer);

inline constinit std::atomic<const Heap*> known_next_heap = nullptr;

const Heap& find_next_heap();

inline const Heap& next_heap() {
  const Heap* heap = known_next_heap.load(std::memory_order_acquire);
  return heap != nullptr ? *heap : find_next_heap();
}

}  // namespace tierline::preload
