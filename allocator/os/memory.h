// The mapping primitives. Ranges are page-aligned. Any thread may call; failures throw Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tierline/allocator/units.h"

namespace tierline {

using Range = std::span<std::byte>;

inline bool contains(Range range, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) -
             reinterpret_cast<std::uintptr_t>(range.data()) <
         range.size();
}

inline bool overlap(Range a, Range b) {
  return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

namespace os {

enum class Access : std::uint8_t { kNone, kRead, kWrite };

// Inaccessible address space, aligned to a huge page: `most`, or less if the process may not have
// that much.
Range reserve(Bytes most);

// Zeroed memory that costs nothing until it is touched.
Range map_table(Bytes size);

void unmap(Range range);

// Drops whatever is mapped in a reserved range and leaves it inaccessible. Cleared neighbours
// merge into one mapping.
void clear(Range range);

// Backs a reserved range with zeroed, writable, resident memory, in huge pages if there are any.
// It comes from the NUMA node `node` if that is not -1 and has some.
void populate(Range range, int node = -1);

// The same, but each page becomes resident only when it is touched.
void prepare(Range range);

// Makes the first touch of someone else's untouched memory cheaper. It need not be aligned.
void prefer_huge_pages(void* address, Bytes size);

void protect(Range range, Access access);

// Moves the pages of `from`, which is within one mapping, to `to` with their protection. `from`
// stays mapped and empty, so no other mmap can take it, and reads as zeros if it was readable.
void move(Range from, std::byte* to);

// Whether a forked child gets the range. If not, the child has a hole there.
void set_inherited(Range range, bool inherited);

// How many mappings a process may have.
std::int64_t mapping_limit();

}  // namespace os
}  // namespace tierline
