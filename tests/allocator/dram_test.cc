#include "tierline/allocator/dram.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

#include "support/failures.h"
#include "support/pages.h"

namespace tierline {
namespace {

class DramTest : public testing::Test {
 protected:
  Range backed(Bytes size, bool zeroed = false) {
    const Range range = *arena.take(size);
    dram.back(range, zeroed);
    return range;
  }

  // The arena hands out its low addresses first.
  Bytes in_the_kernel() { return resident(arena.whole().first(MiB(256).size())); }

  Arena arena;
  Dram dram{arena, Geometry{}};
};

TEST_F(DramTest, ARangeIsResidentAndWritableOnlyWhileBacked) {
  const Range range = backed(MiB(5));
  EXPECT_EQ(resident(range), MiB(5));
  EXPECT_EQ(protection(&range.back()), "rw");
  EXPECT_EQ(dram.frames(), 3);
  dram.unback(range);
  EXPECT_EQ(resident(range), Bytes());
  EXPECT_EQ(protection(range.data()), "--");
}

TEST_F(DramTest, RecyclingKeepsTheBytesAndTakesNoFreshMemory) {
  const Range first = backed(MiB(2));
  fill(first, 1);
  dram.unback(first);
  const Range second = backed(MiB(2));
  EXPECT_TRUE(holds(second, 1));
  EXPECT_EQ(protection(second.data()), "rw");
  EXPECT_EQ(dram.zeroed(), MiB(2));
  EXPECT_EQ(in_the_kernel(), MiB(2));
}

TEST_F(DramTest, AFrameIsLackingOnlyIfOthersWouldHaveToMakeWayForIt) {
  dram.set_limit(MiB(8));
  dram.shelve(backed(MiB(3)));
  dram.unback(backed(MiB(1) + KiB(512)));
  EXPECT_EQ(dram.lacking(KiB(512)), std::nullopt);
  backed(KiB(1792));
  backed(KiB(1792));
  ASSERT_EQ(dram.held(), MiB(8));
  EXPECT_EQ(dram.lacking(KiB(512)), KiB(512));
  EXPECT_EQ(dram.lacking(MiB(4)), MiB(2));
  for (const Bytes size : {MiB(1), MiB(2), MiB(3), MiB(3) + KiB(512)}) {
    EXPECT_EQ(dram.lacking(size), std::nullopt) << size.str();
  }
}

TEST_F(DramTest, TheFramesThatHaveBeenSpareForLongestMakeWay) {
  dram.set_limit(MiB(3));
  const Range small = backed(MiB(1));
  const Range huge = backed(MiB(2));
  dram.unback(small);
  dram.unback(huge);
  backed(KiB(512));
  backed(MiB(2));
  EXPECT_EQ(dram.zeroed(), MiB(3) + KiB(512));
}

TEST_F(DramTest, AZeroedBlockShowsNothingOfAnEarlierOne) {
  const Range first = backed(MiB(3));
  std::ranges::fill(first, std::byte{0xff});
  dram.unback(first);
  const Range second = backed(MiB(5), true);
  EXPECT_EQ(std::string_view(reinterpret_cast<char*>(second.data()), second.size())
                .compare(std::string(second.size(), '\0')),
            0);
  EXPECT_EQ(dram.zeroed(), MiB(5));
}

TEST_F(DramTest, StagedFramesAppearReadOnlyAndInOrder) {
  const Range range = *arena.take(MiB(3));
  const Dram::Staged frames = dram.stage(MiB(3));
  ASSERT_EQ(frames.size(), 2U);
  fill(frames[0], 1);
  fill(frames[1], 2);
  EXPECT_EQ(protection(range.data()), "--");
  dram.install(frames, range, os::Access::kRead);
  EXPECT_EQ(protection(range.data()), "r-");
  EXPECT_TRUE(holds(range.first(MiB(2).size()), 1));
  EXPECT_TRUE(holds(range.last(MiB(1).size()), 2));
}

TEST_F(DramTest, LoweringTheLimitReturnsSpareFramesAndNoOthers) {
  const Range kept = backed(MiB(2));
  fill(kept, 1);
  dram.unback(backed(MiB(8)));
  dram.set_limit(MiB(6));
  EXPECT_EQ(in_the_kernel(), MiB(6));
  dram.set_limit(Bytes());
  EXPECT_EQ(in_the_kernel(), MiB(2));
  EXPECT_TRUE(holds(kept, 1));
}

TEST_F(DramTest, DiscardedFramesAreNotRecycled) {
  dram.discard(backed(MiB(3)));
  EXPECT_EQ(dram.held(), Bytes());
  EXPECT_EQ(dram.frames(), 0);
  EXPECT_EQ(in_the_kernel(), Bytes());
}

TEST_F(DramTest, AShelvedBlockComesBackWithoutASystemCall) {
  const Range block = backed(MiB(3));
  const ScopedSaboteur no_calls([](os::Call, std::size_t&) { return ENOMEM; });
  dram.shelve(block);
  EXPECT_FALSE(dram.unshelve(MiB(2)));
  EXPECT_EQ(dram.unshelve(MiB(3)).value().data(), block.data());
  EXPECT_FALSE(dram.unshelve(MiB(3)));
}

TEST_F(DramTest, TheOldestShelvedBlockIsBrokenUpBeforeFreshMemoryIsTaken) {
  const Range older = backed(MiB(4));
  const Range newer = backed(MiB(6));
  dram.shelve(older);
  dram.shelve(newer);
  backed(MiB(2));
  EXPECT_EQ(dram.zeroed(), MiB(10));
  EXPECT_FALSE(dram.unshelve(MiB(4)));
  EXPECT_TRUE(dram.unshelve(MiB(6)));
}

TEST_F(DramTest, RandomSequencesKeepBytesAndStayWithinTheLimit) {
  constexpr Bytes kLimit = MiB(16);
  dram.set_limit(kLimit);
  std::mt19937 random(1);
  std::vector<std::pair<Range, int>> blocks;
  Bytes used;
  for (int step = 0; step < 200; ++step) {
    const Bytes size = KiB(512) * static_cast<std::int64_t>(1 + (random() % 9));
    if (used + size <= kLimit) {
      const std::optional<Range> shelved = dram.unshelve(size);
      blocks.emplace_back(shelved ? *shelved : backed(size), step);
      fill(blocks.back().first, step);
      used += size;
    } else {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      const auto [range, seed] = blocks.back();
      blocks.pop_back();
      ASSERT_TRUE(holds(range, seed)) << "step " << step;
      used -= Bytes::of(range.size());
      if (random() % 2 == 0) {
        dram.shelve(range);
      } else {
        dram.unback(range);
        arena.give(range);
      }
    }
    ASSERT_LE(dram.held(), kLimit) << "step " << step;
    if (step % 20 == 0) {
      ASSERT_EQ(in_the_kernel(), dram.held()) << "step " << step;
    }
  }
}

TEST_F(DramTest, ARefusedMappingNamesTheLimitToRaise) {
  const ScopedSaboteur saboteur(os::Call::kRemap, ENOMEM);
  EXPECT_TRUE(mentions(message_of([&] { backed(MiB(2)); }), "vm.max_map_count"));
}

TEST_F(DramTest, FramesThatStaySpareForAWholePeriodGoBackToTheKernel) {
  const Range shelved = backed(MiB(6));
  const Range reused = backed(MiB(3));
  dram.unback(backed(MiB(4)));
  dram.shelve(shelved);
  dram.shelve(reused);
  dram.release_idle();
  EXPECT_EQ(in_the_kernel(), MiB(13));
  dram.shelve(*dram.unshelve(MiB(3)));
  dram.release_idle();
  EXPECT_EQ(in_the_kernel(), MiB(3));
  EXPECT_EQ(dram.held(), MiB(3));
  EXPECT_EQ(dram.frames(), 2);
}

}  // namespace
}  // namespace tierline
