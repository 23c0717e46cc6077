#include "tierline/offload/runtime.h"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <array>
#include <random>

#include "offload/fixed_runtime.h"
#include "support/failures.h"
#include "support/scratch_tree.h"
#include "tierline/allocator/machine.h"

namespace tierline {
namespace {

using os::Call;

class RuntimeTest : public testing::Test {
 protected:
  ScratchTree tree;
  FixedRuntime runtime{{{tree.root()}}};
};

TEST_F(RuntimeTest, WhatFitsNeverMoves) {
  const Range block = filled(kCapacity, 1);
  EXPECT_TRUE(holds(block, 1));
  EXPECT_EQ(resident(block), kCapacity);
  EXPECT_EQ(runtime.folder().written, Bytes());
}

TEST_F(RuntimeTest, ABlockLargerThanTheCapacityStreamsThroughRecycledFrames) {
  const Range block = filled(kCapacity * 3, 1);
  EXPECT_TRUE(holds(block, 1));
  fill(block, 2);
  EXPECT_TRUE(holds(block, 2));
  EXPECT_LE(runtime.peak(), kCapacity);
  EXPECT_LE(runtime.statistics().zeroed, kCapacity);
  // Spare frames lie just above the block. One that moves meanwhile may be counted twice.
  EXPECT_TRUE(eventually([&] { return resident({block.data(), GiB(1).size()}) <= kCapacity; }));
}

TEST_F(RuntimeTest, CleanCopiesAreNeverRewritten) {
  const Bytes size = kCapacity * 2;
  const Range block = filled(size, 1);
  for (int pass = 0; pass < 3; ++pass) EXPECT_TRUE(holds(block, 1));
  EXPECT_GT(runtime.folder().read, size);
  EXPECT_EQ(runtime.folder().written, size);

  poke(block.data(), peek(block.data()));
  for (int pass = 0; pass < 2; ++pass) EXPECT_TRUE(holds(block, 1));
  EXPECT_EQ(runtime.folder().written, size + kPart);
}

TEST_F(RuntimeTest, FramesAreGivenBackWhenTheCapacityShrinks) {
  const Range block = filled(kCapacity, 1);
  runtime.capacity = MiB(18);
  EXPECT_TRUE(eventually([&] { return resident({block.data(), GiB(1).size()}) <= MiB(18); }));
  EXPECT_TRUE(holds(block, 1));
}

TEST_F(RuntimeTest, AZeroedBlockIsBlankInUsedFramesAndCostsNothingUntilTouched) {
  evict_everything();
  const Range block = allocate(kCapacity * 2, true);
  EXPECT_EQ(resident(block), Bytes());
  EXPECT_TRUE(is_blank(block));
}

TEST_F(RuntimeTest, ALockedRangeStaysUntilItsLastUnlock) {
  const Range block = filled(kPart * 2, 1);
  evict_everything();
  ASSERT_EQ(resident(block), Bytes());

  // Two bytes, one in each part.
  const std::byte* middle = &block[kPart.size() - 1];
  tierline_lock(middle, 2, false);
  EXPECT_EQ(protection(&block.back()), "r-");
  tierline_lock(middle, 2, true);
  tierline_unlock(middle, 2);
  evict_everything();
  EXPECT_EQ(resident(block), kPart * 2);
  EXPECT_EQ(protection(&block.back()), "rw");

  tierline_unlock(middle, 2);
  evict_everything();
  EXPECT_EQ(resident(block), Bytes());
  EXPECT_TRUE(holds(block, 1));
}

TEST_F(RuntimeTest, APinOutlastsUnlocksAndEndsWithItsBlock) {
  for (int round = 0; round < 2; ++round) {
    const Range block = filled(kPart * 3, 1);
    ASSERT_STREQ(tierline_pin(block.data(), block.size()), nullptr);
    ASSERT_STREQ(tierline_pin(block.data(), block.size()), nullptr);
    tierline_unlock(block.data(), block.size());
    evict_everything();
    EXPECT_EQ(resident(block), kPart * 3);
    EXPECT_EQ(protection(block.data()), "rw");
    tierline_free(block.data());
  }
}

TEST_F(RuntimeTest, APinThatDoesNotFitIsRefusedAndTheJobGoesOn) {
  const Range block = filled(kCapacity, 1);
  const char* message = tierline_pin(block.data(), block.size());
  ASSERT_NE(message, nullptr);
  EXPECT_TRUE(mentions(message, "Raise --ram"));
  evict_everything();
  EXPECT_TRUE(holds(block, 1));
}

TEST_F(RuntimeTest, AFaultOutsideLiveBlocksIsNotServed) {
  const Range block = filled(MiB(1), 1);
  EXPECT_FALSE(tierline_fault(block.data() + block.size(), false));
  EXPECT_FALSE(tierline_fault(&tree, false));
  tierline_free(block.data());
  EXPECT_FALSE(tierline_fault(block.data(), false));
}

TEST_F(RuntimeTest, ImpossibleSizesAreDeclined) {
  for (const std::size_t size : {std::size_t{0}, std::size_t{1} << 50, SIZE_MAX / 2, SIZE_MAX}) {
    EXPECT_EQ(tierline_allocate(size, false), nullptr) << size;
    EXPECT_EQ(tierline_allocate_tensor(size, nullptr, kTierlineForward), nullptr) << size;
  }
}

TEST_F(RuntimeTest, AMappedFileIsItsOwnCleanCopyAndIsNeverChanged) {
  std::string bytes((kPart * 2).size() + 1000, 'x');
  const Range original = std::as_writable_bytes(std::span(bytes)).subspan(kPage.size());
  fill(original, 1);
  const std::string path = tree.file("weights", bytes);
  const os::Descriptor file(open(path.c_str(), O_RDONLY));
  const Range block(
      static_cast<std::byte*>(tierline_map_file(file.number(), kPage.count(), original.size())),
      original.size());
  EXPECT_TRUE(holds(block, 1));
  evict_everything();
  EXPECT_EQ(runtime.folder().held, Bytes());

  fill(block, 2);
  evict_everything();
  EXPECT_TRUE(holds(block, 2));
  EXPECT_TRUE(os::read_text(path) == bytes);
}

// Threads count in their own word of every page of a block twice the capacity, and read the word
// that they all share. Returns how often a word was not what had last been written to it.
int race_on_a_block() {
  constexpr std::size_t kThreads = 4;
  const Range block = allocate(kCapacity * 2, true);
  fill(block, 1);
  std::atomic<int> lost = 0;
  const auto work = [&](std::size_t thread) {
    std::mt19937 random(thread);
    std::vector<std::uint64_t> counts(block.size() / kPart.size());
    const auto visit = [&](std::size_t part, bool write) {
      for (std::size_t at = part * kPart.size(); at < (part + 1) * kPart.size();
           at += kPage.size()) {
        std::byte* own = &block[at + (8 * (thread + 1))];
        if (peek(&block[at]) != pattern(1, at) || peek(own) != counts[part]) ++lost;
        if (write) poke(own, counts[part] + 1);
      }
      counts[part] += write ? 1 : 0;
    };
    for (int step = 0; step < 150; ++step) visit(random() % counts.size(), random() % 3 != 0);
    for (std::size_t part = 0; part < counts.size(); ++part) visit(part, false);
  };
  std::array<std::thread, kThreads> threads;
  for (std::size_t at = 0; at < kThreads; ++at) threads[at] = std::thread(work, at);
  for (std::thread& thread : threads) thread.join();
  return lost;
}

TEST_F(RuntimeTest, ThreadsThatRaceWithEvictionLoseNoWrite) {
  EXPECT_EQ(race_on_a_block(), 0);
  EXPECT_GT(runtime.statistics().activity.evicted, kCapacity * 2);
  EXPECT_LE(runtime.peak(), kCapacity);
}

TEST(Runtime, WithoutWriteProtectionTheSameRaceLosesWrites) {
  const ScratchTree tree;
  const ScopedSaboteur saboteur(Call::kWriteProtect, os::kPretend);
  const FixedRuntime runtime({{tree.root()}});
  EXPECT_GT(race_on_a_block(), 0);
}

// Holds back transfers, so that a test can act while they are in flight.
class HeldTransferTest : public testing::Test {
 protected:
  void TearDown() override { held = std::nullopt; }

  int before(Call call) {
    if (call != held.load()) return 0;
    ++waiting;
    eventually([&] { return call != held.load(); });
    return 0;
  }

  // Returns the first part of a full memory, which is being written.
  Range start_a_write() {
    const Range oldest = filled(kPart, 1);
    filled(kCapacity - kPart, 0);
    held = Call::kWrite;
    runtime.capacity = kCapacity - kPart;
    EXPECT_TRUE(eventually([&] { return waiting > 0; }));
    EXPECT_EQ(protection(oldest.data()), "r-");
    return oldest;
  }

  // A block that takes the place of one freed in flight must not be disturbed by that transfer.
  void free_and_replace(Range block) {
    tierline_free(block.data());
    runtime.capacity = kCapacity * 2;
    const Range next = filled(kPart, 2);
    held = std::nullopt;
    EXPECT_TRUE(eventually([&] { return protection(block.data()) != "r-"; }));
    runtime.capacity = kCapacity;
    evict_everything();
    EXPECT_TRUE(holds(next, 2));
    tierline_free(next.data());
  }

  Bytes live() {
    Bytes total;
    for (const TierFigures& tier : runtime.statistics().tiers) total += tier.held;
    return total;
  }

  std::atomic<std::optional<Call>> held;
  std::atomic<int> waiting = 0;
  ScratchTree tree;
  ScopedSaboteur saboteur{[this](Call call, std::size_t&) { return before(call); }};
  FixedRuntime runtime{{{tree.root()}}};
};

TEST_F(HeldTransferTest, AWriteDuringACopyNeitherWaitsNorIsLost) {
  const Range block = start_a_write();
  fill(block, 2);
  EXPECT_EQ(runtime.folder().written, Bytes());
  held = std::nullopt;
  evict_everything();
  EXPECT_TRUE(holds(block, 2));
}

TEST_F(HeldTransferTest, ABlockMayBeFreedWhileItIsWritten) {
  free_and_replace(start_a_write());
  EXPECT_TRUE(eventually([&] { return live() == kCapacity - kPart; }));
}

TEST_F(HeldTransferTest, ABlockMayBeFreedWhileItIsRead) {
  const Range block = filled(kPart, 1);
  evict_everything();
  held = Call::kRead;
  TierlineScope scope{};
  const TierlineOperand operand{block.data(), block.size()};
  tierline_begin_operator(&scope, tierline_operator_id("use"), kTierlineForward, &operand, 1);
  ASSERT_TRUE(eventually([&] { return waiting > 0; }));
  free_and_replace(block);
  tierline_end_operator(&scope);
  EXPECT_TRUE(eventually([&] { return live() == Bytes(); }));
}

TEST(Runtime, SpillsAreStripedOverAllFolders) {
  ScratchTree tree;
  FixedRuntime runtime({{tree.folder("a")}, {tree.folder("b")}, {tree.folder("c")}});
  EXPECT_TRUE(holds(filled(kCapacity * 3, 1), 1));
  for (std::size_t at = 0; at < 3; ++at) EXPECT_GT(runtime.folder(at).read, Bytes()) << at;
}

TEST(Runtime, AFolderAtItsLimitLeavesTheRestToAnother) {
  ScratchTree tree;
  FixedRuntime runtime({{tree.folder("small"), kPart * 2}, {tree.folder("large")}});
  EXPECT_TRUE(holds(filled(kCapacity * 2, 1), 1));
  EXPECT_LE(runtime.folder(0).written, kPart * 2);
}

TEST(Runtime, ADiskThatFillsUpLeavesTheRestToAnother) {
  ScratchTree tree;
  std::atomic<int> writes = 0;
  const ScopedSaboteur saboteur(
      [&](Call call, std::size_t&) { return call == Call::kWrite && ++writes == 4 ? ENOSPC : 0; });
  FixedRuntime runtime({{tree.folder("a")}, {tree.folder("b")}});
  EXPECT_TRUE(holds(filled(kCapacity * 3, 1), 1));
  EXPECT_LT(std::min(runtime.folder(0).held, runtime.folder(1).held), kCapacity);
}

TEST(Runtime, DeclinesABlockThatMemoryAndDisksCouldNotHold) {
  const ScratchTree tree;
  const FixedRuntime runtime({{.path = tree.root(), .limit = GiB(1)}});
  const Bytes memory = machine_memory().total;
  EXPECT_EQ(tierline_allocate((memory + GiB(2)).size(), false), nullptr);
}

}  // namespace
}  // namespace tierline
