#include "checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <boost/json.hpp>
#include <cstdio>
#include <map>
#include <utility>

#include "tierline/offload/checkpoint/reader.h"

namespace tierline::cli {
namespace {

// Names come from the file, and must not steer the terminal.
std::string printable(std::string text) {
  std::ranges::replace_if(text, [](unsigned char each) { return each < ' ' || each == 0x7F; }, '?');
  return text;
}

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
  for (const ShardEntry& shard : manifest.shards) {
    for (const BufferEntry& buffer : shard.buffers) {
      tensors.push_back(boost::json::object{
          {"name", buffer.name}, {"bytes", buffer.size.count()}, {"file", shard.file}});
      Total& total = by_key[buffer.name.substr(0, buffer.name.find_first_of(".#"))];
      ++total.tensors;
      total.size += buffer.size;
    }
  }
  if (json) {
    fmt::print("{}\n",
               boost::json::serialize(boost::json::object{{"version", kCheckpointVersion},
                                                          {"bytes", manifest.size().count()},
                                                          {"shards", manifest.shards.size()},
                                                          {"tensors", std::move(tensors)}}));
    return 0;
  }
  fmt::print("{}: format version {}, {} in {} tensors and {} shards\n", folder.string(),
             kCheckpointVersion, manifest.size().str(), tensors.size(), manifest.shards.size());
  for (const auto& [key, total] : by_key) {
    fmt::print("  {:<24} {:>10} in {} tensors\n", printable(key), total.size.str(), total.tensors);
  }
  fmt::print("The tensors' bytes were not read; `tierline checkpoint verify` does that.\n");
  return 0;
}

int checkpoint_verify(const std::filesystem::path& folder, bool json) {
  const bool live = isatty(STDERR_FILENO) == 1;
  boost::json::object result{{"whole", true}};
  std::string line;
  try {
    const Reader reader(folder);
    const Bytes size = reader.manifest().size();
    std::int64_t shown = -1;
    reader.verify([&](Bytes read) {
      const std::int64_t percent = read * 100 / std::max(size, Bytes(1));
      if (live && std::exchange(shown, percent) != percent) {
        fmt::print(stderr, "\rverifying {}: {}%", size.str(), percent);
      }
    });
    result["bytes"] = size.count();
    line =
        fmt::format("{} is whole: every checksum of its {} matches", folder.string(), size.str());
  } catch (const Damaged& damage) {
    result = {{"whole", false}, {"damage", damage.what()}};
    line = damage.what();
  }
  if (live) fmt::print(stderr, "\r\033[K");
  const bool whole = result["whole"].as_bool();
  if (json) fmt::print("{}\n", boost::json::serialize(result));
  if (!whole) fmt::print(stderr, "tierline: {}\n", printable(line));
  if (whole && !json) fmt::print("{}\n", line);
  return whole ? 0 : 1;
}

}  // namespace tierline::cli
