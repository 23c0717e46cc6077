// Replaces one virtual function for every object of a class, under the Itanium C++ ABI.
//
// CUDA's allocator has some fifty virtual functions, which change with each release of torch, and
// callers keep pointers to it. A forwarding wrapper would have to follow the first and miss the
// second.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstddef>
#include <cstdint>

#include "tierline/allocator/units.h"

namespace tierline::plugin {

// Stores the function that was there in `original` first.
template <typename Class, typename Result, typename... Arguments>
void replace_virtual(Class& object, Result (Class::*method)(Arguments...),
                     Result (*replacement)(Class*, Arguments...),
                     Result (*&original)(Class*, Arguments...)) {
  struct Method {
    std::uintptr_t offset_plus_one;
    std::ptrdiff_t adjustment;
  };
  using Function = Result (*)(Class*, Arguments...);
  Function* table = *reinterpret_cast<Function**>(&object);
  Function* slot = &table[std::bit_cast<Method>(method).offset_plus_one / sizeof(Function)];
  std::byte* page =
      reinterpret_cast<std::byte*>(slot) - (reinterpret_cast<std::uintptr_t>(slot) % kPage.size());
  // It stays writable, since the page may hold variables too.
  if (mprotect(page, kPage.size(), PROT_READ | PROT_WRITE) != 0) {
    throw Error("the system does not let Tierline change the device's allocator");
  }
  original = *slot;
  __atomic_store_n(slot, replacement, __ATOMIC_RELEASE);
}

}  // namespace tierline::plugin
