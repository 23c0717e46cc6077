#include "pool.h"

#include <algorithm>
#include <iterator>

#include "memory.h"

namespace sim {

Pool::Pool(bool small, bool expandable, std::size_t granule)
    : small_(small),
      expandable_(expandable),
      granule_(granule),
      page_(small ? granule : 10 * granule),
      blocks_{{0, {kAreaSize, Use::kUnreserved, 0}}} {}

std::optional<Span> Pool::take(std::size_t size) {
  const auto fit = free_.lower_bound({size, 0});
  if (fit == free_.end()) return std::nullopt;
  const auto [found, begin] = *fit;
  const bool splits = small_ || expandable_ || found - size > granule_ / 2;
  const Span span{begin, begin + (splits ? size : found)};
  label(span, Use::kTaken, blocks_.at(begin).segment_end);
  return span;
}

void Pool::give_back(Span block) { label(block, Use::kFree, blocks_.at(block.begin).segment_end); }

std::size_t Pool::segment_for(std::size_t size) const {
  return size < page_ / 2 || small_ ? page_ : round_up(size, granule_);
}

std::optional<Pool::Growth> Pool::plan_growth(std::size_t size) const {
  if (!expandable_) size = segment_for(size);
  std::size_t start = 0;
  std::size_t unreserved = 0;
  for (const auto& [begin, block] : blocks_) {
    if (block.use == Use::kTaken || (block.use == Use::kFree && !expandable_)) {
      start = block.end;
      unreserved = 0;
      continue;
    }
    const std::size_t wanted = expandable_ ? round_up(start + size, page_) : start + size;
    const std::size_t end = std::min(block.end, wanted);
    if (block.use == Use::kUnreserved) unreserved += end - begin;
    if (end >= start + size) return Growth{{start, end}, unreserved};
  }
  return std::nullopt;
}

void Pool::grow(const Growth& growth) {
  label(growth.span, Use::kFree, expandable_ ? 0 : growth.span.end);
}

std::vector<Span> Pool::shrink() {
  std::vector<Span> spans;
  for (const auto& [size, begin] : free_) {
    const std::size_t end = begin + size;
    if (expandable_) {
      const Span pages{round_up(begin, page_), end / page_ * page_};
      if (pages.begin < pages.end) spans.push_back(pages);
      continue;
    }
    const auto block = blocks_.find(begin);
    const bool first = begin == 0 || std::prev(block)->second.segment_end != end;
    if (first && block->second.segment_end == end) spans.push_back({begin, end});
  }
  for (const Span span : spans) label(span, Use::kUnreserved, 0);
  return spans;
}

Pool::Blocks::iterator Pool::cut(std::size_t at) {
  if (at == kAreaSize) return blocks_.end();
  const auto holder = std::prev(blocks_.upper_bound(at));
  auto& [begin, block] = *holder;
  if (begin == at) return holder;
  if (free_.erase({block.end - begin, begin}) != 0) {
    free_.insert({{at - begin, begin}, {block.end - at, at}});
  }
  const auto rest = blocks_.emplace_hint(holder, at, block);
  block.end = at;
  return rest;
}

void Pool::label(Span span, Use use, std::size_t segment_end) {
  auto last = cut(span.end);
  auto first = cut(span.begin);
  const auto merges = [&](const Block& other) {
    return use != Use::kTaken && other.use == use && other.segment_end == segment_end;
  };
  if (first != blocks_.begin() && merges(std::prev(first)->second)) span.begin = (--first)->first;
  if (last != blocks_.end() && merges(last->second)) span.end = (last++)->second.end;
  for (; first != last; first = blocks_.erase(first)) {
    free_.erase({first->second.end - first->first, first->first});
  }
  blocks_[span.begin] = {span.end, use, segment_end};
  if (use == Use::kFree) free_.emplace(span.size(), span.begin);
}

}  // namespace sim
