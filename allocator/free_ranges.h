// Best-fit allocation of ranges of offsets, for address space and for files. Not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>

#include "tierline/allocator/units.h"

namespace tierline {

class FreeRanges {
 public:
  // The offset of `size` bytes, from the smallest free range that holds them before `end`.
  std::optional<Bytes> take(Bytes size, std::optional<Bytes> end = std::nullopt);
  // Frees any range that is not free, whether or not one take returned it whole.
  void give(Bytes offset, Bytes size);
  // Takes the whole of the free range that starts at `offset`.
  void withdraw(Bytes offset) { erase(by_offset_.find(offset)); }

 private:
  using ByOffset = std::map<Bytes, Bytes>;
  ByOffset::iterator erase(ByOffset::iterator range);
  void insert(Bytes offset, Bytes size);

  ByOffset by_offset_;
  std::set<std::pair<Bytes, Bytes>> by_size_;
};

}  // namespace tierline
