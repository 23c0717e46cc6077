#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "offload/child.h"
#include "offload/fixed_runtime.h"
#include "support/scratch_tree.h"

namespace tierline {
namespace {

// Adds one to the seed of the pattern in `target`, if `source` has the pattern that it expects.
class Increment {
 public:
  static Increment& of(Range target, Range source = {}, std::uint64_t source_seed = 0) {
    const std::scoped_lock lock(mutex_);
    Increment& made = all_.emplace_back();
    made.id_ = all_.size();
    made.operands_ = {{{.address = target.data(), .size = target.size(), .written = true},
                       {.address = source.data(), .size = source.size()}}};
    made.source_seed_ = source_seed;
    return made;
  }

  bool put_off() { return tierline_defer(id_, operands_.data(), operands_.size(), run); }

  std::atomic<bool> started = false;

 private:
  static void run(std::uint64_t id) {
    std::unique_lock lock(mutex_);
    Increment& work = all_[id - 1];
    lock.unlock();
    if (work.started.exchange(true)) return;
    const auto range = [&](std::size_t at) {
      return Range(static_cast<std::byte*>(const_cast<void*>(work.operands_[at].address)),
                   work.operands_[at].size);
    };
    const std::uint64_t step = holds(range(1), work.source_seed_) ? pattern(1, 0) - 1 : 0;
    for (std::size_t at = 0; at < range(0).size(); at += kPage.size()) {
      poke(&range(0)[at], peek(&range(0)[at]) + step);
    }
    tierline_end_deferred(id);
  }

  static inline std::mutex mutex_;
  static inline std::deque<Increment> all_;
  std::uint64_t id_ = 0;
  std::array<TierlineOperand, 2> operands_{};
  std::uint64_t source_seed_ = 0;
};

class DeferredTest : public testing::Test {
 protected:
  ScratchTree scratch;
  FixedRuntime runtime{{{.path = scratch.root()}}};
};

TEST_F(DeferredTest, WorkWaitsUntilItsOperandIsReachedInAnyWay) {
  const std::vector<std::function<void(Range)>> ways{
      [](Range block) { peek(&block.back() - 7); },
      [](Range block) { poke(block.data() + 8, 1); },
      [](Range block) {
        tierline_lock(block.data(), 1, false);
        EXPECT_EQ(protection(block.data()).front(), 'r');
        tierline_unlock(block.data(), 1);
      },
      [](Range block) {
        TierlineScope scope{};
        const TierlineOperand operand{.address = block.data(), .size = block.size()};
        tierline_begin_operator(&scope, tierline_operator_id("read"), {}, &operand, 1);
        tierline_end_operator(&scope);
      },
      [&](Range block) { runtime.get().freeze(block.data(), kPage, {}); },
      [](Range block) {
        EXPECT_EQ(Child([&] { return holds(block, 2) ? 0 : 1; }).wait().status, 0);
      },
  };
  for (const auto& way : ways) {
    const Range block = filled(MiB(5), 1);
    Increment& work = Increment::of(block);
    ASSERT_TRUE(work.put_off());
    evict_everything();
    EXPECT_FALSE(work.started);
    way(block);
    EXPECT_TRUE(work.started);
    EXPECT_TRUE(holds(block, 2));
    tierline_free(block.data());
  }
}

TEST_F(DeferredTest, WhatItReadsMayBeOverwrittenOrFreedMeanwhile) {
  const Range target = filled(MiB(3), 1);
  const Range overwritten = filled(MiB(3), 7);
  ASSERT_TRUE(Increment::of(target, overwritten, 7).put_off());
  fill(overwritten, 8);
  Increment& second = Increment::of(target, overwritten, 8);
  ASSERT_TRUE(second.put_off());
  tierline_free(overwritten.data());
  evict_everything();
  EXPECT_FALSE(second.started);
  EXPECT_TRUE(holds(target, 3));
  tierline_free(target.data());
  EXPECT_EQ(runtime.statistics().tiers[0].held, Bytes());
}

TEST_F(DeferredTest, ToFreeWhatItWritesFinishesIt) {
  const Range block = filled(MiB(3), 1);
  Increment& work = Increment::of(block);
  ASSERT_TRUE(work.put_off());
  tierline_free(block.data());
  EXPECT_TRUE(work.started);
}

TEST_F(DeferredTest, WorkOnTheSameBytesKeepsItsOrderAndNeighboursWait) {
  const Range block = allocate(kPart * 2);
  const Range left = block.first(MiB(3).size());
  const Range right = block.subspan(left.size());
  fill(left, 1);
  fill(right, 1);
  Increment& first = Increment::of(left);
  ASSERT_TRUE(first.put_off() && Increment::of(right).put_off());
  EXPECT_FALSE(first.started);
  ASSERT_TRUE(Increment::of(left).put_off());
  EXPECT_TRUE(first.started);
  EXPECT_TRUE(holds(left, 3) && holds(right, 2));
}

TEST_F(DeferredTest, WhatIsLockedFrozenOrInASlabCannotWait) {
  const Range block = filled(kPart, 1);
  tierline_lock(block.data(), 1, false);
  EXPECT_FALSE(Increment::of(block).put_off());
  tierline_unlock(block.data(), 1);
  const auto frozen = runtime.get().freeze(block.data(), kPart, {});
  EXPECT_FALSE(Increment::of(block).put_off());
  auto* cell = static_cast<std::byte*>(tierline_allocate_tensor(8, nullptr, kTierlineForward));
  EXPECT_FALSE(Increment::of({cell, 8}).put_off());
  EXPECT_TRUE(holds(block, 1));
}

TEST_F(DeferredTest, NoThreadSeesItHalfDoneWhileMemoryIsShort) {
  constexpr std::uint64_t kRounds = 12;
  std::vector<Range> blocks(8);
  std::ranges::generate(blocks, [] { return filled(MiB(5), 0); });
  std::atomic<std::uint64_t> promised = 0;
  std::atomic<int> stale = 0;
  const auto read = [&](const std::stop_token& stop, unsigned seed) {
    for (std::mt19937 chance(seed); !stop.stop_requested();) {
      const std::uint64_t least = promised;
      const Range block = blocks[chance() % blocks.size()];
      const std::size_t at = chance() % (block.size() / kPage.size()) * kPage.size();
      if (peek(&block[at]) < pattern(least, at)) ++stale;
    }
  };
  {
    const std::array readers{std::jthread(read, 1), std::jthread(read, 2)};
    while (promised < kRounds) {
      for (const Range block : blocks) {
        // A reader's fault locks a part for a moment.
        Increment& work = Increment::of(block);
        ASSERT_TRUE(eventually([&] { return work.put_off(); }));
      }
      ++promised;
    }
  }
  EXPECT_EQ(stale, 0);
  for (const Range block : blocks) EXPECT_TRUE(holds(block, kRounds));
  EXPECT_GT(runtime.folder().read, Bytes());
  EXPECT_LE(runtime.peak(), kCapacity);
}

}  // namespace
}  // namespace tierline
