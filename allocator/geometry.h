// How blocks are cut into parts and frames.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "tierline/allocator/units.h"

namespace tierline {

// Smaller tensors share slabs.
inline constexpr Bytes kSmallestBlock = KiB(256);

constexpr Bytes power_of_two_below(Bytes size) { return Bytes::of(std::bit_floor(size.size())); }

struct Geometry {
  // The unit of recycling. Only a block's last frame may be smaller.
  Bytes frame = kHugePage;
  // The unit of movement, a whole number of frames.
  Bytes part = kHugePage;

  // Parts grow with the budget, so that the work per step stays about the same at any scale. Each
  // resident frame is a mapping of its own, so frames grow until they fit the kernel's limit.
  static constexpr Geometry for_budget(Bytes budget, std::int64_t mapping_limit) {
    Bytes frame = kHugePage;
    while (budget / frame > mapping_limit / 4) frame = frame * 2;
    const Bytes part = std::clamp(power_of_two_below(budget / 256), kHugePage, MiB(32));
    return {.frame = frame, .part = std::max(frame, part)};
  }

  // Whether a range of `size` has a frame of `frame_size`.
  [[nodiscard]] constexpr bool has_frame(Bytes size, Bytes frame_size) const {
    return frame_size == frame ? size >= frame : size % frame == frame_size;
  }

  // The memory that a block of `size` takes. Rounding wastes a sixteenth at most from 1 MiB up,
  // and keeps the sizes of last frames few, so that they can be recycled too.
  [[nodiscard]] constexpr Bytes footprint(Bytes size) const {
    return size.round_up(std::clamp(power_of_two_below(size) / 16, KiB(64), frame));
  }
};

}  // namespace tierline
