#include <algorithm>
#include <cmath>
#include <utility>

#include "tierline/profiler/trace.h"
#include "tierline/profiler/trace_format.h"

namespace tierline {
namespace {

using namespace trace_format;

constexpr std::size_t kFlushAt = KiB(64).size();

void put(std::string& bytes, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

void put_word(std::string& bytes, std::size_t at, std::size_t value) {
  for (std::size_t byte = 0; byte < 4; ++byte)
    bytes[at + byte] = static_cast<char>(value >> (8 * byte));
}

// Moves `clock` on by whole ticks, so that it does not drift, and returns them.
std::uint64_t advance(Duration& clock, Duration to) {
  const std::int64_t ticks = std::max(to - clock, Duration()) / kTick;
  clock += kTick * ticks;
  return static_cast<std::uint64_t>(ticks);
}

}  // namespace

TraceWriter::TraceWriter(const std::filesystem::path& path)
    : path_(path), file_(os::create_file(path)), batch_(kBatchHeader, '\0') {
  os::append(file_, std::string(kMagic) + static_cast<char>(kTraceVersion), path_);
}

void TraceWriter::name_operator(std::string_view name) {
  write_sized(index(Tag::kOperator), name.substr(0, kLongestName));
}

void TraceWriter::name_tier(std::string_view name) {
  write_sized(index(Tag::kTier), name.substr(0, kLongestName));
}

void TraceWriter::add_name(std::string_view name) {
  write_sized(index(Tag::kName), name.substr(0, kLongestName));
}

void TraceWriter::write(const Event& event, NameId module) {
  const bool in_module = event.kind == Event::Kind::kAllocate || event.kind == Event::Kind::kBegin;
  if (in_module && std::exchange(module_, module) != module) {
    write_numbers(index(Tag::kModule), {index(module)});
  }
  put(batch_, index(event.kind) + (4 * index(event.phase)) + (16 * index(event.origin)));
  put(batch_, advance(time_, event.time));
  if (event.kind != Event::Kind::kFree) put(batch_, index(event.scope));
  if (event.kind == Event::Kind::kBegin) put(batch_, index(event.op));
  if (event.kind != Event::Kind::kEnd) put(batch_, event.items.size());
  for (const Item& item : event.items) {
    put(batch_, index(item.part));
    if (event.kind == Event::Kind::kAllocate) put(batch_, item.size.size() / kPage.size());
    if (event.kind == Event::Kind::kBegin) {
      const bool partly = item.size > Bytes();
      put(batch_, (item.operand * 8U) + (partly ? 4 : 0) + (item.written ? 2 : 0) +
                      (item.trainable ? 1 : 0));
      if (!partly) continue;
      put(batch_, item.offset.size() / kPage.size());
      put(batch_, item.size.size() / kPage.size());
    }
  }
  end_record();
}

void TraceWriter::write(const Placement& placement) {
  write_numbers(index(Tag::kPlacement), {advance(wall_time_, placement.time), index(placement.part),
                                         index(placement.place) + (8 * index(placement.tier))});
}

void TraceWriter::write(const Stall& stall) {
  exactly_stalled_ += stall.length;
  write_numbers(index(Tag::kStall),
                {advance(wall_time_, stall.end), advance(stalled_, exactly_stalled_),
                 stall.part ? index(*stall.part) + 1 : 0});
}

void TraceWriter::write(const Label& label) {
  body_.clear();
  put(body_, index(label.name));
  put(body_, label.items.size());
  for (const Item& item : label.items) put(body_, index(item.part));
  write_sized(index(Tag::kLabel), body_);
}

void TraceWriter::write(const Conditions& conditions, Duration wall_time) {
  write_numbers(
      index(Tag::kConditions),
      {advance(wall_time_, wall_time), conditions.budget.size(), conditions.reserved.size(),
       conditions.moved.size(), static_cast<std::uint64_t>(std::llround(conditions.link_speed)),
       static_cast<std::uint64_t>(conditions.mover_cpu / kTick),
       static_cast<std::uint64_t>(conditions.cores)});
}

void TraceWriter::flush() {
  const std::string_view bytes = batch_;
  if (bytes.size() == kBatchHeader) return;
  const std::uint32_t checksum = crc32(checksum_, bytes.substr(kBatchHeader));
  put_word(batch_, 0, bytes.size() - kBatchHeader);
  put_word(batch_, 4, checksum);
  put_word(batch_, 8, crc32(0, bytes.substr(0, 8)));
  os::append(file_, bytes, path_);
  checksum_ = checksum;
  batch_.resize(kBatchHeader);
}

void TraceWriter::finish() {
  write_sized(index(Tag::kFinish), {});
  flush();
}

void TraceWriter::write_numbers(std::size_t tag, std::initializer_list<std::uint64_t> numbers) {
  body_.clear();
  for (const std::uint64_t number : numbers) put(body_, number);
  write_sized(tag, body_);
}

void TraceWriter::write_sized(std::size_t tag, std::string_view body) {
  put(batch_, tag);
  put(batch_, body.size());
  batch_ += body;
  end_record();
}

void TraceWriter::end_record() {
  if (batch_.size() >= kFlushAt) flush();
}

}  // namespace tierline
