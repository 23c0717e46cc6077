#include "tierline/policy/planner.h"

#include <utility>

#include "tierline/policy/plan.h"

namespace tierline {

Advice Planner::advise(const Situation& situation) {
  const std::optional<Position> cursor = forecast_.cursor();
  if (!cursor) return recency_.advise(situation);
  const Ring<History::Entry>& entries = forecast_.history().entries();
  const Duration start = entries[*cursor + 1].time;

  Outlook outlook;
  outlook.parts.reserve(situation.parts.size());
  for (const PartView& part : situation.parts) {
    if (const auto use = forecast_.next_use(part.id)) {
      outlook.parts.push_back({.part = &part,
                               .wait = use->time - start,
                               .read = !use->is_free,
                               .written = use->is_write,
                               .constant = forecast_.is_constant(part.id)});
    } else if (part.resident) {
      outlook.parts.push_back({.part = &part, .wait = part.idle});
    }
  }
  const Duration end = start + horizon(situation);
  for (Position at = *cursor + 1; at < entries.end() && entries[at - 1].time <= end; ++at) {
    outlook.grow(entries[at].time - start, entries[at].live - entries[*cursor].live);
  }
  return plan(std::move(outlook), situation);
}

}  // namespace tierline
