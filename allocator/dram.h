// The DRAM tier: frames of resident memory, recycled between blocks by remapping, because fresh
// memory costs twenty times as much. Not thread-safe.
//
// Ranges are parts or blocks of the arena, with sizes from Geometry::footprint. The caller keeps
// the frames in use within the limit; spare ones are given back to the kernel to stay within it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "tierline/allocator/arena.h"
#include "tierline/allocator/geometry.h"

namespace tierline {

class Dram {
 public:
  // Writable frames that belong to no block yet, in the order of the bytes that they will hold.
  using Staged = std::vector<Range>;

  Dram(Arena& arena, Geometry geometry) : arena_(arena), geometry_(geometry) {}

  // Makes an inaccessible range resident and writable, with any contents unless `zeroed`.
  void back(Range range, bool zeroed);

  // The same in two steps, with time in between to fill the frames. The range ends up with
  // `access`.
  Staged stage(Bytes size);
  void install(const Staged& frames, Range range, os::Access access);
  void unstage(const Staged& frames);

  // The size of a frame that a range of `size` could get only by having spare ones of other sizes
  // given back to the kernel.
  [[nodiscard]] std::optional<Bytes> lacking(Bytes size) const;

  // Makes a resident range inaccessible, and its frames spare.
  void unback(Range range);
  // The same for frames that have lost their huge pages for good, as a fork's have.
  void discard(Range range);

  // Gives a resident range's frames to an inaccessible one, and leaves the first inaccessible.
  void move(Range from, Range to, os::Access access) const;

  // Keeps a freed block, resident and writable throughout, as it is: the next block of that size
  // takes it without a system call. Its address range belongs to this class until then.
  void shelve(Range block);
  std::optional<Range> unshelve(Bytes size);

  void set_limit(Bytes limit);
  // Gives back to the kernel the frames that have been spare since before the previous call.
  void release_idle();

  // For a forked child, which inherits no spare frame.
  void forget_spare();
  void forget(Range range);

  // All frames, spare or in use.
  [[nodiscard]] Bytes held() const { return held_; }
  [[nodiscard]] std::int64_t frames() const { return frames_; }
  // Fresh memory taken from the kernel so far.
  [[nodiscard]] Bytes zeroed() const { return zeroed_; }

 private:
  struct Frame {
    Range range;
    bool writable = true;
    bool zero = false;
    std::uint64_t order = 0;
  };
  struct Shelved {
    Range range;
    std::uint64_t order;
  };

  [[nodiscard]] std::vector<Range> frames_of(Range range) const;
  // Fresh memory is left to whoever fills it if `lazily`.
  Frame take(Bytes size, bool lazily = false);
  void place(Range frame, std::byte* to);
  Range vacant_slot(Bytes size);
  // Breaks up the oldest shelved block that has a frame of this size.
  bool break_up_shelved(Bytes frame_size);
  [[nodiscard]] std::int64_t spare_frames(Bytes frame_size) const;
  void trim_to(Bytes most);
  void release(Range range);

  Arena& arena_;
  Geometry geometry_;
  Bytes limit_ = GiB(1 << 20);
  Bytes held_;
  Bytes zeroed_;
  std::int64_t frames_ = 0;
  std::uint64_t order_ = 0;  // Counts what has become spare.
  std::uint64_t order_at_release_ = 0;
  std::map<Bytes, std::deque<Frame>> spare_;    // No list is empty.
  std::map<Bytes, std::deque<Shelved>> shelf_;  // No list is empty.
};

}  // namespace tierline
