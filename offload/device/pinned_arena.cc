#include "tierline/offload/device/pinned_arena.h"

#include <algorithm>

#include "tierline/allocator/geometry.h"

namespace tierline {
namespace {

constexpr Duration kPauseAfterRefusal = std::chrono::milliseconds(100);
constexpr Duration kSpareAfter = std::chrono::seconds(2);

}  // namespace

PinnedArena::PinnedArena(Host& host, const TierlineLink& link, int node)
    : host_(host),
      link_(link),
      node_(node),
      chunk_(std::clamp(power_of_two_below(host.budget() / 128), kHugePage, MiB(256))),
      whole_(os::reserve(GiB(4096))) {}

PinnedArena::~PinnedArena() {
  if (chunks_ > 1) host_.count_recallable(chunk_ - size());
  while (chunks_ > 0) link_.unregister_host(link_.context, chunk(--chunks_).data());
  os::unmap(whole_);
}

std::optional<Range> PinnedArena::take(Bytes size) {
  std::optional<Bytes> at = free_.take(size);
  if (!at && grow()) at = free_.take(size);
  if (!at) return std::nullopt;
  used_ += size;
  if (used_ + (chunk_ * 2) > this->size()) needed_at_ = std::chrono::steady_clock::now();
  return whole_.subspan(at->size(), size.size());
}

void PinnedArena::give(Range range) {
  used_ -= Bytes::of(range.size());
  free_.give(Bytes(range.data() - whole_.data()), Bytes::of(range.size()));
}

bool PinnedArena::grow() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_request_ || offset(chunks_ + 1).size() > whole_.size()) return false;
  const Range fresh = chunk(chunks_);
  full_ = !host_.lend(size(), chunk_, [&] {
    os::populate(fresh, node_);
    os::set_inherited(fresh, false);
  });
  if (full_) {
    next_request_ = now + kPauseAfterRefusal;
    return false;
  }
  // The first is never given back.
  if (chunks_ > 0) host_.count_recallable(chunk_);
  link_.register_host(link_.context, fresh.data(), fresh.size());
  free_.give(offset(chunks_++), chunk_);
  return true;
}

std::optional<Range> PinnedArena::recalled() {
  const bool spare = used_ + (chunk_ * 2) <= size() &&
                     std::chrono::steady_clock::now() - needed_at_ >= kSpareAfter;
  if (chunks_ <= 1 || !host_.recalls(size(), spare)) return std::nullopt;
  return chunk(chunks_ - 1);
}

void PinnedArena::shrink() {
  const Range last = chunk(--chunks_);
  free_.withdraw(offset(chunks_));
  link_.unregister_host(link_.context, last.data());
  os::clear(last);
  host_.count_recallable(Bytes() - chunk_);
  full_ = true;
}

}  // namespace tierline
