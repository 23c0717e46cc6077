// Keeps the bytes that frames had at some moment, for saves. A frozen frame is write-protected,
// whatever its part's state, until its bytes are somewhere else too or nobody needs them.
// Calls are made under the runtime's mutex.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "tierline/allocator/dram.h"
#include "tierline/offload/block_table.h"
#include "tierline/offload/part_state.h"

namespace tierline {

// Is told of a frame that a write is waiting for.
using Claimant = std::function<void(Range)>;

// Its bytes are in the first of these that applies: `range` if `live`, `copy`, `extent`. With none,
// they are zeros.
struct FrozenFrame {
  PartId part{};
  Range range;
  bool live = false;
  Range copy;
  std::shared_ptr<Extent> extent;
  Bytes extent_offset;

  int readers = 0;  // Of `range`, which must stay as it is meanwhile.
  bool hurried = false;
  std::vector<const Claimant*> claimants;
};

class FrozenFrames {
 public:
  FrozenFrames(BlockTable& blocks, Dram& dram, Bytes frame_size)
      : blocks_(blocks), dram_(dram), frame_size_(frame_size) {}

  // For an unlocked part. Appends its frames that overlap `wanted`, and returns its version.
  std::uint64_t claim(PartId id, PartState state, Range wanted, const Claimant& claimant,
                      std::vector<std::shared_ptr<FrozenFrame>>& frames);
  void release(FrozenFrame& frame, const Claimant& claimant);

  // Before a write to the frame at `address`, or to any of the part if that is null. False if the
  // writer has to wait for a save, and ask again.
  bool thaw(PartId id, const void* address, const std::function<Bytes()>& room);
  // Makes the part writable, but for the frames that are still frozen.
  void open(PartId id);
  // Before a clean part loses its frames.
  void evict(PartId id);
  // In a forked child, where no save goes on.
  void forget();

  // The memory that copies take.
  [[nodiscard]] Bytes copied() const { return copied_; }

 private:
  static void offer_extent(const BlockTable::Part& part, FrozenFrame& frame);
  bool set_aside(FrozenFrame& frame, Bytes room);

  BlockTable& blocks_;
  Dram& dram_;
  Bytes frame_size_;
  Bytes copied_;
  std::set<FrozenFrame*> with_copy_;
  std::uint64_t versions_ = 0;
};

}  // namespace tierline
