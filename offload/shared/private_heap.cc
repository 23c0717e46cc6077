// The shared library's own operator new, hidden from the rest of the process. It goes straight to
// glibc: through malloc, the preload library would turn a growing table into a block that can be
// evicted, and would re-enter the runtime under its lock.

#include <cstddef>
#include <new>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void* __libc_malloc(std::size_t size);
extern "C" void __libc_free(void* pointer);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

void* operator new(std::size_t size) {
  if (void* pointer = __libc_malloc(size)) return pointer;
  throw std::bad_alloc();
}

void operator delete(void* pointer) noexcept { __libc_free(pointer); }
void operator delete(void* pointer, std::size_t /*size*/) noexcept { __libc_free(pointer); }
