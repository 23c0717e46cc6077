#include "checkpoint.h"

#include <boost/json.hpp>
#include <cstdio>
#include <format>
#include <map>
#include <print>
#include <set>
#include <utility>

#include "terminal.h"
#include "tierline/offload/checkpoint/reader.h"

namespace tierline::cli {
namespace {

struct Total {
  std::int64_t tensors = 0;
  Bytes size;
};

}  // namespace

int checkpoint_info(const std::filesystem::path& folder, bool json) {
  const Reader reader(folder);
  const Manifest& manifest = reader.manifest();
  boost::json::array tensors;
  std::map<std::string, Total> by_key;
  std::set<std::string> names;  // Without what tells the pieces of one tensor apart.
  for (const ShardEntry& shard : manifest.shards) {
    for (const BufferEntry& buffer : shard.buffers) {
      tensors.push_back(boost::json::object{
          {"name", buffer.name}, {"bytes", buffer.size.count()}, {"file", shard.file}});
      Total& total = by_key[buffer.name.substr(0, buffer.name.find_first_of(".#"))];
      if (names.insert(buffer.name.substr(0, buffer.name.find("#at="))).second) ++total.tensors;
      total.size += buffer.size;
    }
  }
  if (json) {
    std::println("{}",
                 boost::json::serialize(boost::json::object{{"version", manifest.version},
                                                            {"bytes", manifest.size().count()},
                                                            {"shards", manifest.shards.size()},
                                                            {"tensors", std::move(tensors)}}));
    return 0;
  }
  std::println("{}: format version {}, {} in {} tensors and {} shards", folder.string(),
               manifest.version, manifest.size().str(), names.size(), manifest.shards.size());
  for (const auto& [key, total] : by_key) {
    std::println("  {:<24} {:>10} in {} tensors", legible(key), total.size.str(), total.tensors);
  }
  std::println("The tensors' bytes were not read; `tierline checkpoint verify` does that.");
  return 0;
}

int checkpoint_verify(const std::filesystem::path& folder, bool json) {
  const Progress progress;
  boost::json::object result{{"whole", true}};
  std::string line;
  try {
    const Reader reader(folder);
    const Bytes size = reader.manifest().size();
    std::int64_t shown = -1;
    reader.verify([&](Bytes read) {
      const std::int64_t percent = read * 100 / std::max(size, Bytes(1));
      if (std::exchange(shown, percent) != percent) {
        progress.show(std::format("verifying {}: {}%", size.str(), percent));
      }
    });
    result["bytes"] = size.count();
    line =
        std::format("{} is whole: every checksum of its {} matches", folder.string(), size.str());
  } catch (const Damaged& damage) {
    result = {{"whole", false}, {"damage", damage.what()}};
    line = damage.what();
  }
  progress.clear();
  const bool whole = result["whole"].as_bool();
  if (json) std::println("{}", boost::json::serialize(result));
  if (!whole) std::println(stderr, "tierline: {}", legible(line));
  if (whole && !json) std::println("{}", line);
  return whole ? 0 : 1;
}

}  // namespace tierline::cli
