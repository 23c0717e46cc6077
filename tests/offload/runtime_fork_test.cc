#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <array>

#include "offload/child.h"
#include "offload/fixed_runtime.h"
#include "support/scratch_tree.h"

namespace tierline {
namespace {

// Lets one process wait for another.
class Gate {
 public:
  void open() { eventfd_write(event_.number(), 1); }
  void pass() {
    eventfd_t count = 0;
    eventfd_read(event_.number(), &count);
  }

 private:
  os::Descriptor event_{eventfd(0, 0)};
};

testing::AssertionResult succeeds(Child child) {
  const Child::Ending ending = child.wait();
  return testing::AssertionResult(ending.status == 0)
         << "status " << ending.status << ": " << ending.errors;
}

enum class Mode : std::uint8_t { kSharing, kEvicted };

void PrintTo(Mode mode, std::ostream* out) {
  *out << (mode == Mode::kSharing ? "Sharing" : "Evicted");
}

// At the fork there is a block in each state, and memory is under or over half full.
class ForkTest : public testing::TestWithParam<Mode> {
 protected:
  void SetUp() override {
    stored = filled(MiB(5), 1);
    clean = filled(MiB(3), 2);
    evict_everything();
    if (GetParam() == Mode::kEvicted) filled(kCapacity / 2, 0);
    ASSERT_TRUE(holds(clean, 2));
    dirty = filled(MiB(3), 3);
    untouched = allocate(kPart, true);
    small = {static_cast<std::byte*>(tierline_allocate_tensor(8, nullptr, kTierlineForward)), 8};
    fill(small, 4);
    ASSERT_EQ(resident(stored), Bytes());
  }

  [[nodiscard]] bool as_at_the_start() const {
    return holds(stored, 1) && holds(clean, 2) && holds(dirty, 3) && holds(small, 4) &&
           is_blank(untouched);
  }

  // Spills the new bytes too, into whatever space the old copies have set free.
  void overwrite(std::uint64_t seed) {
    for (const Range block : {stored, clean, dirty, untouched, small}) fill(block, seed);
    evict_everything();
  }

  [[nodiscard]] bool overwritten(std::uint64_t seed) const {
    return std::ranges::all_of(std::array{stored, clean, dirty, untouched, small},
                               [seed](Range block) { return holds(block, seed); });
  }

  ScratchTree tree;
  FixedRuntime runtime{{{tree.root()}}};
  Range stored;
  Range clean;
  Range dirty;
  Range untouched;
  Range small;
};

INSTANTIATE_TEST_SUITE_P(, ForkTest, testing::Values(Mode::kSharing, Mode::kEvicted));

TEST_P(ForkTest, TheChildHasFramesOnlyIfTheyFitTwice) {
  const Bytes expected = GetParam() == Mode::kSharing ? MiB(6) : Bytes();
  EXPECT_TRUE(succeeds(Child([&] { return resident(clean) + resident(dirty) != expected; })));
}

TEST_P(ForkTest, TheChildSeesTheMomentOfTheForkWhileTheParentOverwritesAndSpills) {
  Gate gate;
  Child child([&] {
    gate.pass();
    return !as_at_the_start();
  });
  overwrite(5);
  gate.open();
  EXPECT_TRUE(succeeds(std::move(child)));
  EXPECT_TRUE(overwritten(5));
}

TEST_P(ForkTest, TheChildsWritesAndSpillsStayPrivate) {
  EXPECT_TRUE(succeeds(Child([&] {
    overwrite(5);
    return !overwritten(5) || runtime.peak() > kCapacity;
  })));
  EXPECT_TRUE(as_at_the_start());
}

TEST_P(ForkTest, AGrandchildKeepsItsViewAfterItsParentHasGone) {
  Gate gate;
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const os::Descriptor verdicts(ends[0]);
  EXPECT_TRUE(succeeds(Child([&] {
    fill(dirty, 6);
    const Child grandchild([&] {
      gate.pass();
      const char verdict = holds(stored, 1) && holds(clean, 2) && holds(dirty, 6) ? 'y' : 'n';
      return write(ends[1], &verdict, 1) != 1;
    });
    overwrite(7);
    return 0;
  })));
  close(ends[1]);
  // A fork is when the copies of children that are gone are let go at the latest.
  Child([] { return 0; }).wait();
  overwrite(5);
  gate.open();
  char verdict = '?';
  EXPECT_EQ(read(verdicts.number(), &verdict, 1), 1);
  EXPECT_EQ(verdict, 'y');
}

TEST_P(ForkTest, AChildGivesUpInheritedFramesOnceTheJobIsShortOfMemory) {
  EXPECT_TRUE(succeeds(Child([&] {
    runtime.job_pressed = true;
    return !eventually([&] { return resident(clean) + resident(dirty) == Bytes(); }) ||
           !as_at_the_start();
  })));
}

TEST_P(ForkTest, OtherThreadsMayAllocateAndFaultMeanwhile) {
  const Bytes size = GetParam() == Mode::kSharing ? kPart : kCapacity / 2;
  const auto churn = [size](const std::stop_token& stop) {
    for (std::uint64_t seed = 10; !stop.stop_requested(); ++seed) {
      void* cell = tierline_allocate_tensor(8, nullptr, kTierlineForward);
      const Range block = filled(size, seed);
      EXPECT_TRUE(holds(block, seed));
      tierline_free(block.data());
      tierline_free(cell);
    }
  };
  const std::array threads{std::jthread(churn), std::jthread(churn)};
  for (int round = 0; round < 8; ++round) {
    EXPECT_TRUE(as_at_the_start());
    EXPECT_TRUE(succeeds(Child([&] {
      tierline_free(tierline_allocate_tensor(8, nullptr, kTierlineForward));
      return !as_at_the_start() || !holds(filled(kPart * 2, 9), 9);
    })));
  }
}

TEST(Fork, SpaceThatAChildKeptIsReusedOnceItHasGone) {
  const ScratchTree tree;
  // Room for the copies of one generation of the block, and not of two.
  const FixedRuntime runtime({{tree.root(), kCapacity * 3}});
  const Range block = filled(kCapacity * 2, 1);
  EXPECT_TRUE(succeeds(Child([] { return 0; })));
  fill(block, 2);
  EXPECT_TRUE(holds(block, 2));
}

}  // namespace
}  // namespace tierline
