// Far tiers under the real runtime, above all for parts that are used in place.
#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <array>
#include <random>

#include "offload/child.h"
#include "offload/fixed_runtime.h"
#include "support/far.h"
#include "support/scratch_tree.h"
#include "tierline/allocator/nodes.h"

namespace tierline {
namespace {

class RuntimeFar : public testing::TestWithParam<TierKind> {
 protected:
  static constexpr Bytes kTable = kCapacity * 2;

  void SetUp() override {
    if (GetParam() == TierKind::kNode && !can_test_node()) GTEST_SKIP() << "mbind is denied";
    use_far_tier(std::nullopt);
    table = filled(kTable, 1);
  }

  void use_far_tier(std::optional<Bytes> limit) {
    Options options = runtime.get().options();
    if (GetParam() == TierKind::kNode) options.far_nodes = {{test_node(), limit}};
    if (GetParam() == TierKind::kPmem) options.pmem = {{test_pmem(tree.folder("pmem")), limit}};
    runtime.get().configure(options);
  }

  TierFigures far() { return runtime.folder(0); }
  TierFigures disk() { return runtime.folder(1); }

  Range part_at(std::size_t number) { return table.subspan(number * kPart.size(), kPart.size()); }

  // The kernel's word: only a far tier's mappings are shared.
  static bool is_in_place(Range part) { return protection(part.data(), 4) == "rw-s"; }

  // On an emulated processor, asking the kernel is enough work to pay for the next fetch.
  bool stays_in_place(Range part) {
    peek(&part[part.size() / 2]);
    return far().in_place > Bytes() && is_in_place(part);
  }

  // Reads the middle of all parts but the first in turn, until one stays in place.
  Range jump_until_in_place() {
    for (std::size_t jumps = 0; jumps < 20'000; ++jumps) {
      const Range part = part_at(1 + (jumps % ((kTable / kPart) - 1)));
      if (stays_in_place(part)) return part;
    }
    throw Error("no part was ever put in place");
  }

  Range first_part_in_place() {
    do {
      evict_everything();
      jump_until_in_place();
    } while (!stays_in_place(part_at(0)));
    return part_at(0);
  }

  ScratchTree tree;
  FixedRuntime runtime{{{tree.folder("spill")}}};
  Range table;
};

// For what does not depend on the kind, a real node is the only one worth the time.
class RuntimeInPlace : public RuntimeFar {};

std::string name_of_kind(const testing::TestParamInfo<TierKind>& each) {
  return each.param == TierKind::kNode ? "Node" : "Pmem";
}

const std::vector kFarKinds{TierKind::kPmem, TierKind::kNode};
INSTANTIATE_TEST_SUITE_P(, RuntimeFar, testing::ValuesIn(kFarKinds), name_of_kind);
INSTANTIATE_TEST_SUITE_P(, RuntimeInPlace,
                         testing::ValuesIn(kFarKinds.begin(),
                                           kFarKinds.begin() + (has_real_node() ? 2 : 1)),
                         name_of_kind);

TEST_P(RuntimeFar, TheDiskGetsOnlyWhatTheFarTierCannotHold) {
  EXPECT_TRUE(holds(table, 1));
  EXPECT_GE(far().written, kTable - kCapacity);
  EXPECT_EQ(disk().written, Bytes());

  use_far_tier(MiB(8));
  const Range more = filled(kTable, 2);
  EXPECT_TRUE(holds(more, 2));
  EXPECT_TRUE(holds(table, 1));
  EXPECT_LE(runtime.folder(1).peak, MiB(8));
  EXPECT_GT(runtime.folder(2).written, Bytes());
}

TEST_P(RuntimeFar, ThreadsThatJumpAboutKeepTheirStoresAndStopFetching) {
  constexpr std::size_t kPages = kTable / kPage;
  constexpr int kJumps = 200'000;
  const auto jump = [&](std::size_t word) {
    std::minstd_rand random(word);
    std::vector<std::uint64_t> counts(kPages);
    const auto counter = [&](std::size_t page) { return &table[(page * kPage.size()) + word]; };
    for (std::size_t page = 0; page < kPages; ++page) poke(counter(page), 0);
    for (int left = kJumps; left > 0; --left) {
      const std::size_t page = random() % kPages;
      ASSERT_EQ(peek(counter(page)), counts[page]);
      poke(counter(page), ++counts[page]);
    }
  };
  {
    const std::jthread other(jump, 8);
    jump(16);
  }
  EXPECT_TRUE(holds(table, 1));
  EXPECT_GE(far().peak_in_place, kTable - kCapacity - (kPart * 2));
  // Fetching each would come to half of all jumps.
  EXPECT_LT(far().read / kPart, kJumps / 20);
  EXPECT_LE(runtime.peak(), kCapacity);
}

TEST_P(RuntimeFar, APartInPlaceIsWhereTheKernelSaysFarMemoryIs) {
  const Range part = jump_until_in_place();
  runtime.get().lock(part.data() + KiB(64).size(), 1, false);
  if (GetParam() == TierKind::kNode) {
    EXPECT_TRUE(is_on_node(part, test_node()));
  } else {
    EXPECT_EQ(is_on_pmem(part), has_real_pmem());
  }
  EXPECT_EQ(
      runtime.statistics().tier_traits[2].emulated,
      GetParam() == TierKind::kNode ? is_home_node(memory_nodes(), test_node()) : !has_real_pmem());
}

TEST_P(RuntimeInPlace, AnOperatorFetchesAPartWithWhatWasStoredInPlace) {
  const Range part = jump_until_in_place();
  fill(part, 2);
  const TierlineOperand operand{part.data(), part.size()};
  TierlineScope scope{};
  tierline_begin_operator(&scope, 0, kTierlineForward, &operand, 1);
  EXPECT_TRUE(holds(part, 2));
  EXPECT_FALSE(is_in_place(part));
  tierline_end_operator(&scope);
}

TEST_P(RuntimeInPlace, PartsInUseComeBackOnceMemoryIsFree) {
  jump_until_in_place();
  runtime.capacity = kTable * 2;
  EXPECT_TRUE(eventually([&] { return holds(table, 1) && far().held == Bytes(); }));
}

TEST_P(RuntimeInPlace, PartsInDramAreNotWrittenOverAndOverMeanwhile) {
  jump_until_in_place();
  const Statistics before = runtime.statistics();
  const Bytes written = far().written;
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
  for (std::size_t at = 0; std::chrono::steady_clock::now() < end; ++at) {
    poke(&part_at(at % (kTable / kPart))[kPart.size() / 2], at);
  }
  const Bytes evicted = runtime.statistics().activity.evicted - before.activity.evicted;
  EXPECT_LE(far().written - written, (evicted * 3) + kCapacity);
}

TEST_P(RuntimeInPlace, ACapacityThatWaversMovesNextToNothing) {
  constexpr int kWaves = 20;
  const Range pinned = filled(kPart, 2);
  const auto wave = [&] {
    for (const Bytes capacity : {kCapacity - (kPart * 2), kCapacity}) {
      runtime.capacity = capacity;
      // A pin has the runtime look at its capacity at once.
      tierline_pin(pinned.data(), 1);
      ASSERT_TRUE(eventually([&] { return runtime.statistics().tiers[0].held <= capacity; }));
    }
    for (std::int64_t at = 0; at < kTable / kPart; ++at) poke(&part_at(at)[kPart.size() / 2], at);
  };
  jump_until_in_place();
  wave();
  const Bytes before = far().read;
  for (int left = kWaves; left > 0; --left) wave();
  // To fill the room each time would take two parts for each wave.
  EXPECT_LT((far().read - before) / kPart, kWaves);
}

TEST_P(RuntimeInPlace, SystemCallsWorkOnAPartInPlace) {
  const Range part = jump_until_in_place();
  std::byte* middle = &part[kPart.size() / 2];
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const os::Descriptor from(ends[0]);
  const os::Descriptor to(ends[1]);
  tierline_lock(middle, 16, true);
  EXPECT_TRUE(is_in_place(part));
  EXPECT_EQ(syscall(SYS_write, to.number(), middle, 8), 8);
  EXPECT_EQ(syscall(SYS_read, from.number(), middle + 8, 8), 8);
  tierline_unlock(middle, 16);
  EXPECT_EQ(peek(middle + 8), peek(middle));
}

TEST_P(RuntimeInPlace, APinnedPartIsInDram) {
  const Range part = jump_until_in_place();
  fill(part, 2);
  EXPECT_EQ(tierline_pin(&part[kPart.size() / 2], 1), nullptr);
  EXPECT_FALSE(is_in_place(part));
  EXPECT_TRUE(holds(part, 2));
}

TEST_P(RuntimeInPlace, APinIsRefusedWhileASystemCallHoldsThePartInPlace) {
  std::byte* middle = &jump_until_in_place()[kPart.size() / 2];
  tierline_lock(middle, 1, true);
  EXPECT_NE(tierline_pin(middle, 1), nullptr);
  tierline_unlock(middle, 1);
  EXPECT_EQ(tierline_pin(middle, 1), nullptr);
}

TEST_P(RuntimeInPlace, AFreedBlockLeavesNothingInPlaceAndIsNotTakenForResident) {
  jump_until_in_place();
  tierline_free(table.data());
  EXPECT_TRUE(eventually([&] { return far().held == Bytes(); }));
  table = filled(kTable, 2);
  EXPECT_TRUE(holds(table, 2));
}

TEST_P(RuntimeInPlace, ParentAndChildNeverSeeEachOthersStores) {
  for (const bool locked : {false, true}) {
    fill(table, 1);
    std::byte* middle = &jump_until_in_place()[kPart.size() / 2];
    if (locked) tierline_lock(middle, 1, true);
    const os::Descriptor go(eventfd(0, 0));
    Child child([&] {
      eventfd_t signal = 0;
      eventfd_read(go.number(), &signal);
      const bool as_at_the_fork = holds(table, 1);
      jump_until_in_place();
      fill(table, 3);
      return as_at_the_fork && holds(table, 3) ? 0 : 2;
    });
    jump_until_in_place();
    fill(table, 2);
    eventfd_write(go.number(), 1);
    EXPECT_EQ(child.wait().status, 0);
    EXPECT_TRUE(holds(table, 2));
    if (locked) tierline_unlock(middle, 1);
  }
}

TEST_P(RuntimeInPlace, ASnapshotKeepsItsMomentAndALaterOneSeesStoresInPlace) {
  const Range part = first_part_in_place();
  fill(part, 2);
  const Pages scratch(kScratch);
  const auto freeze = [&] { return runtime.get().freeze(part.data(), kPart, [](std::int64_t) {}); };
  const auto has = [&](Snapshot& snapshot, std::uint64_t seed) {
    bool right = false;
    snapshot.visit({}, kPart, scratch.range,
                   [&](const Snapshot::Run& run) { right = holds(run.bytes, seed); });
    return right;
  };
  std::unique_ptr<Snapshot> snapshot = freeze();
  const auto identity = snapshot->identity;
  jump_until_in_place();
  EXPECT_FALSE(stays_in_place(part));
  EXPECT_TRUE(has(*snapshot, 2));
  snapshot.reset();

  fill(first_part_in_place(), 3);
  snapshot = freeze();
  EXPECT_NE(snapshot->identity, identity);
  EXPECT_TRUE(has(*snapshot, 3));
}

TEST_P(RuntimeInPlace, DeferredWorkOnAPartInPlaceIsDoneBeforeItsNextReader) {
  static Range backstage;
  const Range part = jump_until_in_place();
  fill(part, 2);
  TierlineOperand operand{.address = part.data(), .size = part.size(), .written = true};
  ASSERT_TRUE(tierline_defer(1, &operand, 1, [](std::uint64_t id) {
    fill(backstage, holds(backstage, 2) ? 3 : 4);
    tierline_end_deferred(id);
  }));
  backstage = {static_cast<std::byte*>(const_cast<void*>(operand.address)), operand.size};
  EXPECT_TRUE(holds(part, 3));
}

}  // namespace
}  // namespace tierline
