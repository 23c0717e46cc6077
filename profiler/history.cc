#include "tierline/profiler/history.h"

#include <algorithm>
#include <utility>

namespace tierline {
namespace {

constexpr std::size_t kFewestEntries = std::size_t{1} << 16;
constexpr std::size_t kEntriesPerCall = 4;
constexpr Bytes kLivePerEntry = KiB(2);

}  // namespace

History::History(std::size_t most_entries)
    : entries_(kFewestEntries, most_entries),
      calls_(kFewestEntries / kEntriesPerCall, most_entries / kEntriesPerCall) {}

void History::record(const Event& event) {
  if (std::cmp_greater_equal(live_ / kLivePerEntry, entries_.capacity() * 2)) {
    entries_.widen();
    calls_.widen();
  }
  if (event.kind == Event::Kind::kBegin) calls_.push({signature(event), entries_.end(), work_});
  const Item* previous = nullptr;
  for (const Item& item : event.items) {
    const Position at = entries_.end();
    if (index(item.part) >= parts_.size()) parts_.resize(index(item.part) + 1);
    Part& part = parts_[index(item.part)];

    Entry entry{.call = calls_.end() - 1, .group = item.operand, .kind = Kind::kUse};
    if (event.kind == Event::Kind::kAllocate) {
      part = {.size = item.size, .birth = at};
      live_ += part.size;
      entry.kind = Kind::kAllocate;
      entry.group = static_cast<std::uint16_t>(event.origin);
    } else if (event.kind == Event::Kind::kFree) {
      live_ -= part.size;
      entry.kind = Kind::kFree;
    }
    if (entry.kind != Kind::kFree) work_ += part.size;
    if (entries_.holds(part.latest)) {
      entry.before = entries_[part.latest].after = static_cast<std::uint32_t>(at - part.latest);
    }
    entry.time = time_ = std::max(event.time, time_ + Duration(1));
    entry.live = live_;
    entry.birth = part.birth;
    entry.starts_group = previous == nullptr || previous->operand != item.operand;
    entry.written = item.written;
    part.latest = entries_.push(entry);
    if (item.written || entry.kind == Kind::kAllocate) part.changed = at;
    previous = &item;
  }
}

void History::set_lifetime(PartId part, Lifetime lifetime) {
  if (entries_.holds(birth(part))) entries_[birth(part)].lifetime = lifetime;
}

}  // namespace tierline
