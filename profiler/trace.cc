#include "tierline/profiler/trace.h"

#include <algorithm>
#include <exception>
#include <format>
#include <limits>

namespace tierline {
namespace {

constexpr std::string_view kMagic = "TIERLINE TRACE\n";
constexpr std::size_t kFlushAt = KiB(64).size();
// A tag is kind + 4 * phase + 16 * origin, or this one for an operator's name.
constexpr std::uint64_t kNameTag = 64;
constexpr std::uint64_t kMostId = std::numeric_limits<std::uint32_t>::max();
constexpr Duration kLongestJob = std::chrono::microseconds(std::int64_t{1} << 50);

struct EndOfFile : std::exception {};

}  // namespace

TraceWriter::TraceWriter(const std::filesystem::path& path)
    : path_(path), file_(os::create_file(path)), buffer_(kMagic) {
  put(kTraceVersion);
  flush();
}

void TraceWriter::name_operator(std::string_view name) {
  put(kNameTag);
  put(name.size());
  buffer_ += name;
}

void TraceWriter::write(const Event& event) {
  put(index(event.kind) + (4 * index(event.phase)) + (16 * index(event.origin)));
  const auto elapsed = std::chrono::duration_cast<std::chrono::microseconds>(
      std::max(event.time - time_, Duration()));
  time_ += elapsed;
  put(static_cast<std::uint64_t>(elapsed.count()));
  if (event.kind != Event::Kind::kFree) put(index(event.scope));
  if (event.kind == Event::Kind::kBegin) put(index(event.op));
  if (event.kind != Event::Kind::kEnd) put(event.items.size());
  for (const Item& item : event.items) {
    put(index(item.part));
    if (event.kind == Event::Kind::kAllocate) put(static_cast<std::uint64_t>(item.size / kPage));
    if (event.kind == Event::Kind::kBegin) {
      put((item.operand * 4U) + (item.written ? 2 : 0) + (item.trainable ? 1 : 0));
    }
  }
  if (buffer_.size() >= kFlushAt) flush();
}

void TraceWriter::flush() {
  os::append(file_, buffer_, path_);
  buffer_.clear();
}

void TraceWriter::put(std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) buffer_ += static_cast<char>(value | 0x80);
  buffer_ += static_cast<char>(value);
}

TraceReader::TraceReader(const std::filesystem::path& path)
    : path_(path), bytes_(os::read_text(path)), at_(kMagic.size()) {
  if (bytes_.size() <= kMagic.size() || !bytes_.starts_with(kMagic)) {
    refuse("it is missing or is not a Tierline trace. Record one with --trace");
  }
  const auto version = static_cast<unsigned char>(bytes_[at_++]);
  if (version != kTraceVersion) {
    refuse(std::format("it has format version {}, and this release reads {}. Upgrade Tierline",
                       version, kTraceVersion));
  }
}

std::optional<Event> TraceReader::next() {
  try {
    while (at_ < bytes_.size()) {
      const std::uint64_t tag = get(kNameTag);
      if (tag != kNameTag) return read_event(tag);
      read_name();
    }
  } catch (const EndOfFile&) {
    cut_short_ = true;
    at_ = bytes_.size();
  }
  return std::nullopt;
}

void TraceReader::read_name() {
  const std::size_t size = get(kMostId);
  if (size > bytes_.size() - at_) throw EndOfFile();
  operators_.push_back(bytes_.substr(at_, size));
  at_ += size;
}

Event TraceReader::read_event(std::uint64_t tag) {
  if (tag / 4 % 4 > index(Phase::kNoGrad)) refuse("it is corrupt");
  Event event{.kind = static_cast<Event::Kind>(tag % 4),
              .phase = static_cast<Phase>(tag / 4 % 4),
              .origin = static_cast<Origin>(tag / 16)};
  constexpr std::chrono::microseconds kTick(1);
  event.time = time_ += kTick * static_cast<std::int64_t>(get((kLongestJob - time_) / kTick));
  if (event.kind != Event::Kind::kFree) event.scope = static_cast<ScopeId>(get(kMostId));
  if (event.kind == Event::Kind::kBegin) {
    event.op = static_cast<OperatorId>(get(kMostId));
    if (index(event.op) >= operators_.size()) refuse("it is corrupt");
  }
  items_.clear();
  for (std::uint64_t left = event.kind == Event::Kind::kEnd ? 0 : get(kMostId); left > 0; --left) {
    Item& item = items_.emplace_back(Item{.part = static_cast<PartId>(get(kMostId))});
    if (event.kind == Event::Kind::kAllocate) {
      item.size = kPage * static_cast<std::int64_t>(get(kMostId));
    } else if (event.kind == Event::Kind::kBegin) {
      const std::uint64_t operand = get((std::uint64_t{1} << 18) - 1);
      item.operand = static_cast<std::uint16_t>(operand / 4);
      item.written = operand / 2 % 2 == 1;
      item.trainable = operand % 2 == 1;
    }
  }
  event.items = items_;
  return event;
}

std::uint64_t TraceReader::get(std::uint64_t most) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 63; shift += 7) {
    if (at_ == bytes_.size()) throw EndOfFile();
    const auto byte = static_cast<unsigned char>(bytes_[at_++]);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (value > most) break;
    if (byte < 0x80) return value;
  }
  refuse("it is corrupt");
}

void TraceReader::refuse(std::string_view cause) const {
  throw Error(std::format("cannot read {}: {}.", path_.string(), cause));
}

}  // namespace tierline
