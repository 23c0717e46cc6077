// Host memory that a device copies to and from by itself, handed out to the page. It grows in
// chunks, as far as the host's budget allows. Its pages are never remapped, and a forked child does
// not get them. Not thread-safe.
#pragma once

#include <optional>

#include "tierline/allocator/free_ranges.h"
#include "tierline/allocator/os/memory.h"
#include "tierline/offload/device/host.h"
#include "tierline/offload/device_api.h"

namespace tierline {

class PinnedArena {
 public:
  PinnedArena(Host& host, const TierlineLink& link, int node);
  PinnedArena(const PinnedArena&) = delete;
  PinnedArena& operator=(const PinnedArena&) = delete;
  ~PinnedArena();

  // For whole pages, up to `largest`. Grows if it must and may.
  std::optional<Range> take(Bytes size);
  void give(Range range);

  // The chunk that the host wants back, if any. Once nothing is left in it, call `shrink`.
  std::optional<Range> recalled();
  void shrink();

  [[nodiscard]] Bytes largest() const { return chunk_ / 4; }
  [[nodiscard]] Bytes size() const { return chunk_ * chunks_; }
  [[nodiscard]] Bytes used() const { return used_; }
  // The host has refused it more.
  [[nodiscard]] bool full() const { return full_; }

 private:
  bool grow();
  // One copy cannot span two registrations, so there is a gap after each chunk.
  [[nodiscard]] Bytes offset(std::int64_t chunk) const { return (chunk_ + kHugePage) * chunk; }
  [[nodiscard]] Range chunk(std::int64_t at) const {
    return whole_.subspan(offset(at).size(), chunk_.size());
  }

  Host& host_;
  const TierlineLink& link_;
  int node_;
  Bytes chunk_;
  Range whole_;
  FreeRanges free_;
  std::int64_t chunks_ = 0;
  Bytes used_;
  bool full_ = false;
  std::chrono::steady_clock::time_point next_request_;
  std::chrono::steady_clock::time_point needed_at_;  // When it was last nearly full.
};

}  // namespace tierline
