#include <gtest/gtest.h>

#include <map>

#include "offload/fixed_runtime.h"
#include "support/scratch_tree.h"
#include "tierline/profiler/trace.h"

namespace tierline {
namespace {

// The sums that a trace leads to.
struct Replayed {
  explicit Replayed(const std::filesystem::path& path) : reader(path) {
    while (const std::optional<Record> record = reader.next_record()) {
      if (const auto* event = std::get_if<Event>(&*record)) {
        for (const Item& item : event->items) {
          if (event->kind == Event::Kind::kAllocate) parts[item.part].first = item.size;
          if (event->kind == Event::Kind::kBegin) uses.push_back(item);
        }
        if (event->kind == Event::Kind::kBegin) module = reader.names()[index(reader.module())];
      } else if (const auto* move = std::get_if<Placement>(&*record)) {
        auto& [size, place] = parts[move->part];
        left[std::exchange(place, move->place)] += size;
      } else if (const auto* stall = std::get_if<Stall>(&*record)) {
        stalled += stall->length;
        unexplained += stall->part ? Duration() : stall->length;
      } else if (const auto* label = std::get_if<Label>(&*record)) {
        labelled[reader.names()[index(label->name)]] += label->items.size();
      }
    }
  }

  TraceReader reader;
  std::map<PartId, std::pair<Bytes, Place>> parts;
  std::map<Place, Bytes> left;
  std::map<std::string, std::size_t> labelled;
  std::vector<Item> uses;
  std::string module;
  Duration stalled{};
  Duration unexplained{};
};

class RecorderTest : public testing::Test {
 protected:
  void start_trace() {
    Options options = runtime.get().options();
    options.trace = path;
    runtime.get().configure(options);
    tierline_free(tierline_allocate_tensor(kPart.size(), nullptr, kTierlineForward));
  }

  ScratchTree tree;
  std::filesystem::path path = tree.root() / "trace";
  FixedRuntime runtime{{{tree.root()}}};
};

TEST_F(RecorderTest, ATraceAddsUpToTheStatistics) {
  start_trace();
  const Range block = filled(kCapacity * 2, 1);
  EXPECT_TRUE(holds(block, 1));
  tierline_free(block.data());
  ASSERT_TRUE(eventually([&] { return runtime.statistics().tiers[0].held == Bytes(); }));
  runtime.get().report();

  const Statistics figures = runtime.statistics();
  Replayed trace(path);
  EXPECT_FALSE(trace.reader.cut_short());
  EXPECT_EQ(trace.reader.tiers().back(), figures.tier_names.back());
  EXPECT_GE(trace.left[Place::kReading], kCapacity);
  EXPECT_EQ(trace.left[Place::kReading], figures.tiers.back().read);
  EXPECT_EQ(trace.left[Place::kWriting], figures.tiers.back().written);
  EXPECT_NEAR(seconds(trace.stalled), seconds(figures.activity.stalled), 2e-6);
  EXPECT_EQ(trace.unexplained, Duration());
  const Conditions last = *trace.reader.conditions();
  EXPECT_EQ(last.budget - last.reserved, kCapacity);
  EXPECT_EQ(last.moved, trace.left[Place::kReading] + trace.left[Place::kWriting]);
  EXPECT_GT(last.link_speed, static_cast<double>(last.moved.count()) / seconds(figures.elapsed));
  EXPECT_GE(last.cores, 1);
}

TEST_F(RecorderTest, ATraceThatStartsLateKnowsWhereThePartsAreAndIsWrittenWhileTheJobRuns) {
  filled(kCapacity * 2, 1);
  start_trace();
  ASSERT_TRUE(eventually([&] { return Replayed(path).reader.conditions().has_value(); }));
  ASSERT_TRUE(eventually([&] { return Replayed(path).left[Place::kNone] >= kCapacity * 2; }));
  EXPECT_TRUE(Replayed(path).reader.cut_short());
}

TEST_F(RecorderTest, AnOperatorHasItsModuleAndTheRangesOfItsOperands) {
  const std::uint32_t module = tierline_name_id("mlp");
  start_trace();
  const Range block = allocate((kPart * 2) + KiB(1));
  tierline_label(block.data(), block.size(), tierline_name_id("mlp.weight"));
  const std::array operands{TierlineOperand{block.data(), block.size()},
                            TierlineOperand{&block[kPart.size() - 5000], 10'000}};
  TierlineScope scope{};
  EXPECT_EQ(tierline_set_module(module), 0U);
  tierline_begin_operator(&scope, tierline_operator_id("op"), kTierlineForward, operands.data(), 2);
  tierline_end_operator(&scope);
  EXPECT_EQ(tierline_set_module(0), module);
  runtime.get().report();

  Replayed trace(path);
  EXPECT_EQ(trace.module, "mlp");
  EXPECT_EQ(trace.labelled["mlp.weight"], 3U);
  std::vector<std::pair<Bytes, Bytes>> ranges;
  ranges.reserve(trace.uses.size());
  for (const Item& item : trace.uses) ranges.emplace_back(item.offset, item.size);
  EXPECT_EQ(ranges, (decltype(ranges){{}, {}, {}, {kPart - KiB(8), KiB(8)}, {{}, KiB(8)}}));
}

}  // namespace
}  // namespace tierline
