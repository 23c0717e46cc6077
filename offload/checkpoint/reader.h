// Opens a checkpoint, and reads all of it against its checksums. No save removes its
// shards while a Reader has it. Failures throw Damaged, or another Error.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "tierline/offload/checkpoint/known_shards.h"

namespace tierline {

class Runtime;

class Reader {
 public:
  // Of many processes, each should touch only the shards that it reads.
  enum class Check : std::uint8_t { kAllShards, kManifestOnly };

  // Checks the manifest, and that each shard is there and has its size.
  explicit Reader(const std::filesystem::path& folder, Check check = Check::kAllShards);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }

  // `progress` is told how much has been read, by one thread at a time.
  void verify(const std::function<void(Bytes)>& progress = {}) const;

  // Fills untouched memory, one address for each buffer. A block of `runtime`, which may be null,
  // gets the shard as its clean copy, and stays there if there is no room for it.
  std::vector<KnownShard> load(std::span<void* const> addresses, Runtime* runtime) const;

  // The same for the shards under these views. Once those are known to be there, `allocate` is
  // given the numbers of their buffers, and returns an address for each.
  using Allocate = std::function<std::vector<void*>(std::span<const std::size_t>)>;
  void load_views(std::span<const std::size_t> views, const Allocate& allocate,
                  Runtime* runtime) const;

 private:
  class Pass;

  std::filesystem::path folder_;
  std::optional<os::FileLock> lock_;
  Manifest manifest_;
};

}  // namespace tierline
