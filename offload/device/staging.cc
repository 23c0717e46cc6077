// The copies, and the room for them in the arena. The disks' side is in staging_disk.cc, and that
// of saves in staging_claims.cc.
#include "tierline/offload/device/staging.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace tierline {
namespace {

// This share of the arena is kept ready for the device's next evictions.
constexpr std::int64_t kArenaPerReserve = 4;

}  // namespace

Staging::Staging(Host& host, const TierlineLink& link, int node, std::mutex& mutex, Advise advise)
    : host_(host),
      link_(link),
      mutex_(mutex),
      advise_(std::move(advise)),
      arena_(host, link, node),
      transfers_(mutex, [this](Transfer& done) { finish(done); }) {}

void Staging::save(PartId part, Bytes size) {
  if (index(part) >= copies_.size()) copies_.resize(index(part) + 1);
  copy_out(part, {}, size, [&](PartId id) { copies_[index(part)].pieces.push_back(id); });
}

void Staging::copy_out(PartId part, Bytes offset, Bytes size,
                       const std::function<void(PartId)>& made) {
  for (Bytes done; done < size; done += arena_.largest()) {
    Piece next{.offset = offset + done, .size = std::min(arena_.largest(), size - done)};
    next.pinned = obtain(next.pages());
    next.saved = link_.copy(link_.context, index(part), next.offset.size(), next.pinned.data(),
                            next.size.size(), true, done == Bytes());
    pinned_.written += next.size;
    const PartId id = piece_ids_.take();
    if (index(id) >= pieces_.size()) pieces_.resize(index(id) + 1);
    piece(id) = std::move(next);
    made(id);
  }
}

void Staging::load(PartId part, Bytes size) {
  bring(part, {}, size, [&](Piece& next) {
    next.loaded = link_.copy(link_.context, index(part), next.offset.size(), next.pinned.data(),
                             next.size.size(), false, next.offset == Bytes());
    pinned_.read += next.size;
    if (next.extent && next.at_rest() && arena_.full()) retire(next);
  });
  copies_[index(part)].loaded = true;
}

void Staging::rewrite(PartId part, Bytes offset, Bytes size, const Change& change) {
  bring(part, offset, size, [&](Piece& next) {
    const Bytes from = std::max(offset, next.offset);
    const Range bytes =
        next.pinned.subspan((from - next.offset).size(),
                            (std::min(offset + size, next.offset + next.size) - from).size());
    while (next.work != Work::kNone) progress_.wait(mutex_);
    if (std::exchange(next.extent, nullptr)) disk_.held -= next.pages();
    const std::array tickets{next.saved, next.loaded};
    mutex_.unlock();
    for (const Ticket ticket : tickets) await(ticket, true);
    change(from, bytes);
    mutex_.lock();
    next.loaded = link_.copy(link_.context, index(part), from.size(), bytes.data(), bytes.size(),
                             false, from == offset);
    pinned_.read += Bytes::of(bytes.size());
  });
  copies_[index(part)].loaded = true;
}

void Staging::bring(PartId part, Bytes offset, Bytes size, const std::function<void(Piece&)>& use) {
  const std::vector<PartId>& ids = copies_[index(part)].pieces;
  for (auto at = ids.begin(), ahead = at; at != ids.end(); ++at) {
    Piece& next = piece(*at);
    if (!next.overlaps(offset, size)) continue;
    while (next.pinned.empty() || next.work == Work::kReading) {
      if (next.pinned.empty()) read(*at, obtain(next.pages()));
      for (ahead = std::max(ahead, at + 1);
           ahead != ids.end() && piece(*ahead).overlaps(offset, size); ++ahead) {
        if (!piece(*ahead).pinned.empty()) continue;
        const std::optional<Range> room = obtain_at_once(piece(*ahead).pages(), advice_.kept, part);
        if (!room) break;
        read(*ahead, *room);
      }
      if (next.work == Work::kReading) progress_.wait(mutex_);
    }
    use(next);
  }
}

void Staging::drop(PartId part) {
  if (index(part) >= copies_.size()) return;
  for (const PartId id : std::exchange(copies_[index(part)], {}).pieces) {
    if (piece(id).owners > 1) orphans_.push_back(id);
    disown(id);
  }
}

void Staging::disown(PartId id) {
  if (--piece(id).owners > 0) return;
  const bool queued = std::erase(reads_.waiting, id) + std::erase(writes_.waiting, id) > 0;
  if (queued || piece(id).work == Work::kNone) discard(id);
}

void Staging::discard(PartId id) {
  Piece& gone = piece(id);
  if (!gone.pinned.empty()) retire(gone);
  if (gone.extent) disk_.held -= gone.pages();
  gone = {};
  piece_ids_.give(id);
}

void Staging::give_way() {
  reap();
  while (const std::optional<Range> chunk = arena_.recalled()) vacate(*chunk);
}

void Staging::tend() {
  give_way();
  if (!arena_.full()) return;
  reap();
  advise();
  write_behind(arena_.size() / kArenaPerReserve, advice_.kept);
  for (const PartId part : advice_.fetches) {
    for (const PartId id : copies_[index(part)].pieces) {
      if (!piece(id).pinned.empty()) continue;
      const std::optional<Range> room = obtain_at_once(piece(id).pages(), advice_.kept);
      if (!room) return;
      read(id, *room);
    }
  }
}

void Staging::drain() {
  while (reads_.under_way + writes_.under_way + readers_ > 0 || !retiring_.empty())
    await_progress();
}

std::vector<PartId> Staging::spent() const {
  std::vector<PartId> found;
  for (std::size_t at = 0; at < copies_.size(); ++at) {
    const auto on_disk = [this](PartId id) { return pieces_[index(id)].extent != nullptr; };
    if (copies_[at].loaded && std::ranges::none_of(copies_[at].pieces, on_disk)) {
      found.push_back(static_cast<PartId>(at));
    }
  }
  return found;
}

void Staging::advise() {
  std::vector<CopyView> views;
  for (std::size_t at = 0; at < copies_.size(); ++at) {
    if (copies_[at].pieces.empty()) continue;
    CopyView& view = views.emplace_back(CopyView{.id = static_cast<PartId>(at)});
    for (const PartId id : copies_[at].pieces) {
      view.size += piece(id).pages();
      if (piece(id).pinned.empty()) view.absent += piece(id).pages();
    }
  }
  advice_ = advise_(views, arena_.size() - (arena_.size() / kArenaPerReserve), meter_.speed());
}

Range Staging::obtain(Bytes size) {
  if (const std::optional<Range> room = obtain_at_once(size, advice_.kept)) return *room;
  advise();
  // What can be freed may lie scattered, so each round asks for more.
  for (Bytes wanted = std::max(size, arena_.size() / kArenaPerReserve);; wanted += size) {
    if (const std::optional<Range> room = obtain_at_once(size, advice_.kept)) return *room;
    write_behind(wanted, 0);
    if (writes_.under_way == 0 && retiring_.empty()) {
      if (const std::optional<Range> room = obtain_at_once(size, 0)) return *room;
    }
    await_progress();
  }
}

std::optional<Range> Staging::obtain_at_once(Bytes size, std::size_t end,
                                             std::optional<PartId> spared) {
  const auto take = [&] {
    reap();
    const std::optional<Range> room = arena_.take(size);
    pinned_.peak = std::max(pinned_.peak, arena_.used());
    return room;
  };
  std::optional<Range> room = take();
  if (room) return room;
  find_victim(end, spared, [&](PartId id) {
    if (!piece(id).at_rest() || !piece(id).extent) return false;
    retire(piece(id));
    room = take();
    return room.has_value();
  });
  return room;
}

void Staging::find_victim(std::size_t end, std::optional<PartId> spared,
                          const std::function<bool(PartId)>& visit) {
  if (std::ranges::any_of(orphans_ | std::views::reverse, visit)) return;
  for (const PartId part : advice_.order | std::views::drop(end) | std::views::reverse) {
    if (part == spared) continue;
    if (std::ranges::any_of(copies_[index(part)].pieces | std::views::reverse, visit)) return;
  }
}

void Staging::write_behind(Bytes wanted, std::size_t end) {
  wanted -= arena_.size() - arena_.used();
  for (const Retiring& each : retiring_) wanted -= Bytes::of(each.range.size());
  find_victim(end, {}, [&](PartId id) {
    if (wanted <= Bytes()) return true;
    if (piece(id).pinned.empty()) return false;
    if (!piece(id).extent) write(id);
    wanted -= piece(id).pages();
    return false;
  });
}

void Staging::vacate(Range chunk) {
  const auto inside = [&](const Piece& each) {
    return !each.pinned.empty() && each.pinned.data() >= chunk.data();
  };
  for (std::size_t at = 0; at < pieces_.size(); ++at) {
    if (inside(pieces_[at]) && !pieces_[at].extent) write(static_cast<PartId>(at));
  }
  drain();
  for (Piece& each : pieces_) {
    if (inside(each)) retire(each);
  }
  drain();
  arena_.shrink();
}

void Staging::retire(Piece& piece) {
  const Retiring retiring{std::exchange(piece.pinned, {}),
                          {std::exchange(piece.saved, 0), std::exchange(piece.loaded, 0)}};
  // What a disk has, the device has finished writing.
  if (retiring.tickets == std::array<Ticket, 2>{}) {
    arena_.give(retiring.range);
  } else {
    retiring_.push_back(retiring);
  }
}

void Staging::reap() {
  const auto over = [this](Ticket ticket) { return await(ticket, false); };
  for (; !retiring_.empty() && std::ranges::all_of(retiring_.front().tickets, over);
       retiring_.pop_front()) {
    arena_.give(retiring_.front().range);
  }
}

bool Staging::await(Ticket ticket, bool block) {
  return ticket == 0 || link_.await(link_.context, ticket, block);
}

void Staging::await_progress() {
  if (!retiring_.empty()) {
    const std::array<Ticket, 2> tickets = retiring_.front().tickets;
    mutex_.unlock();
    for (const Ticket ticket : tickets) await(ticket, true);
    mutex_.lock();
    reap();
  } else if (reads_.under_way + writes_.under_way + readers_ > 0) {
    progress_.wait(mutex_);
  }
}

}  // namespace tierline
