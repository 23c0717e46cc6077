#include "tierline/policy/planner.h"

#include <utility>

#include "tierline/policy/plan.h"

namespace tierline {
namespace {

// Further ahead, growth is sampled ever more thinly, so that a long step costs little more.
constexpr Position kEntriesInFull = 4096;

}  // namespace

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
  for (Position at = *cursor + 1; at < entries.end(); at += 1 + ((at - *cursor) / kEntriesInFull)) {
    outlook.grow(entries[at].time - start, entries[at].live - entries[*cursor].live);
    if (entries[at].time > end) break;
  }
  return plan(std::move(outlook), situation);
}

}  // namespace tierline
