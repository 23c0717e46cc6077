// What a checkpoint's manifest says, and its JSON. docs/checkpoints.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tierline/allocator/os/memory.h"
#include "tierline/offload/checkpoint/checksum.h"

namespace tierline {

// The newest. A checkpoint has the oldest version that can describe it.
inline constexpr int kCheckpointVersion = 2;
inline constexpr std::string_view kManifestName = "tierline-manifest.json";
inline constexpr Bytes kLargestManifest = MiB(128);
inline constexpr Bytes kLargestHeader = MiB(16);
inline constexpr std::size_t kDeepestJson = 256;

// The files are not as they were written. An earlier checkpoint may serve instead.
class Damaged : public Error {
 public:
  using Error::Error;
};

struct BufferEntry {
  std::string name;
  Bytes size;
  Checksum checksum = 0;
};

// Of each chunk of a shard, for each of its buffers.
using ChunkSums = std::vector<Checksum>;

// It has one buffer, or several that together fit in one chunk.
struct ShardEntry {
  std::string file;
  Bytes header_size;
  Checksum header_checksum = 0;
  std::vector<BufferEntry> buffers;

  // Of what follows the header.
  [[nodiscard]] Bytes size() const;
  // At least one.
  [[nodiscard]] std::int64_t chunks() const;
  [[nodiscard]] Bytes chunk_size(std::int64_t chunk) const;
  // Cuts a chunk into what each buffer has of it.
  [[nodiscard]] std::vector<Range> pieces(Range chunk) const;
  [[nodiscard]] ChunkSums sum(Range chunk) const;
};

Checksum buffer_checksum(const std::vector<ChunkSums>& sums, std::size_t buffer);

struct ViewEntry {
  std::size_t buffer = 0;  // Counted through all shards.
  Bytes offset;
  std::string dtype;
  Bytes item_size;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;
  std::string device;

  // From its first byte to its last. Nothing if it is not a possible view.
  [[nodiscard]] std::optional<Bytes> reach() const;
};

struct Manifest {
  int version = 1;
  std::vector<ShardEntry> shards;
  std::vector<ViewEntry> views;
  std::string state;     // JSON, which only adapters understand.
  std::string checksum;  // Of one that has been read.

  [[nodiscard]] Bytes size() const;
  [[nodiscard]] std::size_t buffers() const;
  // For each shard, whether one of these views lies in it.
  [[nodiscard]] std::vector<bool> shards_under(std::span<const std::size_t> numbers) const;
};

std::string to_json(const Manifest& manifest);
// Throws Damaged, or Error for a newer version. `path` is for messages.
Manifest parse_manifest(std::string_view text, const std::filesystem::path& path);
// As TierlineLoader::allocate is given them.
std::string contents_json(const Manifest& manifest);

// `save` tells the files of one save from those of any other.
std::string shard_name(std::uint64_t save, std::size_t number);
bool is_shard_name(std::string_view name);

}  // namespace tierline
