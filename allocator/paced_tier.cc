#include "tierline/allocator/paced_tier.h"

#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "tierline/allocator/pace.h"

namespace tierline {

struct PacedTier::Link {
  explicit Link(Bytes per_second) : pace(per_second) {}

  // The bytes move at once, so that the drive's own delays hide in the wait.
  void carry(Bytes size, const auto& transfer) {
    const Duration end = enter(size);
    try {
      transfer();
    } catch (...) {
      leave(end);
      throw;
    }
    leave(end);
  }

  Duration enter(Bytes size) {
    const std::scoped_lock lock(mutex);
    return pace.enter(now(), size);
  }

  void leave(Duration end) {
    std::this_thread::sleep_for(end - now());
    const std::scoped_lock lock(mutex);
    pace.leave(now());
  }

  static Duration now() { return std::chrono::steady_clock::now().time_since_epoch(); }

  std::mutex mutex;
  Pace pace;
};

class PacedTier::PacedExtent final : public Extent {
 public:
  PacedExtent(std::shared_ptr<Extent> extent, std::shared_ptr<Link> link)
      : extent_(std::move(extent)), link_(std::move(link)) {}

  void read(Bytes offset, std::span<const Range> into) const override {
    link_->carry(size_of(into), [&] { extent_->read(offset, into); });
  }

  void write(Range from) const override {
    link_->carry(Bytes::of(from.size()), [&] { extent_->write(from); });
  }

  [[nodiscard]] bool share(Bytes offset, Bytes size, const os::UncachedFile& file,
                           Bytes at) const override {
    return extent_->share(offset, size, file, at);
  }

 private:
  std::shared_ptr<Extent> extent_;
  std::shared_ptr<Link> link_;
};

PacedTier::PacedTier(std::unique_ptr<Tier> tier, Bytes per_second)
    : Tier(tier->name()),
      tier_(std::move(tier)),
      per_second_(per_second),
      link_(std::make_shared<Link>(per_second)) {}

std::shared_ptr<Extent> PacedTier::reserve(Bytes size) {
  std::shared_ptr<Extent> extent = tier_->reserve(size);
  return extent ? std::make_shared<PacedExtent>(std::move(extent), link_) : nullptr;
}

void PacedTier::detach_from_parent() {
  tier_->detach_from_parent();
  // In place, for the inherited extents: a thread that does not exist here may have held the mutex.
  std::construct_at(link_.get(), per_second_);
}

}  // namespace tierline
