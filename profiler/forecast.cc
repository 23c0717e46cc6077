#include "tierline/profiler/forecast.h"

#include <algorithm>
#include <cstdlib>

namespace tierline {
namespace {

// Bounds on the work for one call that was not foreseen.
constexpr std::int64_t kLongestLeadUp = 16384;
constexpr int kOperandsSearched = 3;
constexpr int kUsesSearched = 96;
constexpr int kCandidatesPerOperand = 8;
// Calls that the job may leave out, or add, without the cursor losing its place.
constexpr Position kMostSkipped = 4;
constexpr std::int64_t kMostMisses = 32;
// How many calls count as nearby, and as the latest.
constexpr Position kNear = 24;

}  // namespace

void Forecast::follow(const Event& event) {
  if (!history_.entries().holds(cursor_) || !history_.calls().holds(call_)) {
    call_ = cursor_ = kNowhere;
  }
  switch (event.kind) {
    case Event::Kind::kBegin:
      return follow_call(event);
    case Event::Kind::kAllocate:
      return follow_allocation(event);
    case Event::Kind::kFree:
      return follow_free(event);
    case Event::Kind::kEnd:
      return;
  }
}

std::optional<Position> Forecast::cursor() const {
  if (!history_.entries().holds(cursor_) || cursor_ + 1 >= history_.entries().end()) return {};
  return cursor_;
}

Position Forecast::next_entry(PartId part) const {
  if (!cursor()) return kNowhere;
  Position& twin = twins_[index(part)];
  if (const Position next = first_after_cursor(twin); next != kNowhere) return next;
  const Position own = history_.latest(part);
  twin = history_.birth(part) > cursor_ ? counterpart(own) : own;
  return first_after_cursor(twin);
}

std::optional<Forecast::Use> Forecast::next_use(PartId part) const {
  const Position next = next_entry(part);
  if (next == kNowhere) return std::nullopt;
  const History::Entry& entry = history_.entries()[next];
  const Ring<History::Call>& calls = history_.calls();
  return Use{.time = entry.time,
             .work = std::max(calls[entry.call].work - calls[call_ + 1].work, Bytes()),
             .is_free = entry.kind == History::Kind::kFree,
             .is_write = entry.written};
}

std::optional<Duration> Forecast::until_write(PartId part) const {
  const Ring<History::Entry>& entries = history_.entries();
  for (Position at = next_entry(part); at != kNowhere; at = history_.after(at)) {
    if (entries[at].written) return entries[at].time - entries[cursor_].time;
  }
  return std::nullopt;
}

bool Forecast::ends_within(PartId part, Bytes work) const {
  const Ring<History::Entry>& entries = history_.entries();
  const auto work_at = [&](Position at) { return history_.calls()[entries[at].call].work; };
  const Position next = next_entry(part);
  for (Position at = next; at != kNowhere && work_at(at) - work_at(next) <= work;
       at = history_.after(at)) {
    if (entries[at].written || entries[at].kind == History::Kind::kFree) return true;
  }
  return false;
}

Lifetime Forecast::expected_lifetime(PartId part) const {
  const Position twin = twins_[index(part)];
  return history_.entries().holds(twin) ? history_.entries()[twin].lifetime : Lifetime::kUnknown;
}

// For parts from before the cursor found its place, which the lead-up to that place has matched.
Position Forecast::counterpart(Position entry) const {
  const Ring<History::Entry>& entries = history_.entries();
  const Ring<History::Call>& calls = history_.calls();
  const Position call = entries[entry].call;
  const Position earlier = call - (now() - call_);
  if (now() - call >= run_ || !calls.holds(earlier)) return kNowhere;
  const Position found = calls[earlier].first_entry + (entry - calls[call].first_entry);
  const bool alike = entries.holds(found) && entries[found].call == earlier &&
                     entries[found].kind == entries[entry].kind &&
                     entries[found].group == entries[entry].group;
  return alike ? found : kNowhere;
}

Position Forecast::first_after_cursor(Position& chain) const {
  // A part that was not yet alive at the cursor says nothing about one that is alive now.
  if (!history_.entries().holds(chain) || history_.entries()[chain].birth > cursor_)
    return kNowhere;
  while (history_.before(chain) > cursor_) chain = history_.before(chain);
  while (chain <= cursor_ && history_.after(chain) != kNowhere) chain = history_.after(chain);
  return chain > cursor_ ? chain : kNowhere;
}

template <typename Visit>
Position Forecast::pair_up(const Event& event, Position first, History::Kind kind,
                           Visit visit) const {
  const Ring<History::Entry>& entries = history_.entries();
  const auto same_event = [&](Position at) {
    return entries.holds(at) && entries[at].kind == kind &&
           entries[at].call == entries[first].call &&
           (kind == History::Kind::kUse || !entries[at].starts_group);
  };
  const bool one_group = kind != History::Kind::kUse;
  Position at = first;
  const Item* previous = nullptr;
  for (const Item& item : event.items) {
    if (previous != nullptr && previous->operand == item.operand) {
      // An operand that has grown pairs its further parts with the last one that it had.
      if (same_event(at + 1) && !entries[at + 1].starts_group) ++at;
    } else if (!one_group) {
      while (entries[at].group < item.operand && same_event(at + 1)) ++at;
    }
    if (one_group || entries[at].group == item.operand) visit(item, at);
    previous = &item;
  }
  while (same_event(at + 1)) ++at;
  return at;
}

void Forecast::follow_call(const Event& event) {
  const Position expected = call_ == kNowhere ? kNowhere : call_ + 1;
  const bool same = same_operator(expected);
  const bool exact = same && same_operands(event, expected);
  Match match{.call = same ? expected : kNowhere, .length = run_};
  const Bytes work = history_.work() - history_.calls()[now()].work;
  if (call_ != kNowhere) surprises_ -= scaled(surprises_, ratio(work, view() + kPage) * 2);
  if (!exact) {
    surprises_ += work;
    match = reconsider(event, match);
    surprised_ = history_.work();
  }
  for (Position skip = 1; match.call == kNowhere && call_ != kNowhere && skip <= kMostSkipped;
       ++skip) {
    if (same_operator(expected + skip)) match = {.call = expected + skip, .length = 0};
  }

  if (match.call == kNowhere) {
    run_ = exact_run_ = 0;
    if (++misses_ > kMostMisses) call_ = cursor_ = kNowhere;
    return;
  }
  foreseen_ += match.call == expected ? 1 : 0;
  call_ = match.call;
  run_ = match.length + 1;
  misses_ = 0;
  cursor_ = pair_up(event, history_.calls()[call_].first_entry, History::Kind::kUse,
                    [this](const Item& item, Position entry) {
                      twins_[index(item.part)] = plays_role(item.part, entry) ? entry : kNowhere;
                    });
  if (!exact) exact_run_ = 0;
  if (exact || same_operands(event, call_)) count_repeat();
}

// For a call that is not quite the expected one. `match` is that one, if its operator is the same.
Forecast::Match Forecast::reconsider(const Event& event, Match match) const {
  const Match found = search(event);
  if (call_ == kNowhere) return found;
  const Position expected = call_ + 1;
  const Position view = now() - expected;
  const Position near = view > kNear * 2 ? search_near(event, expected) : kNowhere;
  if (near != kNowhere && near != expected) match = {.call = near, .length = 0};
  if (found.call == kNowhere) return match;

  // Halved, because steps may differ in length.
  const Position least_view = longest_gap() / 2;
  const bool sees_step = view >= least_view;
  if (sees_step != (now() - found.call >= least_view)) return sees_step ? match : found;
  if (match.call == kNowhere) return found;
  // Going round one short stretch many times, as through layers, proves no more than once.
  return found.length >= std::min({run_, view, kLongestLeadUp}) ? found : match;
}

// The most calls that have lain between two uses of a part, among the latest uses.
Position Forecast::longest_gap() const {
  const Ring<History::Entry>& entries = history_.entries();
  Position longest = 0;
  for (Position at = entries.end() - 1; entries.holds(at) && entries[at].call > now() - kNear;
       --at) {
    const Position before = history_.before(at);
    if (before == kNowhere || entries[at].kind != History::Kind::kUse ||
        entries[before].kind != History::Kind::kUse) {
      continue;
    }
    longest = std::max(longest, entries[at].call - entries[before].call);
  }
  return longest;
}

void Forecast::count_repeat() {
  if (++exact_run_ < now() - call_) return;
  exact_run_ = 0;
  ++repeats_;
}

void Forecast::follow_allocation(const Event& event) {
  for (const Item& item : event.items) {
    if (index(item.part) >= twins_.size()) twins_.resize(index(item.part) + 1);
    twins_[index(item.part)] = kNowhere;
  }
  if (cursor_ == kNowhere || misses_ > 0) return;
  const Ring<History::Entry>& entries = history_.entries();
  const Position own = entries.end() - static_cast<Position>(event.items.size());
  for (Position at = cursor_ + 1; at < own && entries[at].call == call_; ++at) {
    const History::Entry& entry = entries[at];
    if (entry.kind != History::Kind::kAllocate || entry.group != index(event.origin)) continue;
    cursor_ = pair_up(event, at, History::Kind::kAllocate,
                      [this](const Item& item, Position twin) { twins_[index(item.part)] = twin; });
    return;
  }
}

void Forecast::follow_free(const Event& event) {
  if (!cursor() || misses_ > 0) return;
  const History::Entry& next = history_.entries()[cursor_ + 1];
  if (next.kind != History::Kind::kFree || next.call != call_) return;
  cursor_ = pair_up(event, cursor_ + 1, History::Kind::kFree, [](const Item&, Position) {});
}

bool Forecast::same_operator(Position call) const {
  const Ring<History::Call>& calls = history_.calls();
  return call < now() && calls.holds(call) && history_.entries().holds(calls[call].first_entry) &&
         calls[call].signature == calls[now()].signature;
}

// A part that existed at the time, and yet was not the one used, has some other role: this is how
// the weights of one layer differ from those of the layer before.
bool Forecast::plays_role(PartId part, Position entry) const {
  return history_.birth(part) > entry || history_.birth(part) == history_.entries()[entry].birth;
}

bool Forecast::same_operands(const Event& event, Position call) const {
  bool same = true;
  pair_up(event, history_.calls()[call].first_entry, History::Kind::kUse,
          [&](const Item& item, Position entry) { same = same && plays_role(item.part, entry); });
  return same;
}

// Neighbours in a mapped file share a part, so only all of its parts identify an operand.
bool Forecast::same_parts(Position use, Position other) const {
  const Ring<History::Entry>& entries = history_.entries();
  const auto ended = [&](Position at) { return !entries.holds(at) || entries[at].starts_group; };
  if (entries[other].kind != History::Kind::kUse || !entries[other].starts_group) return false;
  while (entries[use++].birth == entries[other++].birth) {
    if (ended(use) || ended(other)) return ended(use) && ended(other);
  }
  return false;
}

template <typename Visit>
void Forecast::for_operands(const Event& event, Visit visit) const {
  const Ring<History::Entry>& entries = history_.entries();
  int operands = 0;
  for (Position use = entries.end() - static_cast<Position>(event.items.size());
       use < entries.end() && operands < kOperandsSearched; ++use) {
    if (!entries.holds(use) || !entries[use].starts_group) continue;
    ++operands;
    visit(use);
  }
}

// The operand that is used least says most about the place.
Position Forecast::search_near(const Event& event, Position expected) const {
  const Ring<History::Entry>& entries = history_.entries();
  Position best = kNowhere;
  int fewest = kUsesSearched;
  for_operands(event, [&](Position use) {
    Position nearest = kNowhere;
    int uses = 0;
    for (Position at = history_.before(use);
         at != kNowhere && uses < fewest && entries[at].call >= expected - kNear;
         at = history_.before(at), ++uses) {
      const Position call = entries[at].call;
      const Position reach = nearest == kNowhere ? kNear + 1 : std::abs(nearest - expected);
      if (std::abs(call - expected) < reach && same_operator(call) && same_parts(use, at)) {
        nearest = call;
      }
    }
    if (nearest == kNowhere || uses == fewest) return;
    best = nearest;
    fewest = uses;
  });
  return best;
}

Forecast::Match Forecast::search(const Event& event) const {
  const Ring<History::Entry>& entries = history_.entries();
  Match best;
  for_operands(event, [&](Position use) {
    int candidates = 0;
    Position at = history_.before(use);
    for (int n = 0; at != kNowhere && n < kUsesSearched && candidates < kCandidatesPerOperand;
         at = history_.before(at), ++n) {
      const History::Entry& entry = entries[at];
      if (entry.kind != History::Kind::kUse || !same_operator(entry.call)) continue;
      // An operand changes its number when one before it becomes too small to be seen.
      if (entry.group != entries[use].group && !same_parts(use, at)) continue;
      ++candidates;
      const std::int64_t length = common_lead_up(entry.call);
      if (length > best.length) best = {.call = entry.call, .length = length};
    }
  });
  return best;
}

std::int64_t Forecast::common_lead_up(Position call) const {
  const Ring<History::Call>& calls = history_.calls();
  std::int64_t length = 0;
  while (length < kLongestLeadUp && calls.holds(call - length - 1) &&
         calls[call - length - 1].signature == calls[now() - length - 1].signature) {
    ++length;
  }
  return length;
}

}  // namespace tierline
