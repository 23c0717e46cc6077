// Sums each chunk of a shard whenever it is read. The first sums are for the load to verify, and a
// tensor that stays in the checkpoint is held to them later. Any thread may call.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "tierline/allocator/tier.h"
#include "tierline/offload/checkpoint/manifest.h"

namespace tierline {

class CheckedShard {
 public:
  CheckedShard(const ShardEntry& entry, std::string name)
      : entry_(entry), name_(std::move(name)), sums_(entry.chunks()) {}

  // `extent`, which has the shard's bytes from `offset` on, with its reads checked.
  static std::shared_ptr<Extent> checking(std::shared_ptr<CheckedShard> shard,
                                          std::shared_ptr<Extent> extent, Bytes offset);

  void check(std::int64_t chunk, Range bytes);
  bool has_read(std::int64_t chunk);
  // Throws Damaged if a read has failed.
  std::vector<ChunkSums> sums();
  // The load has succeeded. A failure is kept for `sums` until then, and thrown from now on.
  void trust();

  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  class CheckingExtent;

  void fail(const std::string& message);

  ShardEntry entry_;
  std::string name_;
  std::mutex mutex_;
  std::vector<ChunkSums> sums_;
  std::optional<std::string> failure_;
  std::atomic<bool> trusted_ = false;
};

}  // namespace tierline
