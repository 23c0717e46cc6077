#include "tierline/offload/checkpoint/layout.h"

#include <algorithm>
#include <array>
#include <boost/json.hpp>
#include <cstring>
#include <format>
#include <map>
#include <numeric>
#include <ranges>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "tierline/allocator/geometry.h"
#include "tierline/offload/checkpoint/snapshot.h"

namespace tierline {
namespace {

namespace json = boost::json;

constexpr Bytes kLargestContents = MiB(64);
// These two keep a header below its limit.
constexpr std::size_t kLongestName = 1000;
constexpr std::size_t kMostBuffersInShard = 1024;

// The types that every release of safetensors since 0.4.1 reads.
constexpr auto kStandardTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"float32", "F32"},
    {"bfloat16", "BF16"},
    {"float16", "F16"},
    {"float64", "F64"},
    {"int64", "I64"},
    {"int32", "I32"},
    {"int16", "I16"},
    {"int8", "I8"},
    {"uint8", "U8"},
    {"bool", "BOOL"},
    {"float8_e4m3fn", "F8_E4M3"},
    {"float8_e5m2", "F8_E5M2"},
});

struct View {
  std::string_view name;
  std::uint64_t storage = 0;
  Bytes address;
  Bytes reach;
  ViewEntry* entry = nullptr;
};

// Views that overlap, and the bytes that they cover.
struct Buffer {
  std::vector<const View*> views;  // In the order of the state.
  Bytes begin;
  Bytes end;
  // As safetensors is told of it.
  std::string name;
  std::string_view type = "U8";
  Bytes item_size{1};
  std::vector<std::int64_t> shape;

  [[nodiscard]] Bytes size() const { return end - begin; }
};

View parse_view(const json::array& fields, ViewEntry& entry) {
  entry = {.dtype = json::value_to<std::string>(fields.at(3)),
           .item_size = Bytes(fields.at(4).to_number<std::int64_t>()),
           .shape = json::value_to<std::vector<std::int64_t>>(fields.at(5)),
           .strides = json::value_to<std::vector<std::int64_t>>(fields.at(6)),
           .device = json::value_to<std::string>(fields.at(7))};
  const std::string_view name = fields.at(0).as_string();
  const std::optional<Bytes> reach = entry.reach();
  if (!reach)
    throw Error(std::format("cannot save \"{}\": its shape or strides are not possible", name));
  return {.name = name,
          .storage = *reach > Bytes() ? fields.at(1).to_number<std::uint64_t>() : 0,
          .address = Bytes(fields.at(2).to_number<std::int64_t>()),
          .reach = *reach,
          .entry = &entry};
}

// A view's offset in its buffer has to be a whole number of its items. So a buffer starts in step
// with its widest view, and the views that are out of step with that are added to `left_out`.
Buffer aligned(std::vector<const View*> views, std::vector<const View*>& left_out) {
  const Bytes first = views.front()->address;
  std::ranges::sort(views);
  const View* widest =
      std::ranges::max(views, {}, [](const View* view) { return view->entry->item_size; });
  const Bytes item = widest->entry->item_size;
  Buffer buffer{.begin = widest->address - (widest->address - first).round_up(item)};
  // Further back, the storage may not have begun.
  if (buffer.begin < first - (first % power_of_two_below(item))) buffer.begin += item;
  for (const View* view : views) {
    const Bytes offset = view->address - buffer.begin;
    if (offset < Bytes() || offset % view->entry->item_size != Bytes()) {
      left_out.push_back(view);
      continue;
    }
    buffer.views.push_back(view);
    buffer.end = std::max(buffer.end, view->address + view->reach);
  }
  return buffer;
}

std::vector<Buffer> merge(const std::vector<View>& views) {
  std::vector<const View*> left;
  std::vector<Buffer> buffers;
  for (const View& view : views) {
    if (view.reach > Bytes()) {
      left.push_back(&view);
    } else {
      buffers.push_back({.views = {&view}, .begin = view.address, .end = view.address});
    }
  }
  while (!left.empty()) {
    std::vector<const View*> sorted = std::exchange(left, {});
    std::ranges::sort(sorted, {},
                      [](const View* view) { return std::pair(view->storage, view->address); });
    for (auto at = sorted.begin(); at != sorted.end();) {
      const auto first = at;
      for (Bytes end = (*at)->address + (*at)->reach;
           at != sorted.end() && (*at)->storage == (*first)->storage && (*at)->address < end;
           ++at) {
        end = std::max(end, (*at)->address + (*at)->reach);
      }
      buffers.push_back(aligned({first, at}, left));
    }
  }
  std::ranges::sort(buffers, {}, [](const Buffer& buffer) { return buffer.views.front(); });
  return buffers;
}

// A view's dimensions from the outermost in memory, if its items leave no gap and do not repeat.
std::optional<std::vector<std::size_t>> memory_order(const ViewEntry& view) {
  std::vector<std::size_t> order(view.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const auto dense = [&] {
    std::int64_t items = 1;
    return std::all_of(order.rbegin(), order.rend(), [&](std::size_t dimension) {
      if (view.shape[dimension] == 1) return true;
      if (view.strides[dimension] != items) return false;
      items *= view.shape[dimension];
      return true;
    });
  };
  if (std::ranges::contains(view.shape, 0) || dense()) return order;
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::size_t each) { return view.strides[each]; });
  return dense() ? std::optional(order) : std::nullopt;
}

std::string shortened(std::string_view name) {
  std::size_t size = std::min(name.size(), kLongestName);
  while (size < name.size() && (name[size] & 0xC0) == 0x80) --size;
  return std::string(name.substr(0, size));
}

// A plain name promises the tensor's own values to readers that know only safetensors.
void describe(Buffer& buffer) {
  buffer.name = shortened(buffer.views.front()->name) + "#bytes";
  buffer.shape = {buffer.size().count()};
  for (const View* view : buffer.views) {
    const ViewEntry& entry = *view->entry;
    const auto* type =
        std::ranges::find(kStandardTypes, entry.dtype, [](const auto& each) { return each.first; });
    const auto order = view->reach == buffer.size() ? memory_order(entry) : std::nullopt;
    if (type == kStandardTypes.end() || !order) continue;
    buffer.name = shortened(view->name);
    buffer.type = type->second;
    buffer.item_size = entry.item_size;
    buffer.shape.clear();
    for (const std::size_t dimension : *order) buffer.shape.push_back(entry.shape[dimension]);
    if (std::ranges::is_sorted(*order)) return;
    const auto digits = [](std::size_t dimension) { return std::to_string(dimension); };
    buffer.name += "#permute=";
    buffer.name.append_range(*order | std::views::transform(digits) | std::views::join_with(','));
  }
}

void make_names_unique(std::vector<Buffer>& buffers) {
  std::unordered_map<std::string, int> taken{{"__metadata__", 1}};
  for (Buffer& buffer : buffers) {
    const std::string wanted = buffer.name;
    while (!taken.emplace(buffer.name, 1).second) {
      buffer.name = std::format("{}#{}", wanted, ++taken[wanted]);
    }
  }
}

// Large buffers alone, and the small ones of each device together.
std::vector<std::vector<const Buffer*>> group(const std::vector<Buffer>& buffers) {
  std::vector<std::vector<const Buffer*>> groups;
  struct Open {
    std::size_t group;
    Bytes size;
  };
  std::map<std::string_view, Open> open;
  for (const Buffer& buffer : buffers) {
    if (buffer.size() >= kSmallestBlock) {
      groups.push_back({&buffer});
      continue;
    }
    const View& view = *buffer.views.front();
    const std::string_view place = view.storage == 0 ? std::string_view() : view.entry->device;
    auto [at, fresh] = open.try_emplace(place);
    if (fresh || at->second.size + buffer.size() > kChunk ||
        groups[at->second.group].size() == kMostBuffersInShard) {
      at->second = {.group = groups.size()};
      groups.emplace_back();
    }
    at->second.size += buffer.size();
    groups[at->second.group].push_back(&buffer);
  }
  return groups;
}

// The length of the JSON, then the JSON, with spaces up to a page.
std::string header_of(std::string_view tensors) {
  std::string header = std::format(R"({:8}{{"__metadata__":{{"format":"pt"}}{}}})", "", tensors);
  header.resize(Bytes::of(header.size()).round_up(kPage).size(), ' ');
  const std::uint64_t length = header.size() - sizeof length;
  std::memcpy(header.data(), &length, sizeof length);
  return header;
}

void add_shard(std::vector<const Buffer*> buffers, std::size_t& number, Layout& layout) {
  // Widest first, so that each is aligned although safetensors allows no gap.
  std::ranges::stable_sort(buffers, std::greater(), &Buffer::item_size);
  ShardEntry& entry = layout.manifest.shards.emplace_back();
  Layout::Shard& shard = layout.shards.emplace_back();
  std::string tensors;
  Bytes at;
  for (const Buffer* buffer : buffers) {
    tensors += std::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                           json::serialize(json::string_view(buffer->name)), buffer->type,
                           buffer->shape, at.count(), (at + buffer->size()).count());
    at += buffer->size();
    entry.buffers.push_back({buffer->name, buffer->size()});
    if (buffer->size() > Bytes()) {
      shard.spans.push_back(
          {buffer->views.front()->storage, buffer->begin.size(), buffer->size().size()});
    }
    for (const View* view : buffer->views) {
      view->entry->buffer = number;
      view->entry->offset = view->address - buffer->begin;
    }
    ++number;
  }
  shard.header = header_of(tensors);
  entry.header_size = Bytes::of(shard.header.size());
  entry.header_checksum = checksum(shard.header);
}

}  // namespace

Layout lay_out(std::string_view contents) {
  if (Bytes::of(contents.size()) > kLargestContents) {
    throw Error(std::format(
        "cannot save: the state takes {} without its tensors' bytes, and the limit is {}. Keep "
        "long lists of numbers in tensors or arrays.",
        Bytes::of(contents.size()).str(), kLargestContents.str()));
  }
  json::monotonic_resource memory;
  const json::value request = json::parse(contents, &memory, {.max_depth = kDeepestJson});
  const json::array& given = request.at("views").as_array();
  Layout layout;
  layout.manifest.state = json::serialize(request.at("state"));
  layout.manifest.views.resize(given.size());
  std::vector<View> views;
  for (const json::value& each : given) {
    views.push_back(parse_view(each.as_array(), layout.manifest.views[views.size()]));
  }
  std::vector<Buffer> buffers = merge(views);
  std::ranges::for_each(buffers, describe);
  make_names_unique(buffers);
  std::size_t number = 0;
  for (std::vector<const Buffer*>& each : group(buffers))
    add_shard(std::move(each), number, layout);
  return layout;
}

}  // namespace tierline
