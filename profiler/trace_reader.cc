#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <exception>
#include <format>
#include <limits>
#include <system_error>
#include <utility>

#include "tierline/allocator/os/seam.h"
#include "tierline/profiler/trace.h"
#include "tierline/profiler/trace_format.h"

namespace tierline {
namespace {

using namespace trace_format;

constexpr std::size_t kReadSize = KiB(64).size();

// Far beyond any job, and low enough that no sum overflows and no table is huge.
constexpr std::uint64_t kMostWord = std::numeric_limits<std::uint32_t>::max();
constexpr Duration kLongestJob = std::chrono::microseconds(std::int64_t{1} << 50);
constexpr Bytes kLargestBatch = MiB(64);
constexpr Bytes kLargestPart = GiB(64);
constexpr Bytes kMostLive = GiB(1 << 20);
constexpr Bytes kMostBytes = Bytes(std::int64_t{1} << 62);
constexpr std::uint64_t kMostScopes = 1 << 16;
constexpr std::uint64_t kMostTiers = 1 << 10;
constexpr std::uint64_t kMostCores = 1 << 20;
// Ids are dense, but a trace that starts late has not seen the parts that had the lower ones.
constexpr std::uint64_t kMostUnseenParts = 1 << 18;

struct EndOfFile : std::exception {};

std::uint32_t word_at(std::string_view bytes, std::size_t at) {
  std::uint32_t word = 0;
  for (std::size_t byte = 0; byte < 4; ++byte) {
    word |= std::uint32_t{static_cast<unsigned char>(bytes[at + byte])} << (8 * byte);
  }
  return word;
}

}  // namespace

TraceReader::TraceReader(const std::filesystem::path& path)
    : path_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    refuse("a trace is read more than once, and must be a plain file");
  }
  if (!file_ && errno != ENOENT) refuse(os::describe(errno));
  if (!file_ || read_on(kMagic.size() + 1) <= kMagic.size() || !bytes_.starts_with(kMagic)) {
    refuse("it is missing or is not a Tierline trace. Record one with --trace");
  }
  version_ = static_cast<unsigned char>(bytes_.back());
  at_ = bytes_.size();
  require(version_ > 0, "it has no version");
  if (std::cmp_greater(version_, kTraceVersion)) {
    refuse(
        std::format("it has format version {}, and this release reads up to {}. Upgrade Tierline",
                    version_, kTraceVersion));
  }
}

std::optional<Event> TraceReader::next() {
  while (const std::optional<Record> record = next_record()) {
    if (const Event* event = std::get_if<Event>(&*record)) return *event;
  }
  return std::nullopt;
}

std::optional<Record> TraceReader::next_record() {
  try {
    while (!cut_short_ && (at_ < bytes_.size() || load())) {
      const std::uint64_t tag = get(version_ == 1 ? index(Tag::kOperator) : kMostWord);
      finished_ = false;
      if (tag < index(Tag::kOperator)) return read_event(tag);
      if (std::optional<Record> record = read_sized(tag)) return record;
    }
    if (version_ > 1 && !finished_) cut_short_ = true;
  } catch (const EndOfFile&) {
    cut_short_ = true;
  }
  return std::nullopt;
}

// Adds up to `size` bytes of the file to `bytes_`, and returns how many there were.
std::size_t TraceReader::read_on(std::size_t size) {
  const std::size_t start = bytes_.size();
  while (bytes_.size() < start + size) {
    const std::size_t end = bytes_.size();
    bytes_.resize(std::min(end + kReadSize, start + size));
    const ssize_t got = read(file_.number(), &bytes_[end], bytes_.size() - end);
    if (got < 0 && errno != EINTR) refuse(os::describe(errno));
    bytes_.resize(end + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    if (got == 0) break;
  }
  return bytes_.size() - start;
}

// Between records, once `bytes_` is used up. False at the end of the file.
bool TraceReader::load() {
  bytes_.clear();
  at_ = 0;
  if (version_ == 1) return read_on(kReadSize) > 0;
  if (read_on(kBatchHeader) == 0) return false;
  if (bytes_.size() < kBatchHeader) throw EndOfFile();
  // Without a checksum of its own, a damaged length would pass for a file that is cut short.
  require(word_at(bytes_, 8) == crc32(0, std::string_view(bytes_).substr(0, 8)),
          "a checksum does not match");
  const std::size_t size = word_at(bytes_, 0);
  const std::uint32_t expected = word_at(bytes_, 4);
  require(size > 0 && size <= kLargestBatch.size(), "a number is out of range");
  bytes_.clear();
  whole_batch_ = read_on(size) == size;
  checksum_ = crc32(checksum_, bytes_);
  require(!whole_batch_ || checksum_ == expected, "a checksum does not match");
  if (bytes_.empty()) throw EndOfFile();
  return true;
}

void TraceReader::need(std::size_t size) {
  if (size <= bytes_.size() - at_) return;
  require(!whole_batch_, "a record runs past its batch");
  if (version_ == 1) {
    bytes_.erase(0, std::exchange(at_, 0));
    read_on(std::max(size, kReadSize));
  }
  if (size > bytes_.size() - at_) throw EndOfFile();
}

std::uint64_t TraceReader::get(std::uint64_t most) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 63; shift += 7) {
    if (at_ == bytes_.size()) need(1);
    const auto byte = static_cast<unsigned char>(bytes_[at_++]);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (value > most) break;
    if (byte < 0x80) return value;
  }
  refuse("it is corrupt: a number is out of range");
}

// A span that is to be added to `from`.
Duration TraceReader::get_span(Duration from) {
  return kTick * static_cast<std::int64_t>(get((kLongestJob - from) / kTick));
}

Bytes TraceReader::get_pages(Bytes most) {
  return kPage * static_cast<std::int64_t>(get(most / kPage));
}

PartId TraceReader::get_known_part() {
  const std::uint64_t id = get(kMostWord);
  require(id < parts_.size() && parts_[id], "it names a part that was never allocated");
  return static_cast<PartId>(id);
}

PartId TraceReader::get_live_part() {
  const PartId id = get_known_part();
  require(parts_[index(id)] > Bytes(), "it names a part that has been freed");
  return id;
}

Item TraceReader::get_new_part() {
  const std::uint64_t id = get(std::min(allocated_++ + kMostUnseenParts, kMostWord));
  const Bytes size = get_pages(kLargestPart);
  if (id >= parts_.size()) parts_.resize(id + 1);
  require(parts_[id] <= Bytes(), "a part is allocated twice");
  parts_[id] = size;
  live_ += size;
  require(size > Bytes() && live_ <= kMostLive, "a size is out of range");
  return {.part = static_cast<PartId>(id), .size = size};
}

void TraceReader::read_use(Item& item) {
  const unsigned flags = version_ == 1 ? 2 : 3;
  const std::uint64_t use = get((std::uint64_t{1} << (16 + flags)) - 1);
  item.operand = static_cast<std::uint16_t>(use >> flags);
  item.written = use / 2 % 2 == 1;
  item.trainable = use % 2 == 1;
  if (version_ == 1 || use / 4 % 2 == 0) return;
  const Bytes whole = *parts_[index(item.part)];
  item.offset = get_pages(whole);
  item.size = get_pages(whole - item.offset);
  require(item.size > Bytes(), "a size is out of range");
}

Event TraceReader::read_event(std::uint64_t tag) {
  require(tag / 4 % 4 <= index(Phase::kNoGrad), "an event has no such phase");
  Event event{.kind = static_cast<Event::Kind>(tag % 4),
              .phase = static_cast<Phase>(tag / 4 % 4),
              .origin = static_cast<Origin>(tag / 16)};
  event.time = time_ += get_span(time_);
  if (event.kind != Event::Kind::kFree) event.scope = static_cast<ScopeId>(get(kMostScopes));
  if (event.kind == Event::Kind::kBegin) {
    event.op = static_cast<OperatorId>(get(kMostWord));
    require(index(event.op) < operators_.size(), "an operator has no name");
  }
  items_.clear();
  const std::uint64_t count = event.kind == Event::Kind::kEnd ? 0 : get(kLargestBatch.size() / 16);
  require(count > 0 || event.kind == Event::Kind::kEnd, "an event has no parts");
  while (items_.size() < count) {
    Item& item = items_.emplace_back(
        event.kind == Event::Kind::kAllocate ? get_new_part() : Item{.part = get_live_part()});
    if (event.kind == Event::Kind::kFree) {
      live_ -= std::exchange(*parts_[index(item.part)], {});
    } else if (event.kind == Event::Kind::kBegin) {
      read_use(item);
    }
  }
  event.items = items_;
  now_ = std::max(now_, time_ + stalled_);
  return event;
}

// What is not understood, a whole record or the end of one, is from a later release and skipped.
std::optional<Record> TraceReader::read_sized(std::uint64_t tag) {
  const bool is_name = tag <= index(Tag::kName);
  const std::size_t size = get(is_name ? kLongestName : kLargestBatch.size());
  need(size);
  const std::size_t end = at_ + size;
  const std::optional<Record> record =
      tag <= index(Tag::kFinish) ? read_body(tag, end) : std::nullopt;
  require(at_ <= end, "a record is too short");
  at_ = end;
  now_ = std::max(now_, wall_time_);
  return record;
}

std::optional<Record> TraceReader::read_body(std::uint64_t tag, std::size_t end) {
  const std::string_view text = std::string_view(bytes_).substr(at_, end - at_);
  const auto get_bytes = [this](Bytes most) { return Bytes::of(get(most.size())); };
  switch (static_cast<Tag>(tag)) {
    case Tag::kOperator:
      operators_.emplace_back(text);
      break;
    case Tag::kTier:
      require(tiers_.size() < kMostTiers, "it has too many tiers");
      tiers_.emplace_back(text);
      break;
    case Tag::kName:
      names_.emplace_back(text);
      break;
    case Tag::kModule:
      module_ = static_cast<NameId>(get(names_.size() - 1));
      break;
    case Tag::kLabel: {
      const auto name = static_cast<NameId>(get(names_.size() - 1));
      items_.clear();
      for (std::uint64_t left = get(text.size()); left > 0; --left) {
        items_.push_back({.part = get_live_part()});
      }
      return Label{.name = name, .items = items_};
    }
    case Tag::kPlacement: {
      wall_time_ += get_span(wall_time_);
      const PartId part = get_known_part();
      const std::uint64_t where = get(kMostWord);
      const auto place = static_cast<Place>(where % 8);
      const bool in_tier = place != Place::kNone && place != Place::kResident;
      require(place <= Place::kReading && where / 8 < (in_tier ? tiers_.size() : 1),
              "a part is in no such place");
      return Placement{wall_time_, part, place, static_cast<TierId>(where / 8)};
    }
    case Tag::kStall: {
      wall_time_ += get_span(wall_time_);
      Stall stall{.end = wall_time_, .length = get_span(stalled_)};
      stalled_ += stall.length;
      require(stalled_ <= wall_time_, "the job stalls for longer than it runs");
      if (const std::uint64_t part = get(parts_.size()); part > 0) {
        require(parts_[part - 1].has_value(), "it names a part that was never allocated");
        stall.part = static_cast<PartId>(part - 1);
      }
      return stall;
    }
    case Tag::kConditions:
      wall_time_ += get_span(wall_time_);
      return *(conditions_ = Conditions{.budget = get_bytes(kMostBytes),
                                        .reserved = get_bytes(kMostBytes),
                                        .moved = get_bytes(kMostBytes),
                                        .link_speed = static_cast<double>(get(kMostBytes.size())),
                                        .mover_cpu = get_span({}),
                                        .cores = static_cast<int>(get(kMostCores))});
    case Tag::kFinish:
      finished_ = true;
      break;
  }
  return std::nullopt;
}

void TraceReader::require(bool sense, std::string_view otherwise) const {
  if (!sense) [[unlikely]] {
    refuse(std::format("it is corrupt: {}", otherwise));
  }
}

void TraceReader::refuse(std::string_view cause) const {
  throw Error(std::format("cannot read {}: {}.", path_.string(), cause));
}

}  // namespace tierline
