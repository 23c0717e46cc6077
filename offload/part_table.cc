#include "tierline/offload/part_table.h"

#include <algorithm>
#include <cassert>
#include <format>

namespace tierline {

void PartTable::add(PartId id, const Part& part) {
  if (index(id) >= parts_.size()) parts_.resize(index(id) + 1);
  (*this)[id] = part;
  count(part, 1);
  changed(id);
}

void PartTable::remove(PartId id) {
  count((*this)[id], -1);
  (*this)[id] = {};
  changed(id);
}

void PartTable::apply(PartId id, Trigger trigger) {
  Part& part = (*this)[id];
  const std::optional<PartState> next = after(part.state, trigger);
  if (!next) {
    throw Error(std::format("internal error: trigger {} in state {}. Please report this.",
                            index(trigger), index(part.state)));
  }
  count(part, -1);
  part.state = *next;
  count(part, 1);
  if (trigger == Trigger::kRead) figures(index(part.tier) + 1).read += part.size;
  if (trigger == Trigger::kWritten) figures(index(part.tier) + 1).written += part.size;
  changed(id);
}

void PartTable::set_lifetime(PartId id, Lifetime lifetime) {
  Part& part = (*this)[id];
  if (part.lifetime == lifetime) return;
  count(part, -1);
  part.lifetime = lifetime;
  count(part, 1);
}

void PartTable::set_locks(PartId id, std::uint32_t locks) {
  Part& part = (*this)[id];
  count(part, -1);
  part.locks = locks;
  count(part, 1);
}

void PartTable::count(const Part& part, std::int64_t sign) {
  const Bytes change = part.size * sign;
  live_ += change;
  if (part.locks > 0) locked_ += change;
  if (part.state == PartState::kEmpty || part.state == PartState::kDropped) return;
  const std::size_t level = takes_memory(part.state) ? 0 : index(part.tier) + 1;
  TierFigures& tier = figures(level);
  tier.held += change;
  tier.peak = std::max(tier.peak, tier.held);
  if (part.state == PartState::kInPlace) tier.in_place += change;
  tier.peak_in_place = std::max(tier.peak_in_place, tier.in_place);
  holdings_[level][index(part.lifetime)] += change;
}

TierFigures& PartTable::figures(std::size_t level) {
  if (level >= tiers_.size()) {
    tiers_.resize(level + 1);
    holdings_.resize(level + 1);
  }
  return tiers_[level];
}

void PartTable::changed(PartId id) {
  check();
  if (watcher_) watcher_(id, (*this)[id]);
}

void PartTable::check() const {
#ifndef NDEBUG
  Bytes resident;
  for (const Part& part : parts_) {
    if (takes_memory(part.state)) resident += part.size;
  }
  assert(resident == used());
#endif
}

}  // namespace tierline
