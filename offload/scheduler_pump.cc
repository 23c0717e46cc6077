// The scheduler's decisions: which transfer or eviction happens next.
#include <algorithm>
#include <span>
#include <utility>

#include "tierline/offload/scheduler.h"

namespace tierline {
namespace {

// Advice is renewed within the links' latency, or once this share of the capacity has been touched.
// Its cost grows with the number of parts, and so the cost per operator stays flat.
constexpr std::int64_t kAdvicePerCapacity = 16;
// Reads for a waiting thread may go beyond the links' depth by this many.
constexpr int kUrgentReads = 2;
// Reads that have a link to themselves go this many times deeper. A mover that waits for a core
// then leaves no gap, and an operator's own reads do not hold up those for the next.
constexpr int kDepthOfReadsAlone = 3;

}  // namespace

void Scheduler::pump() {
  if (pressed_ && !draining_ && advised_.outdated && advice_is_due()) advise();
  do_flushes();
  const int depth = read_depth();
  const bool unblocked =
      make_room({}, {}, Reach::kAll) && serve(locked_, Reach::kAll, depth + kUrgentReads);
  if (draining_) return;
  if (unblocked && serve(wanted_, Reach::kUnused, depth + 1) &&
      serve(ahead_, Reach::kIdle, depth)) {
    prefetch();
  }
  write_ahead();
  if (!in_place_.empty()) try_parts_in_place();
}

bool Scheduler::advice_is_due() {
  if (advice_.lasts > Bytes()) return advised_.touched_since >= advice_.lasts;
  return advised_.touched_since * kAdvicePerCapacity >= mover_.capacity() ||
         mover_.now() - advised_.time >= mover_.latency(std::ssize(views_)) * 2 / 3;
}

int Scheduler::read_depth() {
  const int depth = mover_.depth();
  const bool alone = !mover_.duplex() && read_since_write_ >= mover_.capacity();
  return alone ? depth * kDepthOfReadsAlone : depth;
}

// True if nothing in the queue is left waiting for memory or for a link.
bool Scheduler::serve(std::deque<PartId>& queue, Reach reach, int most_reads) {
  for (auto at = queue.begin(); at != queue.end();) {
    const Part& part = parts_[*at];
    if (!is_absent(part.state) || part.state == PartState::kDropped) {
      at = queue.erase(at);
    } else if (part.state == PartState::kStored && reads_ >= most_reads) {
      ++at;
    } else {
      const Bytes backlog = part.size * std::distance(at + 1, queue.end());
      recycle_for(part.size);
      if (!make_room(part.size, backlog, reach)) return false;
      bring(*at);
    }
  }
  return queue.empty();
}

void Scheduler::bring(PartId id) {
  Part& part = parts_[id];
  // Advice from before this moment must not name it as a victim.
  part.touched = ++touches_;
  advised_.outdated = true;
  if (part.state == PartState::kEmpty) {
    mover_.back(id);
    parts_.apply(id, Trigger::kBack);
    return;
  }
  if (part.holds + part.locks == 0) part.last_use = job_time();
  mover_.start_read(id);
  parts_.apply(id, Trigger::kStartRead);
  link_.started(mover_.now());
  ++reads_;
  ++activity_.decisions;
  read_since_write_ += part.size;
}

void Scheduler::prefetch() {
  if (advice_.fetches.empty() || reads_ >= read_depth()) return;
  Bytes available = room();
  for (std::size_t at = 0; at < advice_.planned; ++at) {
    const PartId id = advice_.victims[at];
    if (can_go(id, Reach::kPlanned) && can_go_at_once(id)) available += parts_[id].size;
  }
  const Bytes grown = parts_.live() - advised_.live;
  for (const Advice::Fetch& fetch : advice_.fetches) {
    const Part& part = parts_[fetch.part];
    if (part.state != PartState::kStored || part.touched > advised_.touches) continue;
    available -= part.size;
    if (reads_ >= read_depth() || available < std::max(fetch.reserve - grown, Bytes())) return;
    recycle_for(part.size);
    reclaim(part.size, {}, Reach::kPlanned);
    if (room() < part.size) return;
    if (!find_place(part.size)) return;
    activity_.prefetched += part.size;
    bring(fetch.part);
    parts_[fetch.part].early = true;
  }
}

void Scheduler::recycle_for(Bytes size) {
  const auto is_ready = [&](PartId id) {
    return can_go(id, Reach::kPlanned) && can_go_at_once(id);
  };
  while (const std::optional<Bytes> frame = mover_.lacking_frame(size)) {
    const auto planned = std::span(advice_.victims).first(advice_.planned);
    const auto victim = std::ranges::find_if(planned, [&](PartId id) {
      return is_ready(id) && mover_.has_frame(parts_[id].size, *frame);
    });
    if (victim == planned.end()) return;
    // Those before it go too, or one of a rare size would stay for good.
    for (const PartId id : std::span(planned.begin(), victim + 1)) {
      if (is_ready(id)) evict(id);
    }
  }
}

Bytes Scheduler::planned() {
  if (advised_.outdated) advise();
  Bytes sum;
  for (std::size_t at = 0; at < advice_.planned; ++at) {
    if (can_go(advice_.victims[at], Reach::kPlanned)) sum += parts_[advice_.victims[at]].size;
  }
  return sum;
}

bool Scheduler::find_place(Bytes size) {
  while (!mover_.can_place(size)) {
    const Bytes before = parts_.used();
    reclaim(room() + Bytes(1), {}, Reach::kPlanned);
    if (parts_.used() == before) return false;
  }
  return true;
}

void Scheduler::write_ahead() {
  for (std::size_t at = 0; at < advice_.planned && writes_ < mover_.depth(); ++at) {
    const PartId id = advice_.victims[at];
    if (!can_go(id, Reach::kPlanned) || !needs_write(id)) continue;
    // A job that jumps about evicts little, and soon stores to whatever has been written.
    if (!in_place_.empty() && writes_earned_ <= Bytes()) break;
    writes_earned_ = std::max(writes_earned_ - parts_[id].size, Bytes());
    start_write(id);
  }
  if (!mover_.duplex()) return;
  for (const PartId id : advice_.settled) {
    if (writes_ >= mover_.depth() / 2) return;
    if (can_go(id, Reach::kIdle) && needs_write(id)) start_write(id);
  }
}

void Scheduler::do_flushes() {
  for (auto at = flushes_.begin(); at != flushes_.end();) {
    Part& part = parts_[*at];
    const bool pending = part.flush && !part.freed && part.locks == 0;
    if (pending && part.state == PartState::kDirty) {
      if (writes_ > mover_.depth()) return;
      start_write(*at);
    }
    if (pending && is_in_flight(part.state)) {
      ++at;
      continue;
    }
    if (pending && part.expel && part.state == PartState::kClean && part.readers == 0) evict(*at);
    part.flush = part.expel = false;
    at = flushes_.erase(at);
  }
}

bool Scheduler::make_room(Bytes need, Bytes backlog, Reach reach) {
  if (room() >= need) return true;
  pressed_ = true;
  if (!reclaim(need, backlog, std::min(reach, Reach::kIdle))) {
    if (advised_.outdated) advise();
    reclaim(need, backlog, reach);
  }
  if (reach >= Reach::kUnused) drop_computable(need);
  return room() >= need;
}

// However soon such a part is needed, that costs less than waiting for a write.
void Scheduler::drop_computable(Bytes need) {
  for (std::size_t at = 0; at < advice_.unused && room() < need; ++at) {
    const PartId id = advice_.victims[at];
    if (parts_[id].computable && can_go(id, Reach::kUnused) && can_go_at_once(id)) evict(id);
  }
}

bool Scheduler::reclaim(Bytes need, Bytes backlog, Reach reach) {
  const std::size_t end = reach == Reach::kPlanned  ? advice_.planned
                          : reach == Reach::kIdle   ? advice_.idle
                          : reach == Reach::kUnused ? advice_.unused
                                                    : advice_.victims.size();
  Bytes missing = need - room();
  Bytes coming;  // Memory that writes will set free.
  for (std::size_t at = 0; at < end && missing > Bytes(); ++at) {
    // Waiting for a write beats evicting what is needed soon.
    if (at >= advice_.idle && coming >= missing + (at < advice_.unused ? backlog : Bytes())) break;
    const PartId id = advice_.victims[at];
    if (!can_go(id, reach)) continue;
    const Part& part = parts_[id];
    if (can_go_at_once(id)) {
      if (at >= advice_.idle && coming >= missing) break;
      missing -= part.size;
      evict(id);
    } else if (part.state != PartState::kDirty) {
      coming += part.size;
    } else if (coming < missing + backlog) {
      if (writes_ <= mover_.depth()) start_write(id);
      coming += part.size;
    }
  }
  return coming >= missing;
}

bool Scheduler::can_go(PartId id, Reach reach) const {
  const Part& part = parts_[id];
  return takes_memory(part.state) && part.touched <= advised_.touches && part.locks == 0 &&
         part.readers == 0 && (part.holds == 0 || reach == Reach::kAll);
}

bool Scheduler::needs_write(PartId id) const {
  return parts_[id].state == PartState::kDirty && !parts_[id].computable;
}

bool Scheduler::can_go_at_once(PartId id) const {
  const Part& part = parts_[id];
  return part.state == PartState::kClean || (part.state == PartState::kDirty && part.computable);
}

void Scheduler::advise() {
  const Duration start = mover_.now();
  const Duration now = job_time();
  views_.clear();
  parts_.for_each([&](PartId id, const Part& part) {
    if (part.freed) return;
    // A thread may still be working through a part that it has just faulted on.
    const bool streaming =
        part.faulted && part.touched > touches_at_call_ &&
        part.size * static_cast<std::int64_t>(touches_ - part.touched) < parts_.used();
    views_.push_back({.id = id,
                      .size = part.size,
                      .idle = now - part.last_use + Duration(touches_ - part.touched),
                      .resident = takes_memory(part.state),
                      .stored = part.state == PartState::kStored,
                      .in_use = part.holds > 0 || streaming,
                      .fixed = part.locks > 0,
                      .unannounced = part.unannounced,
                      .recurring = part.state == PartState::kDirty && part.copy_served});
  });
  advice_ = policy_->advise({.parts = views_,
                             .capacity = mover_.capacity(),
                             .used = parts_.used(),
                             .evicted = activity_.evicted,
                             .link_speed = link_.speed(),
                             .latency = mover_.latency(std::ssize(views_)),
                             .slack = mover_.slack()});
  advised_ = {.time = mover_.now(), .touches = touches_, .live = parts_.live(), .outdated = false};
  activity_.advising += advised_.time - start;
}

void Scheduler::start_write(PartId id) {
  parts_[id].tier = mover_.start_write(id);
  parts_[id].copy_served = false;
  parts_.apply(id, Trigger::kStartWrite);
  link_.started(mover_.now());
  ++writes_;
  ++activity_.decisions;
  read_since_write_ = {};
}

void Scheduler::evict(PartId id) {
  mover_.evict(id);
  parts_[id].copy_served = true;
  parts_.apply(id, state(id) == PartState::kClean ? Trigger::kEvict : Trigger::kDrop);
  ++activity_.decisions;
  activity_.evicted += parts_[id].size;
  writes_earned_ = std::min(writes_earned_ + (parts_[id].size * 2), parts_.used() / 4);
  if (std::exchange(parts_[id].early, false)) activity_.wasted += parts_[id].size;
}

}  // namespace tierline
