// Exports each wrapped call of libc under its own name.

#include <dlfcn.h>

#include "tierline/offload/libc/calls.h"

#define TIERLINE_EXPORT(name) TIERLINE_JUMP_THROUGH(name, tierline_libc_##name)
TIERLINE_EXPORTED_CALLS(TIERLINE_EXPORT)

// libtierline.so cannot ask this itself: it comes after libc in the search order.
void* tierline_preload_next(const char* name) noexcept {
  // Volatile prevents a tail call, after which dlsym would take our caller for the one who asks.
  void* volatile function = dlsym(RTLD_NEXT, name);
  return function;
}
