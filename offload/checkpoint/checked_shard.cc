#include "tierline/offload/checkpoint/checked_shard.h"

#include <array>
#include <format>
#include <utility>

#include "tierline/offload/checkpoint/crew.h"
#include "tierline/offload/checkpoint/snapshot.h"

namespace tierline {

class CheckedShard::CheckingExtent final : public Extent {
 public:
  CheckingExtent(std::shared_ptr<CheckedShard> shard, std::shared_ptr<Extent> extent, Bytes offset)
      : shard_(std::move(shard)), extent_(std::move(extent)), offset_(offset) {}

  void read(Bytes offset, std::span<const Range> into) const override {
    try {
      extent_->read(offset, into);
      for (const Range range : into) {
        check(offset_ + offset, range);
        offset += Bytes::of(range.size());
      }
    } catch (const Damaged&) {
      throw;
    } catch (const Error& error) {
      shard_->fail(std::format("cannot read {}: {}", shard_->name_, error.what()));
    }
  }

  void write(Range from) const override { extent_->write(from); }

  [[nodiscard]] bool share(Bytes offset, Bytes size, const os::UncachedFile& file,
                           Bytes at) const override {
    return extent_->share(offset, size, file, at);
  }

 private:
  // `range` has the shard's bytes from `begin` on. A chunk that it has only some of is read again.
  void check(Bytes begin, Range range) const {
    const ShardEntry& entry = shard_->entry_;
    const Bytes end = std::min(begin + Bytes::of(range.size()), entry.size());
    for (std::int64_t chunk = begin / kChunk; begin < end && kChunk * chunk < end; ++chunk) {
      const Bytes start = kChunk * chunk;
      const Bytes size = entry.chunk_size(chunk);
      if (start >= begin && start + size <= end) {
        shard_->check(chunk, range.subspan((start - begin).size(), size.size()));
        continue;
      }
      const Scratch whole(size);
      extent_->read(start - offset_, std::array{whole.range()});
      shard_->check(chunk, whole.range().first(size.size()));
    }
  }

  std::shared_ptr<CheckedShard> shard_;
  std::shared_ptr<Extent> extent_;
  Bytes offset_;
};

std::shared_ptr<Extent> CheckedShard::checking(std::shared_ptr<CheckedShard> shard,
                                               std::shared_ptr<Extent> extent, Bytes offset) {
  return std::make_shared<CheckingExtent>(std::move(shard), std::move(extent), offset);
}

void CheckedShard::check(std::int64_t chunk, Range bytes) {
  const ChunkSums found = entry_.sum(bytes);
  // Once trusted, the sums stay as they are. A forked child may find the mutex held.
  std::unique_lock lock(mutex_, std::defer_lock);
  if (!trusted_) lock.lock();
  if (sums_[chunk].empty()) sums_[chunk] = found;
  if (sums_[chunk] == found) return;
  lock = {};
  fail(name_ +
       " has changed since it was loaded, and the job still reads from it. A checkpoint may be "
       "removed or saved over, but its files must not be written to.");
}

bool CheckedShard::has_read(std::int64_t chunk) {
  const std::scoped_lock lock(mutex_);
  return !sums_[chunk].empty();
}

std::vector<ChunkSums> CheckedShard::sums() {
  const std::scoped_lock lock(mutex_);
  if (failure_) throw Damaged(*failure_);
  return sums_;
}

void CheckedShard::trust() {
  const std::scoped_lock lock(mutex_);
  if (failure_) throw Damaged(*failure_);
  trusted_ = true;
}

void CheckedShard::fail(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (trusted_) throw Damaged(message);
  failure_ = message;
}

}  // namespace tierline
