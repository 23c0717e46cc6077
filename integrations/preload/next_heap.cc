#include "next_heap.h"

#include <cerrno>
#include <cstring>

#include "tierline/offload/libc/calls.h"

namespace tierline::preload {
namespace {

using std::size_t;

// Each allocation from the pool follows a header that holds its size.
constexpr size_t kHeader = alignof(std::max_align_t);

void* bootstrap_allocate(size_t size) {
  static constinit std::atomic<size_t> used = 0;
  if (size > kBootstrapPoolSize) return nullptr;
  const size_t taken = kHeader + (size / kHeader + 1) * kHeader;
  const size_t offset = used.fetch_add(taken);
  if (offset + taken > kBootstrapPoolSize) return nullptr;
  std::memcpy(bootstrap_pool + offset, &size, sizeof size);
  return bootstrap_pool + offset + kHeader;
}

// dlsym uses only malloc, calloc and free.
constexpr Heap kBootstrapHeap{
    .malloc = bootstrap_allocate,
    .calloc = [](size_t count, size_t size) { return bootstrap_allocate(count * size); },
    .realloc = [](void*, size_t) -> void* { return nullptr; },
    .free = [](void*) {},
    .posix_memalign = [](void**, size_t, size_t) { return ENOMEM; },
    .aligned_alloc = [](size_t, size_t) -> void* { return nullptr; },
    .memalign = [](size_t, size_t) -> void* { return nullptr; },
    .valloc = [](size_t) -> void* { return nullptr; },
    .malloc_usable_size = [](void*) { return size_t{0}; },
};

template <typename Function>
void find(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(tierline_preload_next(name));
}

}  // namespace

size_t bootstrap_size(const void* pointer) {
  size_t size = 0;
  std::memcpy(&size, static_cast<const char*>(pointer) - kHeader, sizeof size);
  return size;
}

// The first call comes before there is a second thread, because pthread_create allocates.
const Heap& find_next_heap() {
  static constinit Heap heap{};
  known_next_heap = &kBootstrapHeap;
  find(heap.malloc, "malloc");
  find(heap.calloc, "calloc");
  find(heap.realloc, "realloc");
  find(heap.free, "free");
  find(heap.posix_memalign, "posix_memalign");
  find(heap.aligned_alloc, "aligned_alloc");
  find(heap.memalign, "memalign");
  find(heap.valloc, "valloc");
  find(heap.malloc_usable_size, "malloc_usable_size");
  known_next_heap = &heap;
  return heap;
}

}  // namespace tierline::preload
