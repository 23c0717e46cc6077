// The address space that all blocks and frames live in. A range is inaccessible when it is taken,
// and starts on a huge page. `contains` may be called from any thread; the rest needs one lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "tierline/allocator/free_ranges.h"
#include "tierline/allocator/os/memory.h"

namespace tierline {

class Arena {
 public:
  Arena() : whole_(os::reserve(GiB(4096))) { free_.give(Bytes(), size()); }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() { os::unmap(whole_); }

  std::optional<Range> take(Bytes size) {
    const std::optional<Bytes> offset = free_.take(size.round_up(kHugePage));
    if (!offset) return std::nullopt;
    return whole_.subspan(offset->size(), size.size());
  }

  // Takes back a range, or some of its frames, and drops any memory that is still in it.
  void give(Range range) {
    os::clear(range);
    free_.give(offset_of(range.data()), Bytes::of(range.size()).round_up(kHugePage));
  }

  [[nodiscard]] bool contains(const void* address) const {
    return tierline::contains(whole_, address);
  }
  [[nodiscard]] Bytes offset_of(const void* address) const {
    return Bytes::of(reinterpret_cast<std::uintptr_t>(address) -
                     reinterpret_cast<std::uintptr_t>(whole_.data()));
  }
  [[nodiscard]] Range whole() const { return whole_; }
  [[nodiscard]] Bytes size() const { return Bytes::of(whole_.size()); }

 private:
  Range whole_;
  FreeRanges free_;
};

}  // namespace tierline
