#include "tierline/allocator/free_ranges.h"

#include <iterator>

namespace tierline {

std::optional<Bytes> FreeRanges::take(Bytes size, std::optional<Bytes> end) {
  auto best = by_size_.lower_bound({size, Bytes()});
  while (end && best != by_size_.end() && best->second + size > *end) ++best;
  if (best == by_size_.end()) return std::nullopt;
  const auto [length, offset] = *best;
  erase(by_offset_.find(offset));
  if (length > size) insert(offset + size, length - size);
  return offset;
}

void FreeRanges::give(Bytes offset, Bytes size) {
  auto after = by_offset_.lower_bound(offset);
  if (after != by_offset_.end() && after->first == offset + size) {
    size += after->second;
    after = erase(after);
  }
  if (after != by_offset_.begin()) {
    const auto before = std::prev(after);
    if (before->first + before->second == offset) {
      offset = before->first;
      size += before->second;
      erase(before);
    }
  }
  insert(offset, size);
}

FreeRanges::ByOffset::iterator FreeRanges::erase(ByOffset::iterator range) {
  by_size_.erase({range->second, range->first});
  return by_offset_.erase(range);
}

void FreeRanges::insert(Bytes offset, Bytes size) {
  by_offset_.emplace(offset, size);
  by_size_.emplace(size, offset);
}

}  // namespace tierline
