// Keeps pieces for saves, which read them where they are.
#include <algorithm>

#include "tierline/allocator/geometry.h"
#include "tierline/offload/device/staging.h"

namespace tierline {

std::vector<PartId> Staging::claim(PartId part, Bytes offset, Bytes size) {
  std::vector<PartId> claimed;
  if (!has_copy(part)) {
    copy_out(part, offset, size, [&](PartId id) {
      claimed.push_back(id);
      orphans_.push_back(id);
    });
    return claimed;
  }
  for (const PartId id : copies_[index(part)].pieces) {
    if (!piece(id).overlaps(offset, size)) continue;
    ++piece(id).owners;
    claimed.push_back(id);
  }
  return claimed;
}

void Staging::unclaim(PartId piece_id) {
  if (piece(piece_id).owners == 1) std::erase(orphans_, piece_id);
  disown(piece_id);
}

bool Staging::is_claimed(PartId part) const {
  return has_copy(part) && std::ranges::any_of(copies_[index(part)].pieces, [this](PartId id) {
           return pieces_[index(id)].owners > 1;
         });
}

bool Staging::can_claim(PartId part, Bytes size) const {
  // Half is left for evictions.
  return has_copy(part) || !arena_.full() || (arena_.used() + size) * 2 <= arena_.size();
}

void Staging::visit(std::span<const PartId> claimed, Bytes offset, Bytes most, Range scratch,
                    const Snapshot::Use& use) {
  std::unique_lock lock(mutex_);
  Piece& found = piece(*std::ranges::partition_point(
      claimed, [&](PartId id) { return piece(id).offset + piece(id).size <= offset; }));
  const Bytes inside = offset - found.offset;
  const Bytes size = std::min(most, found.size - inside);
  if (found.pinned.empty() || found.work == Work::kReading) {
    const Extent& extent = *found.extent;
    lock.unlock();
    const Bytes fitting = power_of_two_below(Bytes::of(scratch.size()) - (kPage * 2));
    return use(Snapshot::read_run(extent, inside, std::min(size, fitting), scratch));
  }
  const Snapshot::Run run{found.pinned.subspan(inside.size(), size.size())};
  const Ticket saved = found.saved;
  ++found.readers;
  ++readers_;
  lock.unlock();
  await(saved, true);
  Snapshot::finally([&] { use(run); },
                    [&] {
                      lock.lock();
                      --found.readers;
                      --readers_;
                      progress_.notify_all();
                    });
}

}  // namespace tierline
