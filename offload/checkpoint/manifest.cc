#include "tierline/offload/checkpoint/manifest.h"

#include <algorithm>
#include <boost/json.hpp>
#include <charconv>
#include <format>
#include <set>
#include <utility>

#include "tierline/offload/checkpoint/snapshot.h"

namespace tierline {
namespace {

namespace json = boost::json;

constexpr std::string_view kFormat = "tierline-checkpoint";
constexpr std::string_view kShardPrefix = "tierline-";
constexpr std::string_view kShardSuffix = ".safetensors";
constexpr std::size_t kHexDigits = 16;
constexpr std::size_t kMostDimensions = 64;
constexpr Bytes kLargestBuffer = GiB(1 << 20);
const json::parse_options kParsing{.max_depth = kDeepestJson};

std::string hex(Checksum value) { return std::format("{:016x}", value); }

// The same text for the same values, however an editor or a tool has laid them out.
void spell(const json::value& value, std::string& text) {
  if (const json::array* array = value.if_array()) {
    text += '[';
    for (const json::value& item : *array) spell(item, text);
    text += ']';
  } else if (const json::object* object = value.if_object()) {
    std::vector<std::pair<std::string_view, const json::value*>> members;
    for (const auto& member : *object) members.emplace_back(member.key(), &member.value());
    std::ranges::sort(members);
    text += '{';
    for (const auto& [key, member] : members) {
      text += std::format("{}:{}", key.size(), key);
      spell(*member, text);
    }
    text += '}';
  } else if (const json::string* string = value.if_string()) {
    text += std::format("{}:{}", string->size(), std::string_view(*string));
  } else {
    text += json::serialize(value) + ',';
  }
}

std::string checksum_of(const json::value& value) {
  std::string text;
  spell(value, text);
  return hex(checksum(text));
}

json::array views_json(const Manifest& manifest) {
  json::array views;
  for (const ViewEntry& view : manifest.views) {
    views.push_back(json::object{{"buffer", view.buffer},
                                 {"offset", view.offset.count()},
                                 {"dtype", view.dtype},
                                 {"item_size", view.item_size.count()},
                                 {"shape", json::value_from(view.shape)},
                                 {"strides", json::value_from(view.strides)},
                                 {"device", view.device}});
  }
  return views;
}

// What is wrong with a manifest, without its path.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename Value>
Value field(const json::value& object, std::string_view name) {
  try {
    return json::value_to<Value>(object.as_object().at(name));
  } catch (const std::exception&) {
    throw Fault(std::format("\"{}\" is missing or of the wrong kind", name));
  }
}

const json::array& list(const json::value& object, std::string_view name) {
  const json::value* found = object.is_object() ? object.get_object().if_contains(name) : nullptr;
  if (found == nullptr || !found->is_array()) throw Fault(std::format("it lists no \"{}\"", name));
  return found->get_array();
}

Bytes size_field(const json::value& object, std::string_view name, Bytes most) {
  const Bytes size(field<std::int64_t>(object, name));
  if (size < Bytes() || size > most) {
    throw Fault(
        std::format("\"{}\" is {}, and must be from 0 to {}", name, size.count(), most.count()));
  }
  return size;
}

Checksum checksum_field(const json::value& object, std::string_view name) {
  const auto text = field<std::string>(object, name);
  Checksum value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, 16);
  return value;
}

ShardEntry parse_shard(const json::value& value) {
  ShardEntry shard{.file = field<std::string>(value, "file"),
                   .header_size = size_field(value, "header_size", kLargestHeader),
                   .header_checksum = checksum_field(value, "header_checksum")};
  if (!is_shard_name(shard.file)) {
    throw Fault(std::format("{} is not the name of a shard in its own folder",
                            json::serialize(json::string(shard.file.substr(0, 200)))));
  }
  const json::array& buffers = list(value, "buffers");
  for (const json::value& buffer : buffers) {
    shard.buffers.push_back(
        {field<std::string>(buffer, "name"),
         size_field(buffer, "size", buffers.size() > 1 ? kChunk : kLargestBuffer),
         checksum_field(buffer, "checksum")});
  }
  if (shard.header_size == Bytes() || shard.header_size % kPage != Bytes() || buffers.empty() ||
      (buffers.size() > 1 && shard.size() > kChunk)) {
    throw Fault(std::format("its layout of {} is impossible", shard.file));
  }
  return shard;
}

ViewEntry parse_view(const json::value& value, const std::vector<const BufferEntry*>& buffers) {
  ViewEntry view{.buffer = field<std::size_t>(value, "buffer"),
                 .offset = size_field(value, "offset", kLargestBuffer),
                 .dtype = field<std::string>(value, "dtype"),
                 .item_size = size_field(value, "item_size", kPage),
                 .shape = field<std::vector<std::int64_t>>(value, "shape"),
                 .strides = field<std::vector<std::int64_t>>(value, "strides"),
                 .device = field<std::string>(value, "device")};
  if (view.buffer >= buffers.size()) throw Fault("a view names a buffer that it does not list");
  const std::optional<Bytes> reach = view.reach();
  if (!reach || view.offset % view.item_size != Bytes() ||
      view.offset + *reach > buffers[view.buffer]->size) {
    throw Fault(std::format("a view does not lie within \"{}\"", buffers[view.buffer]->name));
  }
  return view;
}

Manifest parse_checked(const json::value& value) {
  const json::object& whole = value.get_object();
  Manifest manifest;
  std::set<std::string> files;
  for (const json::value& shard : list(value, "shards")) {
    manifest.shards.push_back(parse_shard(shard));
    if (!files.insert(manifest.shards.back().file).second) throw Fault("it lists a shard twice");
  }
  std::vector<const BufferEntry*> buffers;
  for (const ShardEntry& shard : manifest.shards) {
    for (const BufferEntry& buffer : shard.buffers) buffers.push_back(&buffer);
  }
  for (const json::value& view : list(value, "views")) {
    manifest.views.push_back(parse_view(view, buffers));
  }
  if (!whole.contains("state")) throw Fault("it has no \"state\"");
  manifest.state = json::serialize(whole.at("state"));
  return manifest;
}

}  // namespace

Bytes ShardEntry::size() const {
  Bytes sum;
  for (const BufferEntry& buffer : buffers) sum += buffer.size;
  return sum;
}

std::int64_t ShardEntry::chunks() const {
  return std::max(size(), Bytes(1)).round_up(kChunk) / kChunk;
}

Bytes ShardEntry::chunk_size(std::int64_t chunk) const {
  return std::min(kChunk, size() - (kChunk * chunk));
}

std::vector<Range> ShardEntry::pieces(Range chunk) const {
  std::vector<Range> cut;
  for (const BufferEntry& buffer : buffers) {
    cut.push_back(chunk.first(std::min(buffer.size.size(), chunk.size())));
    chunk = chunk.subspan(cut.back().size());
  }
  return cut;
}

ChunkSums ShardEntry::sum(Range chunk) const {
  ChunkSums sums;
  for (const Range piece : pieces(chunk)) sums.push_back(checksum(piece));
  return sums;
}

Checksum buffer_checksum(const std::vector<ChunkSums>& sums, std::size_t buffer) {
  std::vector<Checksum> own;
  own.reserve(sums.size());
  for (const ChunkSums& chunk : sums) own.push_back(chunk[buffer]);
  return checksum(std::as_bytes(std::span(own)));
}

std::optional<Bytes> ViewEntry::reach() const {
  const auto negative = [](std::int64_t each) { return each < 0; };
  if (shape.size() != strides.size() || shape.size() > kMostDimensions || item_size <= Bytes() ||
      std::ranges::any_of(shape, negative) || std::ranges::any_of(strides, negative)) {
    return std::nullopt;
  }
  if (std::ranges::contains(shape, 0)) return Bytes();
  const std::int64_t most = kLargestBuffer / item_size;
  std::int64_t items = 1;
  for (std::size_t at = 0; at < shape.size(); ++at) {
    if (strides[at] > 0 && shape[at] - 1 > (most - items) / strides[at]) return std::nullopt;
    items += (shape[at] - 1) * strides[at];
  }
  return item_size * items;
}

Bytes Manifest::size() const {
  Bytes sum;
  for (const ShardEntry& shard : shards) sum += shard.size();
  return sum;
}

std::size_t Manifest::buffers() const {
  std::size_t count = 0;
  for (const ShardEntry& shard : shards) count += shard.buffers.size();
  return count;
}

std::vector<bool> Manifest::shards_under(std::span<const std::size_t> numbers) const {
  std::vector<std::size_t> shard_of;
  for (std::size_t at = 0; at < shards.size(); ++at) {
    shard_of.insert(shard_of.end(), shards[at].buffers.size(), at);
  }
  std::vector<bool> used(shards.size());
  for (const std::size_t number : numbers) used[shard_of[views.at(number).buffer]] = true;
  return used;
}

std::string to_json(const Manifest& manifest) {
  json::array shards;
  for (const ShardEntry& shard : manifest.shards) {
    json::array buffers;
    for (const BufferEntry& buffer : shard.buffers) {
      buffers.push_back(json::object{{"name", buffer.name},
                                     {"size", buffer.size.count()},
                                     {"checksum", hex(buffer.checksum)}});
    }
    shards.push_back(json::object{{"file", shard.file},
                                  {"header_size", shard.header_size.count()},
                                  {"header_checksum", hex(shard.header_checksum)},
                                  {"buffers", std::move(buffers)}});
  }
  json::value whole = json::object{{"format", kFormat}, {"version", manifest.version}};
  json::object& members = whole.get_object();
  members["shards"] = std::move(shards);
  members["views"] = views_json(manifest);
  members["state"] = json::parse(manifest.state, {}, kParsing);
  const std::string sum = checksum_of(whole);
  members["checksum"] = sum;
  return json::serialize(whole);
}

Manifest parse_manifest(std::string_view text, const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  try {
    json::error_code error;
    json::value value = json::parse(text, error, {}, kParsing);
    if (error) throw Fault(std::format("it cannot be read as JSON ({})", error.message()));
    if (field<std::string>(value, "format") != kFormat) throw Fault("it is of another format");
    const auto version = field<std::int64_t>(value, "version");
    if (version > kCheckpointVersion) {
      throw Error(std::format(
          "{} has checkpoint format version {}, and this Tierline reads up to version {}. Upgrade "
          "Tierline.",
          path.string(), version, kCheckpointVersion));
    }
    const auto expected = field<std::string>(value, "checksum");
    value.get_object().erase("checksum");
    if (version < 1 || checksum_of(value) != expected) throw Fault("its checksum does not match");
    Manifest manifest = parse_checked(value);
    manifest.version = static_cast<int>(version);
    manifest.checksum = expected;
    return manifest;
  } catch (const Fault& fault) {
    throw Damaged(std::format("{} is damaged: {}", path.string(), fault.what()));
  }
}

std::string contents_json(const Manifest& manifest) {
  json::array sizes;
  for (const ShardEntry& shard : manifest.shards) {
    for (const BufferEntry& buffer : shard.buffers) sizes.push_back(buffer.size.count());
  }
  return std::format(R"({{"state":{},"buffers":{},"views":{},"checksum":"{}"}})", manifest.state,
                     json::serialize(sizes), json::serialize(views_json(manifest)),
                     manifest.checksum);
}

std::string shard_name(std::uint64_t save, std::size_t number) {
  return std::format("{}{}-{:05}{}", kShardPrefix, hex(save), number, kShardSuffix);
}

bool is_shard_name(std::string_view name) {
  const std::size_t number_at = kShardPrefix.size() + kHexDigits + 1;
  if (name.size() <= number_at) return false;
  std::uint64_t save = 0;
  std::size_t number = 0;
  std::from_chars(&name[kShardPrefix.size()], &name[number_at - 1], save, 16);
  std::from_chars(&name[number_at], name.data() + name.size(), number);
  return name == shard_name(save, number);
}

}  // namespace tierline
