#include "tierline/profiler/trace.h"

#include <gtest/gtest.h>

#include <array>
#include <format>
#include <functional>
#include <set>

#include "support/failures.h"
#include "support/fuzzing.h"
#include "support/memory_tree.h"
#include "support/scratch_tree.h"
#include "tierline/profiler/trace_format.h"

namespace tierline {
namespace {

using Kind = Event::Kind;
using std::chrono::microseconds;

// What version1.trace holds. That file never changes: users have traces like it.
constexpr std::array kWeight{Item{.part = PartId{0}, .size = MiB(2)},
                             Item{.part = PartId{1}, .size = KiB(64)}};
constexpr std::array kOutput{Item{.part = PartId{300}, .size = MiB(32)}};
constexpr std::array kOperands{Item{.part = PartId{0}, .trainable = true},
                               Item{.part = PartId{1}, .trainable = true},
                               Item{.part = PartId{300}, .operand = 65535, .written = true}};
constexpr std::array kFreed{Item{.part = PartId{300}}};
constexpr std::array kEvents{
    Event{.kind = Kind::kAllocate, .origin = Origin::kFile, .items = kWeight},
    Event{.kind = Kind::kAllocate,
          .time = microseconds(5),
          .scope = ScopeId{1},
          .phase = Phase::kNoGrad,
          .origin = Origin::kMalloc,
          .items = kOutput},
    Event{.kind = Kind::kBegin,
          .time = microseconds(1000),
          .scope = ScopeId{2},
          .phase = Phase::kBackward,
          .op = OperatorId{1},
          .items = kOperands},
    Event{.kind = Kind::kEnd, .time = microseconds(1000), .scope = ScopeId{2}},
    Event{.kind = Kind::kFree, .time = std::chrono::hours(24), .items = kFreed}};

constexpr std::size_t kHeaderSize = 16;

std::filesystem::path version1() {
  return std::filesystem::path(__FILE__).replace_filename("version1.trace");
}

std::filesystem::path version2() { return version1().replace_filename("version2.trace"); }

bool same(const Event& a, const Event& b) {
  return a.kind == b.kind && a.time == b.time && a.scope == b.scope && a.phase == b.phase &&
         a.origin == b.origin && a.op == b.op && std::ranges::equal(a.items, b.items);
}

// How many events there are. Each must be the one that kEvents has.
std::size_t read_known_events(TraceReader& reader) {
  std::size_t count = 0;
  for (; const std::optional<Event> event = reader.next(); ++count) {
    EXPECT_TRUE(same(*event, kEvents.at(count))) << "event " << count;
  }
  return count;
}

// What version2.trace holds. That file never changes either.
void write_version2(TraceWriter& writer) {
  constexpr std::array kSlice{Item{.part = PartId{0}, .size = KiB(8), .offset = MiB(1)}};
  writer.name_operator("aten::mm");
  writer.name_operator("aten::add_.Tensor");
  writer.name_tier("mapped files");
  writer.name_tier("/scratch");
  writer.add_name("h.0.mlp");
  writer.add_name("h.0.mlp.weight");
  writer.write(kEvents[0]);
  writer.write(Placement{microseconds(1), PartId{0}, Place::kStored, TierId{1}});
  writer.write(Label{NameId{2}, kWeight});
  writer.write(kEvents[1], NameId{1});
  writer.flush();
  writer.write(Placement{microseconds(10), PartId{0}, Place::kReading, TierId{1}});
  writer.write(Placement{microseconds(700), PartId{0}, Place::kResident});
  writer.write(Stall{microseconds(710), microseconds(700), PartId{0}});
  writer.write(Conditions{GiB(2), MiB(400), MiB(2), 3e9, microseconds(40), 2}, microseconds(800));
  writer.flush();
  writer.write(kEvents[2]);
  writer.write(kEvents[3]);
  writer.write(
      {.kind = Kind::kBegin, .time = microseconds(1000), .scope = ScopeId{1}, .items = kSlice});
  writer.write(Stall{microseconds(1800), microseconds(50)});
  writer.write(kEvents[4]);
  writer.finish();
}

const std::vector<std::string> kVersion2{
    "0: event 0 at 0 in '' 0+2097152@0 1+65536@0",
    "1: part 0 to place 3 of /scratch",
    "1: h.0.mlp.weight is 0 1",
    "5: event 0 at 5 in 'h.0.mlp' 300+33554432@0",
    "10: part 0 to place 4 of /scratch",
    "700: part 0 to place 1 of mapped files",
    "710: stall of 700 for 0",
    "800: 2.00 GiB less 400.00 MiB, 2.00 MiB at 3e+09, 40 on 2 cores",
    "1700: event 2 at 1000 in '' 0+0@0 1+0@0 300+0@0",
    "1700: event 3 at 1000 in ''",
    "1700: event 2 at 1000 in '' 0+8192@1048576",
    "1800: stall of 50 for -1",
    "86400000750: event 1 at 86400000000 in '' 300+0@0"};

std::string describe(const Record& record, const TraceReader& reader) {
  const auto ticks = [](Duration time) { return time / microseconds(1); };
  std::string text = std::format("{}: ", ticks(reader.wall_time()));
  if (const auto* event = std::get_if<Event>(&record)) {
    text += std::format("event {} at {} in '{}'", index(event->kind), ticks(event->time),
                        reader.names().at(index(reader.module())));
    for (const Item& item : event->items) {
      text += std::format(" {}+{}@{}", index(item.part), item.size.count(), item.offset.count());
    }
  } else if (const auto* move = std::get_if<Placement>(&record)) {
    text += std::format("part {} to place {} of {}", index(move->part), index(move->place),
                        reader.tiers().empty() ? "" : reader.tiers().at(index(move->tier)));
  } else if (const auto* stall = std::get_if<Stall>(&record)) {
    text += std::format("stall of {} for {}", ticks(stall->length),
                        stall->part ? static_cast<int>(*stall->part) : -1);
  } else if (const auto* label = std::get_if<Label>(&record)) {
    text += reader.names().at(index(label->name)) + " is";
    for (const Item& item : label->items) text += std::format(" {}", index(item.part));
  } else {
    const auto& now = std::get<Conditions>(record);
    text +=
        std::format("{} less {}, {} at {}, {} on {} cores", now.budget.str(), now.reserved.str(),
                    now.moved.str(), now.link_speed, ticks(now.mover_cpu), now.cores);
  }
  return text;
}

std::vector<std::string> describe_all(TraceReader& reader) {
  std::vector<std::string> lines;
  while (const std::optional<Record> record = reader.next_record()) {
    lines.push_back(describe(*record, reader));
  }
  return lines;
}

// A file of one batch, with the right checksums.
std::string sealed(const std::string& records) {
  std::string header;
  const auto add = [&](std::size_t word) {
    for (int byte = 0; byte < 4; ++byte) header += static_cast<char>(word >> (8 * byte));
  };
  add(records.size());
  add(trace_format::crc32(0, records));
  add(trace_format::crc32(0, header));
  return "TIERLINE TRACE\n\2" + header + records;
}

// The records of a file, without the headers of its batches.
std::string unsealed(std::string_view file) {
  std::string records;
  for (file.remove_prefix(kHeaderSize); !file.empty();) {
    const std::size_t size = static_cast<unsigned char>(file[0]);
    records += file.substr(trace_format::kBatchHeader, size);
    file.remove_prefix(trace_format::kBatchHeader + size);
  }
  return records;
}

class TraceTest : public testing::Test {
 protected:
  std::string refusal(const std::string& contents) {
    tree.file("trace", contents);
    return message_of([&] {
      for (TraceReader reader(path); reader.next();) {
      }
    });
  }

  std::string refusal_of(const std::function<void(TraceWriter&)>& write) {
    TraceWriter writer(path);
    writer.name_operator("aten::mm");
    writer.write(kEvents[0]);
    write(writer);
    writer.finish();
    return refusal(os::read_text(path));
  }

  ScratchTree tree;
  std::filesystem::path path = tree.root() / "trace";
  std::string bytes = os::read_text(version1());
  std::string bytes2 = os::read_text(version2());
};

TEST_F(TraceTest, AVersion1FileStillOpens) {
  TraceReader reader(version1());
  EXPECT_EQ(read_known_events(reader), kEvents.size());
  EXPECT_EQ(reader.operators(), (std::vector<std::string>{"aten::mm", "aten::add_.Tensor"}));
  EXPECT_FALSE(reader.cut_short());
}

TEST_F(TraceTest, AVersion1FileLongerThanOneReadOpensWhole) {
  // The names and two allocations, and then the call and a new name, many times over.
  std::string file = bytes.substr(0, 0x3e);
  for (int call = 0; call < 20'000; ++call) file += bytes.substr(0x3e, 0x12) + "\x40\x03new";
  TraceReader reader(tree.file("trace", file));
  EXPECT_EQ(describe_all(reader).size(), 2 + (2 * 20'000U));
  EXPECT_EQ(std::ranges::count(reader.operators(), "new"), 20'000);
  EXPECT_FALSE(reader.cut_short());
}

TEST_F(TraceTest, AVersion2FileStillOpensAndIsWhatTheWriterWrites) {
  TraceWriter writer(path);
  write_version2(writer);
  EXPECT_EQ(os::read_text(path), bytes2);
  TraceReader reader(version2());
  EXPECT_EQ(describe_all(reader), kVersion2);
  EXPECT_FALSE(reader.cut_short());
}

TEST_F(TraceTest, ConditionsAreTheLatestBeforeTheEvent) {
  TraceReader reader(version2());
  std::vector<int> cores;
  while (reader.next()) cores.push_back(reader.conditions() ? reader.conditions()->cores : 0);
  EXPECT_EQ(cores, (std::vector{0, 0, 2, 2, 2, 2}));
  EXPECT_EQ(reader.conditions()->reserved, MiB(400));
}

TEST_F(TraceTest, TheChecksumIsZlibs) {
  EXPECT_EQ(trace_format::crc32(trace_format::crc32(0, "1234"), "56789"), 0xcbf43926U);
}

TEST_F(TraceTest, Version2CutAtAnyLengthGivesTheWholeRecordsBeforeTheCut) {
  std::size_t records = 0;
  for (std::size_t size = kHeaderSize; size < bytes2.size(); ++size) {
    TraceReader reader(tree.file("trace", bytes2.substr(0, size)));
    const std::vector<std::string> lines = describe_all(reader);
    ASSERT_TRUE(std::ranges::starts_with(kVersion2, lines)) << size;
    ASSERT_LE(lines.size() - records, 1U) << size;
    records = lines.size();
    ASSERT_TRUE(reader.cut_short()) << size;
  }
  EXPECT_EQ(records, kVersion2.size());
}

TEST_F(TraceTest, Version2CorruptAtAnyByteOrShortOfABatchIsRefusedByName) {
  const std::string expected = path.string() + ": it is corrupt: a checksum";
  for (std::size_t at = kHeaderSize; at < bytes2.size(); ++at) {
    for (const int flip : {0x01, 0x80}) {
      std::string corrupt = bytes2;
      corrupt[at] = static_cast<char>(corrupt[at] ^ flip);
      ASSERT_TRUE(mentions(refusal(corrupt), expected)) << at;
    }
  }
  const auto batch_at = [&](std::size_t at) {
    return trace_format::kBatchHeader + static_cast<unsigned char>(bytes2[at]);
  };
  const std::size_t second = kHeaderSize + batch_at(kHeaderSize);
  EXPECT_TRUE(mentions(refusal(bytes2.erase(second, batch_at(second))), expected));
}

TEST_F(TraceTest, RecordsAndFieldsOfLaterReleasesAreSkipped) {
  using namespace std::string_literals;
  const std::string later = "\x7f\x02\xff\xff\xc0\x02\x00"s + "\x43\x03\x00\xff\xff"s;
  TraceReader reader(tree.file("trace", sealed(later + unsealed(bytes2))));
  EXPECT_EQ(describe_all(reader), kVersion2);
}

TEST_F(TraceTest, EventsThatMakeNoSenseAreRefused) {
  const auto event = [&](Kind kind, Item item, ScopeId scope = {}) {
    return refusal_of([&](TraceWriter& writer) {
      writer.write({.kind = kind, .scope = scope, .items = std::span(&item, 1)});
    });
  };
  EXPECT_TRUE(mentions(event(Kind::kAllocate, {PartId{1}, kPage}), "allocated twice"));
  EXPECT_TRUE(mentions(event(Kind::kAllocate, {PartId{2}, {}}), "out of range"));
  EXPECT_TRUE(mentions(event(Kind::kAllocate, {PartId{2}, GiB(1024)}), "out of range"));
  EXPECT_TRUE(mentions(event(Kind::kAllocate, {PartId{1 << 30}, kPage}), "out of range"));
  EXPECT_TRUE(mentions(event(Kind::kBegin, {PartId{2}}), "never allocated"));
  EXPECT_TRUE(mentions(event(Kind::kBegin, {PartId{1}}, ScopeId{1 << 30}), "out of range"));
  EXPECT_TRUE(mentions(event(Kind::kBegin, {PartId{1}, KiB(8), KiB(60)}), "out of range"));
  EXPECT_TRUE(mentions(event(Kind::kFree, {PartId{2}}), "never allocated"));
  const auto free_twice = [](TraceWriter& writer) {
    for (int time = 0; time < 2; ++time) writer.write({.kind = Kind::kFree, .items = kWeight});
  };
  EXPECT_TRUE(mentions(refusal_of(free_twice), "has been freed"));
  const auto record = [&](auto each) {
    return refusal_of([&](TraceWriter& writer) { writer.write(each); });
  };
  EXPECT_TRUE(mentions(record(Event{.kind = Kind::kAllocate}), "no parts"));
  EXPECT_TRUE(mentions(record(Placement{.place = Place::kStored}), "no such place"));
  EXPECT_TRUE(mentions(record(Stall{.length = microseconds(1)}), "longer than it runs"));
  EXPECT_TRUE(mentions(record(Label{NameId{1}, kWeight}), "out of range"));
  // Version 1 too: its last record is a free.
  EXPECT_TRUE(mentions(refusal(bytes + bytes.substr(0x50)), "has been freed"));
}

TEST_F(TraceTest, Version2ForgedAtRandomIsRefusedOrMakesSense) {
  const MemoryTree memory;
  path = memory.root() / "trace";
  const unsigned rounds = fuzz_rounds(2000);
  unsigned refused = 0;
  for (unsigned seed = 0; seed < rounds; ++seed) {
    std::mt19937 random(seed);
    write_file(path, sealed(mangled(unsealed(bytes2), random)));
    try {
      TraceReader reader(path);
      std::set<PartId> live;
      while (const std::optional<Record> record = reader.next_record()) {
        ASSERT_FALSE(describe(*record, reader).empty()) << seed;
        const Event* event = std::get_if<Event>(&*record);
        for (const Item& item : event != nullptr ? event->items : std::span<const Item>()) {
          ASSERT_NE(live.contains(item.part), event->kind == Kind::kAllocate) << seed;
          if (event->kind == Kind::kAllocate) live.insert(item.part);
          if (event->kind == Kind::kFree) live.erase(item.part);
        }
      }
    } catch (const Error& error) {
      ASSERT_TRUE(mentions(error.what(), path.string())) << seed;
      ++refused;
    }
  }
  EXPECT_GT(refused, rounds / 10);
  EXPECT_LT(refused, rounds);
}

TEST_F(TraceTest, WhatIsWrittenIsReadBack) {
  const std::vector<std::string> names{"", std::string("any\0\n\xff", 6) + std::string(200, 'x')};
  TraceWriter writer(path);
  for (const std::string& name : names) writer.name_operator(name);
  for (const Event& event : kEvents) writer.write(event);
  writer.flush();
  TraceReader reader(path);
  EXPECT_EQ(read_known_events(reader), kEvents.size());
  EXPECT_EQ(reader.operators(), names);
}

TEST_F(TraceTest, ALongTraceTakesUnderTenBytesAnEventAndItsClockDoesNotDrift) {
  constexpr int kCalls = 10'000;
  constexpr Duration kGap(200'700);
  const std::array operands{Item{.part = PartId{1000}}, Item{.part = PartId{2000}, .operand = 1}};
  TraceWriter writer(path);
  writer.name_operator("aten::mm");
  for (const Item& item : operands) {
    writer.write({.kind = Kind::kAllocate, .items = std::array{Item{item.part, kPage}}});
  }
  for (int call = 1; call <= kCalls; ++call) {
    const Duration time = kGap * call;
    writer.write({.kind = Kind::kBegin, .time = time, .scope = ScopeId{1}, .items = operands});
    writer.write({.kind = Kind::kEnd, .time = time, .scope = ScopeId{1}});
  }
  EXPECT_GT(std::filesystem::file_size(path), kHeaderSize) << "a killed job would leave nothing";
  writer.flush();
  EXPECT_LT(std::filesystem::file_size(path), 2 * kCalls * 10U);

  TraceReader reader(path);
  Duration last{};
  while (const std::optional<Event> event = reader.next()) last = event->time;
  EXPECT_EQ(last, kGap * kCalls);
}

TEST_F(TraceTest, CutAtAnyLengthItGivesTheWholeEventsBeforeTheCut) {
  std::size_t events = 0;
  std::size_t clean_cuts = 0;
  for (std::size_t size = 0; size <= bytes.size(); ++size) {
    SCOPED_TRACE(size);
    if (size < kHeaderSize) {
      EXPECT_TRUE(mentions(refusal(bytes.substr(0, size)), "not a Tierline trace"));
      continue;
    }
    TraceReader reader(tree.file("trace", bytes.substr(0, size)));
    const std::size_t found = read_known_events(reader);
    EXPECT_EQ(found, reader.cut_short() || clean_cuts < 3 ? events : ++events);
    clean_cuts += reader.cut_short() ? 0 : 1;
  }
  // After the header, each of the two names, and each event.
  EXPECT_EQ(clean_cuts, 3 + kEvents.size());
  EXPECT_EQ(events, kEvents.size());
}

TEST_F(TraceTest, CorruptAtAnyByteItIsRefusedOrGivesWellFormedEvents) {
  int refused = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    for (const int flip : {0x01, 0x0c, 0x40, 0x80, 0xff}) {
      std::string corrupt = bytes;
      corrupt[at] = static_cast<char>(corrupt[at] ^ flip);
      std::filesystem::remove(path);
      try {
        TraceReader reader(tree.file("trace", corrupt));
        ASSERT_GE(at, kHeaderSize);
        while (const std::optional<Event> event = reader.next()) {
          ASSERT_TRUE(event->phase <= Phase::kNoGrad && event->origin <= Origin::kMalloc) << at;
          ASSERT_TRUE(event->kind != Kind::kBegin || index(event->op) < reader.operators().size());
        }
      } catch (const Error& error) {
        EXPECT_TRUE(mentions(error.what(), path.string()));
        refused += at >= kHeaderSize ? 1 : 0;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

TEST_F(TraceTest, MangledAtRandomItIsRefusedOrGivesWellFormedEventsInOrder) {
  const MemoryTree memory;
  path = memory.root() / "trace";
  const unsigned rounds = fuzz_rounds(2000);
  unsigned refused = 0;
  for (unsigned seed = 0; seed < rounds; ++seed) {
    std::mt19937 random(seed);
    write_file(path, mangled(bytes, random, kHeaderSize));
    try {
      TraceReader reader(path);
      for (Duration last{}; const std::optional<Event> event = reader.next(); last = event->time) {
        const auto has_size = [](const Item& item) { return item.size >= Bytes(); };
        ASSERT_TRUE(event->time >= last && std::ranges::all_of(event->items, has_size)) << seed;
        ASSERT_TRUE(event->phase <= Phase::kNoGrad && event->origin <= Origin::kMalloc) << seed;
        ASSERT_TRUE(event->kind != Kind::kBegin || index(event->op) < reader.operators().size());
      }
    } catch (const Error& error) {
      ASSERT_TRUE(mentions(error.what(), path.string())) << seed;
      ++refused;
    }
  }
  RecordProperty("refused", std::to_string(refused));
  EXPECT_GT(refused, rounds / 10);
  EXPECT_LT(refused, rounds);
}

TEST_F(TraceTest, NumbersOutOfRangeAreRefused) {
  const std::string header = bytes.substr(0, kHeaderSize);
  EXPECT_TRUE(mentions(refusal(header + '\3' + std::string(20, '\x80')), "corrupt"));
  // Ends that are each 17 years after the last, until the clock would overflow.
  std::string centuries = header;
  for (int end = 0; end < 20; ++end) centuries += "\x03\xff\xff\xff\xff\xff\xff\x7f\x01";
  EXPECT_TRUE(mentions(refusal(centuries), "corrupt"));
}

TEST_F(TraceTest, ANewerVersionAsksForAnUpgrade) {
  bytes[kHeaderSize - 1] = kTraceVersion + 1;
  EXPECT_TRUE(mentions(refusal(bytes), "Upgrade Tierline"));
}

TEST_F(TraceTest, APathThatCannotBeUsedIsNamed) {
  const std::string absent = tree.root() / "absent" / "trace";
  EXPECT_TRUE(mentions(message_of([&] { const TraceReader reader(absent); }), absent));
  EXPECT_TRUE(mentions(message_of([&] { const TraceWriter writer(absent); }), absent));
  EXPECT_TRUE(mentions(message_of([] { const TraceWriter writer("/dev/full"); }), "No space left"));
}

}  // namespace
}  // namespace tierline
