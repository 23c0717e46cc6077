// The scheduler's dealings with parts that are used in place.
#include <algorithm>
#include <deque>

#include "tierline/offload/scheduler.h"

namespace tierline {

void Scheduler::reached(PartId id, Bytes offset, Bytes size) {
  const Part& part = parts_[id];
  if (part.state != PartState::kStored || part.holds > 0 || part.near || !mover_.has_far_tier() ||
      steady_room() >= part.size) {
    return;
  }
  const Duration now = job_time();
  if (far_use_.is_worth_fetching({part.size, offset, size}, now, link_.speed())) return;
  if (!mover_.map(id)) return;
  parts_.apply(id, Trigger::kMap);
  in_place_.push_back({id, now});
  ahead_.clear();
}

void Scheduler::withdraw(PartId id) {
  if (parts_[id].state != PartState::kInPlace || is_locked(id)) return;
  mover_.evict(id);
  leave_place(id);
}

void Scheduler::withdraw_all() {
  for (const Stay& stay : std::deque(in_place_)) withdraw(stay.part);
}

void Scheduler::keep_near(PartId id) {
  parts_[id].near = true;
  withdraw(id);
}

void Scheduler::leave_place(PartId id) {
  in_place_.erase(std::ranges::find(in_place_, id, &Stay::part));
  parts_.apply(id, Trigger::kUnmap);
  advised_.outdated = true;
}

Bytes Scheduler::steady_room() {
  far_use_.note_capacity(mover_.capacity(), job_time());
  return far_use_.steady_capacity() - parts_.used();
}

void Scheduler::try_parts_in_place() {
  const Duration now = job_time();
  const auto has_stayed = [&] {
    return !in_place_.empty() && now - in_place_.front().since >= FarUse::kLeastStay;
  };
  const Bytes free = steady_room();
  if (!has_stayed()) return;
  const Bytes size = parts_[in_place_.front().part].size;
  // Free memory costs no eviction, so there is no reason to hold back.
  if (free < size && !far_use_.is_trial_due(size, now, link_.speed())) return;
  for (int left = FarUse::kPartsPerTrial; left > 0 && has_stayed(); --left) {
    const PartId id = in_place_.front().part;
    if (is_locked(id)) {
      in_place_.pop_front();
      in_place_.push_back({id, now});
    }
    withdraw(id);
  }
}

}  // namespace tierline
