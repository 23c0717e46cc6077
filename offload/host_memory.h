// Carries out the scheduler's commands on real memory: blocks in the arena, frames from DRAM, and
// copies in the tiers below. Calls are made under the runtime's mutex, unless marked otherwise.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tierline/allocator/dram.h"
#include "tierline/allocator/tier.h"
#include "tierline/offload/block_table.h"
#include "tierline/offload/frozen_frames.h"
#include "tierline/offload/mover.h"
#include "tierline/offload/part_state.h"
#include "tierline/offload/stripes.h"
#include "tierline/offload/transfers.h"

namespace tierline {

// Where the unchanged parts of mapped files count as stored. The tiers that take writes follow.
inline constexpr TierId kMappedFiles{0};

class HostMemory final : public Mover {
 public:
  struct Owner {
    std::function<Bytes()> capacity;
    std::function<void(PartId, bool refused)> transferred;
    // A tier is full: lets go of whatever copies are no longer needed.
    std::function<void()> drop_copies;
  };

  HostMemory(Geometry geometry, std::mutex& mutex, Owner owner);

  // Later writes go to these. Earlier tiers keep the copies that they have.
  void use_tiers(std::vector<std::unique_ptr<Tier>> tiers);
  // By TierId.
  [[nodiscard]] std::vector<std::string> tier_names() const;
  [[nodiscard]] std::vector<TierTraits> tier_traits() const;
  // Likewise: bytes per second while it was busy, or zero if it has not been measured.
  [[nodiscard]] std::vector<double> tier_speeds() const;

  struct Created {
    Block* block = nullptr;  // Null if no tier could hold it, or no address or mapping is free.
    PartState state = PartState::kEmpty;
  };
  Created create(Bytes size, Origin origin, bool blank);
  // Comes before the disposal of the block's parts. If all of them are resident and at rest,
  // `intact` lets the block be reused as it is.
  void retire(Block& block, bool intact);

  // False if no addresses are free for that.
  bool give_backstage(Block& block);
  // Takes a part backstage, or back to its own addresses. It must not be being written or frozen.
  void relocate(PartId id, PartState state);

  struct Reserved {
    TierId tier;
    std::shared_ptr<Extent> extent;
  };
  // A place for a copy. Throws if no tier has one.
  Reserved reserve(Bytes size);
  // After a write has found no space.
  void stop_growing();
  // Counts the places that devices have.
  void count_lent(Bytes change) { lent_ += change; }

  Duration now() override;
  Bytes capacity() override { return owner_.capacity() - frozen_.copied(); }
  int depth() override { return stripes_.depth(); }
  void back(PartId id) override;
  void unprotect(PartId id) override;
  void evict(PartId id) override;
  TierId start_write(PartId id) override;
  std::optional<Bytes> lacking_frame(Bytes size) override { return dram_.lacking(size); }
  bool has_frame(Bytes size, Bytes frame) override { return geometry_.has_frame(size, frame); }
  void start_read(PartId id) override;
  bool take_in(PartId id, bool spent) override;
  bool has_far_tier() override { return has_far_tier_; }
  bool map(PartId id) override;
  void dispose(PartId id, bool resident) override;

  // Around a fork, with nothing in flight. The child gets the frames of the `shared` parts alone.
  // What the child is to read a part from, or null. One that is in place, as only a locked one can
  // be by then, is copied at once, since the parent goes on storing to it.
  std::shared_ptr<Extent> copy_for_child(PartId id);
  void before_fork(const std::vector<PartId>& shared);
  void after_fork_in_parent();
  void after_fork_in_child(const std::vector<PartId>& shared);

  // These two may be called without the mutex.
  [[nodiscard]] const Arena& arena() const { return arena_; }
  BlockTable& blocks() { return blocks_; }

  Dram& dram() { return dram_; }
  FrozenFrames& frozen() { return frozen_; }
  [[nodiscard]] Geometry geometry() const { return geometry_; }
  // Frames that this process got from its parent, and still has.
  [[nodiscard]] Bytes inherited() const { return inherited_; }
  [[nodiscard]] Duration cpu_time() const { return transfers_->cpu_time(); }

 private:
  struct Link {
    std::unique_ptr<Tier> tier;
    Bytes written;
    bool full = false;  // When it was last asked.
  };
  // The last copy that was written of a part.
  struct Copy {
    std::weak_ptr<Extent> extent;
    std::size_t link = 0;
    LinkWatch::Ticket ticket;  // While it is in flight.
  };

  bool could_hold(Bytes size);
  void release_frames(BlockTable::Part& part);
  void unmap(BlockTable::Part& part);
  [[nodiscard]] bool far_has_room() const;
  void leave_places_in_child();
  void finish(Transfer& transfer);
  bool keeps_copy(PartId id, bool spent);
  [[noreturn]] void fail_for_space();
  // Null if the part's copy is in a mapped file.
  Copy* copy_of(PartId id, const std::shared_ptr<Extent>& extent);
  void measure(const Copy& copy, const Transfer& transfer);

  Geometry geometry_;
  std::int64_t most_frames_;
  Bytes machine_size_;
  std::mutex& mutex_;
  Owner owner_;
  Arena arena_;
  Dram dram_;
  BlockTable blocks_;
  FrozenFrames frozen_{blocks_, dram_, geometry_.frame};
  std::vector<Link> links_;
  std::size_t first_open_link_ = 0;
  Stripes stripes_;
  std::vector<Copy> copies_;  // By PartId.
  Dram::Staged arrived_;      // Of the read whose end is being reported.
  bool has_far_tier_ = false;
  std::int64_t mapped_ = 0;  // Parts that are in place.
  std::vector<std::pair<PartId, std::shared_ptr<Extent>>> for_child_;
  Bytes inherited_;
  Bytes lent_;
  std::unique_ptr<Transfers> transfers_;
};

}  // namespace tierline
