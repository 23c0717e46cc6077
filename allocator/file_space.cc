#include "tierline/allocator/file_space.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace tierline {
namespace {

constexpr Bytes kGranule = MiB(1);

auto granules_of(Bytes offset, Bytes size) {
  return std::views::iota(offset / kGranule, (offset + size).round_up(kGranule) / kGranule);
}

}  // namespace

FileSpace::FileSpace(const OpenQuota& open, Bytes end, Punch punch)
    : end_(end), punch_(std::move(punch)), quota_(open([this] { trim(); })) {}

bool FileSpace::occupy(Bytes offset, Bytes size) {
  Bytes more;
  for (const std::int64_t at : granules_of(offset, size)) {
    if (at >= std::ssize(granules_)) granules_.resize(at + 1);
    if (!granules_[at].charged) more += size_of(at);
    if (granules_[at].ranges++ == 0 && granules_[at].charged) idle_ -= size_of(at);
  }
  if (punch_) quota_->set_idle(idle_);
  if (more > Bytes() && !quota_->take(more)) {
    vacate(offset, size);
    return false;
  }
  for (const std::int64_t at : granules_of(offset, size)) granules_[at].charged = true;
  return true;
}

void FileSpace::vacate(Bytes offset, Bytes size) {
  for (const std::int64_t at : granules_of(offset, size)) {
    if (--granules_[at].ranges == 0 && granules_[at].charged) idle_ += size_of(at);
  }
  if (punch_) quota_->set_idle(idle_);
}

Bytes FileSpace::size_of(std::int64_t granule) const {
  return std::min(kGranule, end_ - (kGranule * granule));
}

void FileSpace::trim() {
  const auto is_idle = [](const Granule& each) { return each.charged && each.ranges == 0; };
  for (auto first = granules_.begin(); punch_ && idle_ > Bytes();) {
    first = std::find_if(first, granules_.end(), is_idle);
    const auto last = std::find_if_not(first, granules_.end(), is_idle);
    const Bytes offset = kGranule * (first - granules_.begin());
    const Bytes size = std::min(kGranule * (last - first), end_ - offset);
    if (punch_(offset, size)) {
      std::fill(first, last, Granule());
      idle_ -= size;
      quota_->give(size);
    } else {
      punch_ = nullptr;
    }
  }
  quota_->set_idle({});
}

}  // namespace tierline
