// Size classes for tensors too small to be blocks, packed into slabs that the caller supplies.
// The heap never reads or writes a slab, so a slab may be evicted. Any thread may call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "tierline/allocator/os/memory.h"

namespace tierline {

class SmallHeap {
 public:
  // The caller owns it, and keeps it in place from `add` until `free` returns true.
  class Slab {
    friend class SmallHeap;
    std::byte* base_ = nullptr;
    std::uint32_t size_class_ = 0;
    std::uint32_t cells_ = 0;
    std::size_t place_ = 0;  // In its class's list, while it has a free cell.
    std::vector<std::uint16_t> free_;
  };

  // What `allocate(size)` gives: a multiple of 64, at most a quarter more from 256 bytes up.
  static Bytes cell_size(Bytes size);
  static Bytes slab_size(Bytes size);

  // For sizes from 1 to kSmallestBlock. Null if the class needs another slab.
  void* allocate(Bytes size);
  // Makes `memory` a slab of the class of `size`, and allocates from it.
  void* add(Slab& slab, Range memory, Bytes size);
  // True if the heap is done with the slab. It keeps each class's last one.
  bool free(Slab& slab, void* cell);

  // Held across fork.
  std::mutex& mutex() { return mutex_; }

 private:
  static constexpr std::size_t kClasses = 44;

  void* take_cell(Slab& slab);
  void list(Slab& slab);
  void unlist(Slab& slab);

  std::mutex mutex_;
  std::array<std::vector<Slab*>, kClasses> with_room_;
};

}  // namespace tierline
