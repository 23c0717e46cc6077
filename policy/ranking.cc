#include "tierline/policy/ranking.h"

#include <algorithm>
#include <ranges>

namespace tierline {

std::vector<Ranked> rank_victims(std::vector<Ranked>& parts, Advice& advice) {
  std::ranges::sort(parts, {}, &Ranked::wait);
  std::vector<Ranked> unused;
  std::vector<const PartView*> in_use;
  for (const Ranked& ranked : std::views::reverse(parts)) {
    const PartView& part = *ranked.part;
    if (!part.resident || part.fixed) continue;
    if (part.in_use) {
      in_use.push_back(&part);
    } else {
      unused.push_back(ranked);
      advice.victims.push_back(part.id);
    }
  }
  advice.unused = unused.size();
  // An operator that streams through its operands is done with those that it touched first.
  std::ranges::sort(in_use, std::ranges::greater(), &PartView::idle);
  for (const PartView* part : in_use) advice.victims.push_back(part->id);
  return unused;
}

}  // namespace tierline
