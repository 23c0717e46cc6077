#include "tierline/profiler/trace.h"

#include <gtest/gtest.h>

#include <array>

#include "support/failures.h"
#include "support/fuzzing.h"
#include "support/memory_tree.h"
#include "support/scratch_tree.h"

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

class TraceTest : public testing::Test {
 protected:
  std::string refusal(const std::string& contents) {
    tree.file("trace", contents);
    return message_of([&] {
      for (TraceReader reader(path); reader.next();) {
      }
    });
  }

  ScratchTree tree;
  std::filesystem::path path = tree.root() / "trace";
  std::string bytes = os::read_text(version1());
};

TEST_F(TraceTest, AVersion1FileStillOpens) {
  TraceReader reader(version1());
  EXPECT_EQ(read_known_events(reader), kEvents.size());
  EXPECT_EQ(reader.operators(), (std::vector<std::string>{"aten::mm", "aten::add_.Tensor"}));
  EXPECT_FALSE(reader.cut_short());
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
  EXPECT_LT(refused, rounds - (rounds / 10));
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
