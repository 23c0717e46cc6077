#include "tierline/policy/shield.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace tierline {

void Shield::observe(const Event& event) {
  policy_->observe(event);
  if (open_.empty()) return;
  for (const Item& item : event.items) {
    if (index(item.part) >= parts_.size()) continue;
    for (const Claim claim : {Claim::kVictim, Claim::kRecencyVictim, Claim::kFetch}) {
      close(parts_[index(item.part)], claim, event.kind == Event::Kind::kBegin);
    }
  }
}

void Shield::open(auto&& parts, Claim claim, Bytes amount, const Situation& situation) {
  for (const PartId id : parts) {
    if (amount <= Bytes()) return;
    Part& part = parts_[index(id)];
    std::uint64_t& number = part.claims.at(index(claim));
    if (number != 0) continue;
    number = ++claims_;
    open_.push_back(
        {id, claim, number, situation.evicted + scaled(situation.capacity, 1)});
    amount -= part.size;
  }
}

Advice Shield::advise(const Situation& situation) {
  for (const PartView& part : situation.parts) {
    if (index(part.id) >= parts_.size()) parts_.resize(index(part.id) + 1);
    parts_[index(part.id)].size = part.size;
  }
  for (; !open_.empty() && open_.front().until <= situation.evicted; open_.pop_front()) {
    const Open& oldest = open_.front();
    Part& part = parts_[index(oldest.part)];
    if (part.claims.at(index(oldest.claim)) == oldest.number) close(part, oldest.claim, false);
  }
  balance_ = std::clamp(balance_, scaled(situation.capacity, -1),
                        scaled(situation.capacity, 1));

  Advice own = policy_->advise(situation);
  Advice plain = recency_.advise(situation);
  const Bytes evicted = std::min(situation.evicted - std::exchange(evicted_, situation.evicted),
                                 situation.capacity / 4);
  open(std::span(own.victims).first(own.unused), Claim::kVictim, evicted, situation);
  open(std::span(plain.victims).first(plain.unused), Claim::kRecencyVictim, evicted, situation);
  open(own.fetches | std::views::transform(&Advice::Fetch::part), Claim::kFetch, evicted,
       situation);
  return balance_ >= scaled(situation.capacity, -0.125) ? std::move(own)
                                                                     : std::move(plain);
}

void Shield::close(Part& part, Claim claim, bool used) {
  if (std::exchange(part.claims.at(index(claim)), 0) == 0) return;
  if (used) {
    balance_ += part.size * (claim == Claim::kVictim ? -1 : 1);
  } else if (claim == Claim::kFetch) {
    balance_ -= scaled(part.size, 2);
  }
}

}  // namespace tierline
