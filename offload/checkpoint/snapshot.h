// The bytes that some memory had when a save was called. Several threads may visit and release at
// once, each its own chunk. Failures throw Error.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tierline/allocator/tier.h"

namespace tierline {

// Bytes are written, read and summed in chunks of this size. It is part of the format.
inline constexpr Bytes kChunk = MiB(2);
// Beyond a chunk's bytes, what reading them in whole pages may take.
inline constexpr Bytes kScratch = kChunk + (kPage * 4);

class Snapshot {
 public:
  // Memory can be read up to the end of its last page.
  struct Run {
    Range bytes;
    const Extent* extent = nullptr;  // Where they were read from, if anywhere.
    Bytes extent_offset;
  };
  using Use = std::function<void(const Run&)>;
  // A write is waiting for this chunk. Called under the runtime's mutex.
  using Hurry = std::function<void(std::int64_t chunk)>;
  // Two snapshots of one size that have the same identity have the same bytes.
  using Identity = std::pair<std::uint64_t, std::uint64_t>;

  Snapshot() = default;
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  virtual ~Snapshot() = default;

  // Calls `use` with the first of the `most` bytes from `offset` on, and as many more as lie
  // together. They may be in `scratch`, which starts at a page.
  virtual void visit(Bytes offset, Bytes most, Range scratch, const Use& use) = 0;
  // This chunk is not needed again. Returns how much had been copied to let a write go ahead.
  virtual Bytes release(Bytes offset, Bytes size) = 0;
  // How long until the job is expected to write to the memory.
  virtual Duration due() { return Duration::max(); }
  // Does ahead of time what a write would otherwise wait for. False if there is no room for it now.
  virtual bool prepare() { return true; }

  std::optional<Identity> identity;

  // For implementations of `visit`.
  static Run read_run(const Extent& extent, Bytes offset, Bytes size, Range scratch) {
    const Bytes skew = offset % kPage;
    const Range pages = scratch.first((skew + size).round_up(kPage).size());
    extent.read(offset - skew, {&pages, 1});
    return {pages.subspan(skew.size(), size.size()), &extent, offset};
  }

  // `after` runs whether or not `action` throws.
  static void finally(const std::function<void()>& action, const std::function<void()>& after) {
    try {
      action();
    } catch (...) {
      after();
      throw;
    }
    after();
  }
};

}  // namespace tierline
