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

// Its bytes are its part's if `live`, wherever that is, and else those of `copy`, or else zeros. It
// never keeps a copy in a lower tier that its part has given up, so a save needs no spill space.
struct FrozenFrame {
  PartId part{};
  Range range;
  bool live = false;
  Range copy;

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
  // When memory is short: has the saves write first what takes memory of its own.
  void hurry_copies();
  // In a forked child, where no save goes on.
  void forget();

  // The memory that copies take.
  [[nodiscard]] Bytes copied() const { return copied_; }

 private:
  void set_aside(FrozenFrame& frame);

  BlockTable& blocks_;
  Dram& dram_;
  Bytes frame_size_;
  Bytes copied_;
  std::set<FrozenFrame*> with_copy_;
  std::uint64_t versions_ = 0;
};

}  // namespace tierline
