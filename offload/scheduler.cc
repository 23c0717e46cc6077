// The scheduler's bookkeeping. Its decisions are in scheduler_pump.cc.
#include "tierline/offload/scheduler.h"

#include <algorithm>
#include <utility>

namespace tierline {

Scheduler::Scheduler(Mover& mover, const PolicyChoice& policy, Bytes history)
    : mover_(mover), profiler_(history) {
  set_policy(policy);
}

Duration Scheduler::job_time() {
  return (waiters_ > 0 ? waiting_since_ : mover_.now()) - activity_.stalled;
}

void Scheduler::observe(const Event& event, PartState state, TierId tier) {
  profiler_.observe(event);
  policy_->observe(event);
  advised_.outdated = true;
  if (event.kind == Event::Kind::kEnd) return release(event.scope);
  if (event.kind == Event::Kind::kBegin) {
    touches_at_call_ = touches_;
    ahead_.clear();
  }
  for (const Item& item : event.items) {
    if (event.kind == Event::Kind::kFree) {
      free(item.part);
      continue;
    }
    if (event.kind == Event::Kind::kAllocate) {
      parts_.add(item.part, {.size = item.size, .state = state, .tier = tier});
    }
    parts_.set_lifetime(item.part, profiler_.lifetime(item.part));
    Part& part = parts_[item.part];
    touch(part);
    part.last_use = event.time;
    part.unannounced = false;
    hold(event.scope, item.part);
  }
}

void Scheduler::touch(Part& part) {
  part.touched = ++touches_;
  part.faulted = part.early = false;
  advised_.touched_since += part.size;
  advised_.outdated = true;
}

void Scheduler::hold(ScopeId scope_id, PartId id) {
  if (scope_id == ScopeId::kNone) return;
  if (index(scope_id) >= scopes_.size()) scopes_.resize(index(scope_id) + 1);
  Scope& scope = scopes_[index(scope_id)];
  Part& part = parts_[id];
  if (part.holds == 0) {
    // What does not fit beside the other operands is left to faults, which stream it through.
    if (scope.size + part.size + parts_.locked() > mover_.capacity()) return;
    scope.size += part.size;
  }
  ++part.holds;
  scope.held.push_back(id);
  // An operator reads its operands through, often many times.
  withdraw(id);
  if (is_absent(part.state)) wanted_.push_back(id);
}

void Scheduler::release(ScopeId scope_id) {
  if (index(scope_id) >= scopes_.size()) return;
  Scope& scope = scopes_[index(scope_id)];
  for (const PartId id : scope.held) --parts_[id].holds;
  scope.held.clear();
  scope.size = {};
  std::erase_if(wanted_, [this](PartId id) { return parts_[id].holds == 0; });
}

void Scheduler::free(PartId id) {
  Part& part = parts_[id];
  if (part.holds > 0) {
    for (Scope& scope : scopes_) {
      if (std::erase(scope.held, id) > 0) scope.size -= part.size;
    }
    std::erase(wanted_, id);
    part.holds = 0;
  }
  std::erase(locked_, id);
  std::erase(ahead_, id);
  if (part.state == PartState::kInPlace) {
    mover_.evict(id);
    leave_place(id);
  }
  part.freed = true;
  if (!is_in_flight(part.state)) dispose(id);
}

void Scheduler::dispose(PartId id) {
  const bool resident = is_readable(parts_[id].state);
  parts_.remove(id);
  mover_.dispose(id, resident);
}

void Scheduler::lock(PartId id) {
  Part& part = parts_[id];
  parts_.set_locks(id, part.locks + 1);
  touch(part);
  part.last_use = job_time();
  // An allocation is filled after it has been announced.
  part.unannounced = part.holds == 0 && part.state != PartState::kEmpty;
  if (is_absent(part.state)) locked_.push_back(id);
}

void Scheduler::unlock(PartId id) {
  const Part& part = parts_[id];
  if (part.locks > (part.pinned ? 1U : 0U)) parts_.set_locks(id, part.locks - 1);
  if (part.locks == 0 && !takes_memory(part.state)) std::erase(locked_, id);
  advised_.outdated = true;
}

void Scheduler::pin(PartId id) {
  if (std::exchange(parts_[id].pinned, true)) unlock(id);
}

void Scheduler::restart(PartId id, std::optional<TierId> tier) {
  withdraw(id);
  Part part = parts_[id];
  if (is_readable(part.state)) mover_.evict(id);
  parts_.remove(id);
  part.state = tier ? PartState::kStored : PartState::kEmpty;
  part.tier = tier.value_or(TierId{});
  parts_.add(id, part);
  advised_.outdated = true;
}

void Scheduler::recomputed(PartId id) {
  parts_.apply(id, Trigger::kRecompute);
  activity_.recomputed += parts_[id].size;
}

void Scheduler::modify(PartId id) {
  if (is_writable(parts_[id].state)) return;
  ++activity_.write_faults;
  mover_.unprotect(id);
  parts_.apply(id, Trigger::kModify);
}

void Scheduler::faulted(PartId id, std::span<const PartId> ahead) {
  Part& part = parts_[id];
  part.faulted = true;
  if (part.state == PartState::kStored || part.state == PartState::kReading) ++activity_.faults;
  read_ahead(ahead);
}

void Scheduler::read_ahead(std::span<const PartId> ahead) {
  constexpr std::size_t kMostAhead = 8;
  for (const PartId next : ahead) {
    if (parts_[next].state != PartState::kStored || parts_[next].holds > 0) continue;
    if (!std::ranges::contains(ahead_, next)) ahead_.push_back(next);
  }
  while (ahead_.size() > kMostAhead) ahead_.pop_front();
}

void Scheduler::begin_wait() {
  if (waiters_++ == 0) waiting_since_ = mover_.now();
}

void Scheduler::end_wait() {
  if (--waiters_ == 0) activity_.stalled += mover_.now() - waiting_since_;
}

void Scheduler::flush(PartId id, bool expel) {
  Part& part = parts_[id];
  if (!std::exchange(part.flush, true)) flushes_.push_back(id);
  part.expel = part.expel || expel;
}

void Scheduler::forget_threads() {
  scopes_.clear();
  locked_.clear();
  wanted_.clear();
  ahead_.clear();
  while (!in_place_.empty()) leave_place(in_place_.front().part);
  waiters_ = 0;
  pressed_ = false;
  advice_ = {};
  advised_.outdated = true;
  parts_.for_each([this](PartId id, Part& part) {
    part.holds = part.readers = 0;
    parts_.set_locks(id, part.pinned ? 1 : 0);
  });
}

void Scheduler::transferred(PartId id, bool refused) {
  const Part& part = parts_[id];
  link_.finished(mover_.now(), part.size);
  if (part.state == PartState::kReading) {
    --reads_;
    parts_.apply(id, Trigger::kRead);
    // For a part that comes late, the forecast's next use is not the one that it was read for.
    const bool spent =
        part.freed || (part.early && profiler_.forecast().ends_within(id, mover_.capacity()));
    if (!mover_.take_in(id, spent)) {
      mover_.unprotect(id);
      parts_.apply(id, Trigger::kModify);
      parts_[id].copy_served = false;
    }
  } else {
    --writes_;
    if (refused) modify(id);
    parts_.apply(id, refused ? Trigger::kWriteRefused : Trigger::kWritten);
  }
  if (part.freed) dispose(id);
}

void Scheduler::abandon(PartId id) {
  link_.finished(mover_.now(), {});
  --reads_;
  parts_.apply(id, Trigger::kRead);
  lost(id);
  if (is_locked(id)) locked_.push_back(id);
}

}  // namespace tierline
