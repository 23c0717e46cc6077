// The shards that this process has lately written or loaded, so that a save can link to those that
// have not changed. Any thread may call.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "tierline/allocator/os/entries.h"
#include "tierline/offload/checkpoint/manifest.h"
#include "tierline/offload/checkpoint/snapshot.h"

namespace tierline {

struct KnownShard {
  std::filesystem::path path;
  os::FileStamp stamp;
  std::optional<Snapshot::Identity> identity;
  std::vector<ChunkSums> sums;
};

class KnownShards {
 public:
  // The latest that has this header, and so the same names, types and shapes.
  std::optional<KnownShard> find(Checksum header) {
    const std::scoped_lock lock(mutex_);
    const auto found = shards_.find(header);
    return found != shards_.end() ? std::optional(found->second.shard) : std::nullopt;
  }

  // `shards` are in the manifest's order. One without sums was not written.
  void remember(const std::filesystem::path& folder, const Manifest& manifest,
                std::vector<KnownShard> shards) {
    const std::scoped_lock lock(mutex_);
    ++checkpoints_;
    for (std::size_t at = 0; at < shards.size(); ++at) {
      if (shards[at].sums.empty()) continue;
      shards[at].path = folder / manifest.shards[at].file;
      shards_[manifest.shards[at].header_checksum] = {std::move(shards[at]), checkpoints_};
    }
    std::erase_if(shards_, [this](const auto& each) {
      return checkpoints_ - each.second.checkpoint >= kCheckpointsRemembered;
    });
  }

  // Damage has been found, which a link would pass on.
  void forget() {
    const std::scoped_lock lock(mutex_);
    shards_.clear();
  }

 private:
  static constexpr std::int64_t kCheckpointsRemembered = 8;
  struct Entry {
    KnownShard shard;
    std::int64_t checkpoint = 0;
  };

  std::mutex mutex_;
  std::map<Checksum, Entry> shards_;
  std::int64_t checkpoints_ = 0;
};

}  // namespace tierline
