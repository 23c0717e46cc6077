#include "tierline/offload/simulator/oracle.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tierline/policy/plan.h"

namespace tierline {

void Oracle::observe(const Event& /*event*/) {
  const Script::Line& line = script_.lines()[played_++];
  for (const auto [item, next] : std::views::zip(line.event.items, line.next)) {
    next_[index(item.part)] = next;
  }
}

Advice Oracle::advise(const Situation& situation) {
  const std::vector<Script::Line>& lines = script_.lines();
  std::size_t first = std::min(played_, lines.size() - 1);
  while (first + 1 < lines.size() && lines[first].event.items.empty()) ++first;
  // Lines that have the same time keep their order.
  const auto wait = [&](std::size_t at) {
    return lines[at].event.time - lines[first].event.time + Duration(at - first);
  };

  const Forecast& forecast = job_.scheduler().profiler().forecast();
  Outlook outlook;
  for (const PartView& part : situation.parts) {
    if (const std::uint32_t next = next_[index(job_.played_id(part.id))]; next != Script::kNever) {
      outlook.parts.push_back({.part = &part,
                               .wait = wait(next),
                               .read = lines[next].event.kind == Event::Kind::kBegin,
                               .constant = forecast.is_constant(part.id)});
    } else if (part.resident) {
      outlook.parts.push_back({.part = &part, .wait = Duration::max()});
    }
  }
  const Duration end = horizon(situation);
  for (std::size_t at = first; at < lines.size(); ++at) {
    outlook.grow(wait(at), lines[at].live - lines[played_ - 1].live);
    if (wait(at) > end) break;
  }
  return plan(std::move(outlook), situation);
}

}  // namespace tierline
