#include "tierline/allocator/dram.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <ranges>
#include <utility>

namespace tierline {
namespace {

Bytes size_of(Range range) { return Bytes::of(range.size()); }

template <typename Lists>
auto pop_newest(Lists& lists, typename Lists::iterator list) {
  const auto newest = list->second.back();
  list->second.pop_back();
  if (list->second.empty()) lists.erase(list);
  return newest;
}

template <typename Lists>
auto pop_oldest(Lists& lists, typename Lists::iterator list) {
  const auto oldest = list->second.front();
  list->second.pop_front();
  if (list->second.empty()) lists.erase(list);
  return oldest;
}

constexpr auto kOrderOfOldest = [](const auto& list) { return list.second.front().order; };

}  // namespace

void Dram::back(Range range, bool zeroed) {
  bool writable = true;
  for (const Range slot : frames_of(range)) {
    Frame frame = take(size_of(slot));
    // Zeroed out of sight: once it is in place, another thread may read it.
    if (zeroed && !frame.zero) {
      os::protect(frame.range, os::Access::kWrite);
      std::memset(frame.range.data(), 0, frame.range.size());
      frame.writable = true;
    }
    writable = writable && frame.writable;
    place(frame.range, slot.data());
  }
  if (!writable) os::protect(range, os::Access::kWrite);
}

Dram::Staged Dram::stage(Bytes size) {
  // Frames are zeroed by the threads that fill them, side by side. The ledger takes them to be
  // resident already, which is safe only well below the limit.
  const bool lazily = held_ + size < limit_ - (limit_ / 4);
  Staged frames;
  for (Bytes left = size; left > Bytes(); left -= geometry_.frame) {
    const Frame frame = take(std::min(left, geometry_.frame), lazily);
    if (!frame.writable) os::protect(frame.range, os::Access::kWrite);
    frames.push_back(frame.range);
  }
  return frames;
}

void Dram::install(const Staged& frames, Range range, os::Access access) {
  std::byte* to = range.data();
  for (const Range frame : frames) {
    if (access != os::Access::kWrite) os::protect(frame, access);
    place(frame, to);
    to += frame.size();
  }
}

void Dram::unstage(const Staged& frames) {
  for (const Range frame : frames)
    spare_[size_of(frame)].push_back({.range = frame, .order = order_++});
}

void Dram::unback(Range range) {
  // First, because a readable range would show zeros once its pages have moved.
  os::protect(range, os::Access::kNone);
  for (const Range frame : frames_of(range)) {
    const Range slot = vacant_slot(size_of(frame));
    os::move(frame, slot.data());
    spare_[size_of(slot)].push_back({.range = slot, .writable = false, .order = order_++});
  }
  os::clear(range);
}

void Dram::discard(Range range) {
  os::clear(range);
  forget(range);
}

void Dram::move(Range from, Range to, os::Access access) const {
  os::protect(from, os::Access::kNone);
  for (const Range frame : frames_of(from)) os::move(frame, &to[frame.data() - from.data()]);
  os::clear(from);
  os::protect(to, access);
}

void Dram::shelve(Range block) { shelf_[size_of(block)].push_back({block, order_++}); }

std::optional<Range> Dram::unshelve(Bytes size) {
  const auto list = shelf_.find(size);
  if (list == shelf_.end()) return std::nullopt;
  return pop_newest(shelf_, list).range;
}

void Dram::set_limit(Bytes limit) {
  limit_ = limit;
  trim_to(limit);
}

void Dram::release_idle() {
  const std::uint64_t first_kept = std::exchange(order_at_release_, order_);
  const auto release_from = [&](auto& lists) {
    for (auto& [size, list] : lists) {
      for (; !list.empty() && list.front().order < first_kept; list.pop_front()) {
        release(list.front().range);
      }
    }
    std::erase_if(lists, [](const auto& entry) { return entry.second.empty(); });
  };
  release_from(spare_);
  release_from(shelf_);
}

void Dram::release(Range range) {
  arena_.give(range);
  forget(range);
}

void Dram::forget_spare() { trim_to(Bytes()); }

void Dram::forget(Range range) {
  held_ -= size_of(range);
  frames_ -= size_of(range).round_up(geometry_.frame) / geometry_.frame;
}

std::vector<Range> Dram::frames_of(Range range) const {
  std::vector<Range> frames;
  for (std::size_t at = 0; at < range.size(); at += geometry_.frame.size()) {
    frames.push_back(range.subspan(at, std::min(geometry_.frame.size(), range.size() - at)));
  }
  return frames;
}

Dram::Frame Dram::take(Bytes size, bool lazily) {
  if (spare_.contains(size) || break_up_shelved(size)) return pop_newest(spare_, spare_.find(size));
  trim_to(limit_ - size);
  const Range fresh = vacant_slot(size);
  lazily ? os::prepare(fresh) : os::populate(fresh);
  held_ += size;
  zeroed_ += size;
  ++frames_;
  return {.range = fresh, .zero = true};
}

void Dram::place(Range frame, std::byte* to) {
  os::move(frame, to);
  arena_.give(frame);
}

Range Dram::vacant_slot(Bytes size) {
  if (const std::optional<Range> slot = arena_.take(size)) return *slot;
  throw Error("the job has run out of address space. Raise the limit of `ulimit -v`.");
}

std::int64_t Dram::spare_frames(Bytes frame_size) const {
  const auto loose = spare_.find(frame_size);
  std::int64_t count = loose == spare_.end() ? 0 : std::ssize(loose->second);
  for (const auto& [size, blocks] : shelf_) {
    if (!geometry_.has_frame(size, frame_size)) continue;
    count += std::ssize(blocks) * (frame_size == geometry_.frame ? size / frame_size : 1);
  }
  return count;
}

std::optional<Bytes> Dram::lacking(Bytes size) const {
  if (held_ + size <= limit_) return std::nullopt;
  const Bytes last = size % geometry_.frame;
  if (last > Bytes() && spare_frames(last) == 0) return last;
  if (spare_frames(geometry_.frame) < size / geometry_.frame) return geometry_.frame;
  return std::nullopt;
}

bool Dram::break_up_shelved(Bytes frame_size) {
  auto suited = shelf_ | std::views::filter([&](const auto& list) {
                  return geometry_.has_frame(list.first, frame_size);
                });
  if (suited.empty()) return false;
  const auto oldest = std::ranges::min_element(suited, {}, kOrderOfOldest).base();
  unstage(frames_of(pop_oldest(shelf_, oldest).range));
  return true;
}

// What has been spare for longest is of a size that the job has stopped using.
void Dram::trim_to(Bytes most) {
  while (held_ > most && !(spare_.empty() && shelf_.empty())) {
    const auto loose = std::ranges::min_element(spare_, {}, kOrderOfOldest);
    const auto block = std::ranges::min_element(shelf_, {}, kOrderOfOldest);
    if (shelf_.empty() || (!spare_.empty() && kOrderOfOldest(*loose) < kOrderOfOldest(*block))) {
      release(pop_oldest(spare_, loose).range);
      continue;
    }
    Staged frames = frames_of(pop_oldest(shelf_, block).range);
    for (; held_ > most && !frames.empty(); frames.pop_back()) release(frames.back());
    unstage(frames);
  }
}

}  // namespace tierline
