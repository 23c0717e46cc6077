// The copies of a device's parts: in the pinned arena, on disk, or both. A copy is cut into pieces,
// so it may be larger than the arena.
//
// Calls are made under the mutex that is passed in, except destruction. They block while the arena
// has no room or a disk has not delivered, and let go of the mutex meanwhile.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "tierline/allocator/id_pool.h"
#include "tierline/offload/checkpoint/snapshot.h"
#include "tierline/offload/device/pinned_arena.h"
#include "tierline/offload/link_meter.h"
#include "tierline/offload/part_table.h"
#include "tierline/offload/transfers.h"
#include "tierline/policy/staging.h"

namespace tierline {

class Staging {
 public:
  // Orders the copies, given the room and the speed of the disks.
  using Advise = std::function<StagingAdvice(std::span<CopyView>, Bytes, double)>;

  Staging(Host& host, const TierlineLink& link, int node, std::mutex& mutex, Advise advise);

  // These two return once the device has all of the part's copies in its queue.
  void save(PartId part, Bytes size);
  void load(PartId part, Bytes size);
  void drop(PartId part);

  // Has `change` alter some of a part's bytes in its copy, and queues what it has done for the
  // device. The copy must not be claimed.
  using Change = std::function<void(Bytes offset, Range bytes)>;
  void rewrite(PartId part, Bytes offset, Bytes size, const Change& change);
  [[nodiscard]] bool has_copy(PartId part) const {
    return index(part) < copies_.size() && !copies_[index(part)].pieces.empty();
  }
  [[nodiscard]] bool is_claimed(PartId part) const;

  // For a save: pieces that have some of the part's present bytes, until they are unclaimed. They
  // are those of its copy, or else are copied from the device now.
  std::vector<PartId> claim(PartId part, Bytes offset, Bytes size);
  void unclaim(PartId piece_id);
  // Whether that could be done without sending anything to disk.
  [[nodiscard]] bool can_claim(PartId part, Bytes size) const;
  // As Snapshot::visit, with an offset in the part. It takes the mutex itself.
  void visit(std::span<const PartId> claimed, Bytes offset, Bytes most, Range scratch,
             const Snapshot::Use& use);

  // Gives back what the host recalls.
  void give_way();
  // Does that, and starts the reads and writes that the plan asks for.
  void tend();
  void drain();

  // Copies that only take up room: their parts have been loaded since, and no disk has them.
  [[nodiscard]] std::vector<PartId> spent() const;
  [[nodiscard]] bool full() const { return arena_.full(); }
  [[nodiscard]] TierFigures pinned() const {
    TierFigures figures = pinned_;
    figures.held = arena_.used();
    return figures;
  }
  [[nodiscard]] TierFigures disk() const { return disk_; }

 private:
  using Ticket = std::uint64_t;
  enum class Work : std::uint8_t { kNone, kReading, kWriting };
  struct Piece {
    Bytes offset;
    Bytes size;  // In the part. The places hold whole pages.
    Range pinned;
    std::shared_ptr<Extent> extent;
    Work work = Work::kNone;  // Queued or under way. While writing, the extent is not a copy yet.
    int owners = 1;           // The copy, and claims.
    int readers = 0;          // Of `pinned`.
    Ticket saved = 0;
    Ticket loaded = 0;

    [[nodiscard]] Bytes pages() const { return size.round_up(kPage); }
    [[nodiscard]] bool overlaps(Bytes from, Bytes length) const {
      return offset < from + length && from < offset + size;
    }
    [[nodiscard]] bool at_rest() const {
      return !pinned.empty() && work == Work::kNone && readers == 0;
    }
  };
  struct Copy {
    std::vector<PartId> pieces;
    bool loaded = false;
  };
  // Given up, but the device may not be done with it.
  struct Retiring {
    Range range;
    std::array<Ticket, 2> tickets;
  };

  Piece& piece(PartId id) { return pieces_[index(id)]; }
  // Calls `use` with each of a copy's pieces that overlap the range, once it is in the arena.
  void bring(PartId part, Bytes offset, Bytes size, const std::function<void(Piece&)>& use);
  void copy_out(PartId part, Bytes offset, Bytes size, const std::function<void(PartId)>& made);
  void disown(PartId id);
  // Calls `visit` until it returns true, with the pieces that only saves have, and then with those
  // from the last copy in the order down to `end`.
  void find_victim(std::size_t end, std::optional<PartId> spared,
                   const std::function<bool(PartId)>& visit);
  void advise();
  Range obtain(Bytes size);
  // Frees, in that order, what is on disk too.
  std::optional<Range> obtain_at_once(Bytes size, std::size_t end,
                                      std::optional<PartId> spared = {});
  // Writes, in the same order, until this much can be freed so.
  void write_behind(Bytes wanted, std::size_t end);
  void vacate(Range chunk);
  void retire(Piece& piece);
  void reap();
  bool await(Ticket ticket, bool block);
  void await_progress();
  void discard(PartId id);

  void read(PartId id, Range into);
  void write(PartId id, bool after_refusal = false);
  void start_transfers();
  void finish(Transfer& transfer);

  Host& host_;
  const TierlineLink& link_;
  std::mutex& mutex_;
  Advise advise_;
  PinnedArena arena_;
  std::deque<Piece> pieces_;
  IdPool<PartId> piece_ids_;
  std::vector<Copy> copies_;
  std::vector<PartId> orphans_;  // Claimed pieces that are in no copy.
  int readers_ = 0;
  std::deque<Retiring> retiring_;
  StagingAdvice advice_;
  struct Queue {
    std::deque<PartId> waiting;
    int under_way = 0;
  } reads_, writes_;
  LinkMeter meter_;
  TierFigures pinned_;
  TierFigures disk_;
  std::condition_variable_any progress_;
  Transfers transfers_;
};

}  // namespace tierline
