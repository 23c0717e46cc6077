#include "tierline/policy/recency.h"

#include <algorithm>

#include "tierline/policy/ranking.h"

namespace tierline {

Advice Recency::advise(const Situation& situation) {
  std::vector<Ranked> parts;
  for (const PartView& part : situation.parts) {
    if (part.resident) parts.push_back({.part = &part, .wait = part.idle});
  }
  Advice advice;
  const std::vector<Ranked> victims = rank_victims(parts, advice);

  // A job that has barely outgrown its budget gets barely any writes ahead.
  const Bytes reserve = std::min(situation.capacity / 4, situation.evicted);
  Bytes room = situation.capacity - situation.used;
  for (const Ranked& victim : victims) {
    if (room >= situation.capacity / 2) break;
    if (room < reserve) ++advice.planned;
    ++advice.idle;
    room += victim.part->size;
  }
  return advice;
}

}  // namespace tierline
