// What every tier must do, and then what a tier in a folder must, and a far one.
#include "tierline/allocator/tier.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <csignal>
#include <thread>

#include "support/failures.h"
#include "support/far.h"
#include "support/pages.h"
#include "support/scratch_tree.h"
#include "tierline/allocator/arena.h"
#include "tierline/allocator/media.h"
#include "tierline/allocator/os/process.h"
#include "tierline/allocator/paced_tier.h"

namespace tierline {
namespace {

using os::Call;

constexpr Bytes kSize = KiB(64);

struct Kind {
  const char* name;
  std::unique_ptr<Tier> (*make)(const std::filesystem::path& folder, std::optional<Bytes> limit);
};

template <bool kDirect>
std::unique_ptr<Tier> make_disk(const std::filesystem::path& folder, std::optional<Bytes> limit) {
  const ScopedSaboteur saboteur(Call::kOpenDirect, kDirect ? 0 : EINVAL);
  auto tier = std::make_unique<FileTier>(disk_medium(folder), limit);
  EXPECT_EQ(tier->direct(), kDirect);
  return tier;
}

std::unique_ptr<Tier> make_paced(const std::filesystem::path& folder, std::optional<Bytes> limit) {
  return std::make_unique<PacedTier>(make_disk<true>(folder, limit), GiB(1));
}

std::unique_ptr<Tier> make_pmem(const std::filesystem::path& folder, std::optional<Bytes> limit) {
  return std::make_unique<FileTier>(pmem_medium(test_pmem(folder)), limit);
}

std::unique_ptr<Tier> make_node(const std::filesystem::path& /*folder*/,
                                std::optional<Bytes> limit) {
  return std::make_unique<FileTier>(node_medium(test_node()), limit);
}

void PrintTo(const Kind& kind, std::ostream* out) { *out << kind.name; }

constexpr std::array kDisks{Kind{"DirectDisk", make_disk<true>},
                            Kind{"BufferedDisk", make_disk<false>}, Kind{"PacedDisk", make_paced}};
constexpr std::array kFarTiers{Kind{"Pmem", make_pmem}, Kind{"Node", make_node}};

void store(const Extent& extent, std::uint64_t seed) {
  const Pages pages(kSize);
  fill(pages.range, seed);
  extent.write(pages.range);
}

// Reads into two pieces of different sizes, as into the frames of a part.
bool stores(const Extent& extent, std::uint64_t seed) {
  const Pages pages(kSize);
  const std::size_t cut = KiB(20).size();
  extent.read({}, std::array{pages.range.first(cut), pages.range.subspan(cut)});
  return holds(pages.range, seed);
}

class AnyTier : public testing::TestWithParam<Kind> {
 protected:
  void SetUp() override {
    if (GetParam().make == make_node && !can_test_node()) GTEST_SKIP() << "mbind is denied";
  }

  std::shared_ptr<Extent> stored(std::uint64_t seed) {
    std::shared_ptr<Extent> extent = tier->reserve(kSize);
    store(*extent, seed);
    return extent;
  }

  ScratchTree folder;
  std::unique_ptr<Tier> tier = GetParam().make(folder.root(), std::nullopt);
};

class FolderTier : public AnyTier {};

class FarTier : public AnyTier {
 protected:
  Arena arena;
};

INSTANTIATE_TEST_SUITE_P(, AnyTier, testing::ValuesIn(kDisks));
INSTANTIATE_TEST_SUITE_P(, FolderTier, testing::ValuesIn(kDisks));
INSTANTIATE_TEST_SUITE_P(Far, AnyTier, testing::ValuesIn(kFarTiers));
INSTANTIATE_TEST_SUITE_P(, FarTier, testing::ValuesIn(kFarTiers));

TEST_P(AnyTier, EachExtentKeepsTheLastBytesWrittenToIt) {
  const std::array extents{stored(1), stored(2), stored(3)};
  store(*extents[1], 4);
  EXPECT_TRUE(stores(*extents[0], 1));
  EXPECT_TRUE(stores(*extents[1], 4));
  EXPECT_TRUE(stores(*extents[2], 3));
}

TEST_P(AnyTier, ThreadsTransferAtOnce) {
  std::array<std::jthread, 4> threads;
  const std::array extents{stored(0), stored(0), stored(0), stored(0)};
  for (std::size_t at = 0; at < threads.size(); ++at) {
    threads[at] = std::jthread([&extent = *extents[at], at] {
      for (std::uint64_t seed = at * 10; seed < (at + 1) * 10; ++seed) {
        store(extent, seed);
        EXPECT_TRUE(stores(extent, seed));
      }
    });
  }
  for (std::jthread& thread : threads) thread.join();
}

TEST_P(AnyTier, SpaceWithinTheLimitIsReusedOnlyAfterItsLastOwnerLetsGo) {
  tier = GetParam().make(folder.root(), kSize * 2);
  const std::shared_ptr<Extent> kept = stored(1);
  std::shared_ptr<Extent> extent = stored(2);
  std::shared_ptr<Extent> second_owner = extent;
  extent.reset();
  EXPECT_EQ(tier->reserve(kPage), nullptr);
  second_owner.reset();
  EXPECT_EQ(tier->reserve(kSize + kPage), nullptr);
  EXPECT_TRUE(stores(*stored(3), 3));
  EXPECT_TRUE(stores(*kept, 1));
}

TEST_P(AnyTier, AnExtentOutlivesItsTier) {
  const std::shared_ptr<Extent> extent = stored(1);
  tier.reset();
  EXPECT_TRUE(stores(*extent, 1));
}

TEST_P(AnyTier, OnceDetachedItNeverWritesWhereTheParentDoes) {
  const std::shared_ptr<Extent> inherited = stored(1);
  tier->detach_from_parent();
  const std::shared_ptr<Extent> own = stored(2);
  EXPECT_TRUE(stores(*inherited, 1));
  EXPECT_TRUE(stores(*own, 2));
}

TEST(PacedTier, ReadsAndWritesOfAllThreadsShareItsRate) {
  const ScratchTree folder;
  PacedTier tier(make_disk<true>(folder.root(), std::nullopt), kSize * 100);
  const auto start = std::chrono::steady_clock::now();
  std::array<std::jthread, 4> threads;
  const std::array extents{tier.reserve(kSize), tier.reserve(kSize), tier.reserve(kSize),
                           tier.reserve(kSize)};
  for (std::size_t at = 0; at < threads.size(); ++at) {
    threads[at] = std::jthread([&extent = *extents[at], at] {
      store(extent, at);
      EXPECT_TRUE(stores(extent, at));
    });
  }
  for (std::jthread& thread : threads) thread.join();
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(80));
}

TEST_P(FolderTier, NoFileIsEverVisible) {
  int looks = 0;
  const ScopedSaboteur watcher([&](Call, std::size_t&) {
    EXPECT_TRUE(std::filesystem::is_empty(folder.root()));
    ++looks;
    return 0;
  });
  tier->detach_from_parent();
  EXPECT_TRUE(stores(*stored(1), 1));
  EXPECT_GE(looks, 4);
}

TEST_P(FolderTier, ShortAndInterruptedTransfersAreCompleted) {
  int calls = 0;
  const ScopedSaboteur saboteur([&](Call call, std::size_t& size) {
    if (call != Call::kRead && call != Call::kWrite) return 0;
    size = std::min(size, KiB(12).size());
    return ++calls % 3 == 0 ? EINTR : 0;
  });
  EXPECT_TRUE(stores(*stored(1), 1));
  EXPECT_GT(calls, 12);
}

TEST_P(FolderTier, AnInputOutputErrorNamesTheFolderAndIsNotTakenForAFullDisk) {
  const std::shared_ptr<Extent> extent = stored(1);
  const ScopedSaboteur saboteur(
      [](Call call, std::size_t&) { return call == Call::kMap ? 0 : EIO; });
  const std::string cause = " the spill file in " + folder.root().string() + ": Input/output error";
  EXPECT_TRUE(mentions(message_of([&] { stores(*extent, 1); }), "cannot read" + cause));
  EXPECT_TRUE(mentions(message_of([&] { store(*extent, 2); }), "cannot write" + cause));
  EXPECT_THROW(message_of<TierFull>([&] { store(*extent, 2); }), Error);
  tier->detach_from_parent();
  EXPECT_TRUE(mentions(message_of([&] { tier->reserve(kSize); }), "cannot create" + cause));
}

TEST_P(FolderTier, AReadThatEndsEarlyIsAnError) {
  EXPECT_TRUE(mentions(message_of([&] { stores(*tier->reserve(kSize), 1); }), "cannot read"));
}

TEST_P(FolderTier, EveryWayToRunOutOfSpaceIsAFullTierThatNamesTheFolder) {
  for (const int error : {ENOSPC, EDQUOT, EFBIG, 0}) {
    const ScopedSaboteur saboteur([error](Call call, std::size_t& size) {
      size = 0;
      return call == Call::kWrite ? error : 0;
    });
    EXPECT_TRUE(
        mentions(message_of<TierFull>([&] { stored(1); }),
                 folder.root().string() + ": " + os::describe(error != 0 ? error : ENOSPC)));
  }
}

TEST_P(FolderTier, OnceFullItHandsOutAllTheSpaceThatWasWrittenAndNoOther) {
  std::array written{stored(1), stored(2)};
  std::array refused{tier->reserve(kSize), tier->reserve(kSize), tier->reserve(kSize)};
  {
    const ScopedSaboteur saboteur(Call::kWrite, ENOSPC);
    EXPECT_THROW(store(*refused[0], 3), TierFull);
  }
  tier->stop_growing();
  // This hole is the better fit, but the disk has no blocks for it.
  refused[1].reset();
  EXPECT_EQ(tier->reserve(kSize), nullptr);
  written = {};
  written = {tier->reserve(kSize), tier->reserve(kSize)};
  EXPECT_TRUE(written[0] && written[1]);
  EXPECT_EQ(tier->reserve(kSize), nullptr);
}

TEST_P(FolderTier, ItsExtentsCannotBeUsedInPlace) { EXPECT_FALSE(stored(1)->can_map()); }

TEST_P(FarTier, AMappedExtentShowsItsBytesAndKeepsStores) {
  const std::array extents{stored(1), stored(2), stored(3)};
  const Range place = *arena.take(kSize);
  ASSERT_TRUE(extents[1]->can_map());
  extents[1]->map(place);
  EXPECT_TRUE(holds(place, 2));
  fill(place, 4);
  extents[1]->unmap(place);
  EXPECT_EQ(protection(place.data()), "--");
  EXPECT_TRUE(stores(*extents[0], 1));
  EXPECT_TRUE(stores(*extents[1], 4));
  EXPECT_TRUE(stores(*extents[2], 3));
}

TEST_P(FarTier, ItsPagesAreInFarMemoryAndNoPartOfTheResidentSize) {
  // Not a multiple of the 64 faults by which older kernels' counts lag.
  constexpr Bytes kMapped = MiB(34);
  const Pages pages(kMapped);
  fill(pages.range, 1);
  const std::shared_ptr<Extent> extent = tier->reserve(kMapped);
  extent->write(pages.range);
  const Range place = *arena.take(kMapped);
  // Code has pages too, so it runs once beforehand.
  extent->map(place);
  extent->unmap(place);
  const Bytes before = os::own_footprint().from_files;
  extent->map(place);
  EXPECT_NEAR(ratio(os::own_footprint().from_files - before, MiB(1)), 0, 0.25);
  EXPECT_TRUE(holds(place, 1));
  if (GetParam().make == make_node) {
    EXPECT_TRUE(is_on_node(place, test_node()));
    EXPECT_NE(is_on_node(pages.range, test_node()), has_real_node());
  } else {
    EXPECT_EQ(is_on_pmem(place), has_real_pmem());
    EXPECT_NE(tier->traits().emulated, has_real_pmem());
  }
  extent->unmap(place);
}

// The kernel answers a store beyond a file's end as it does one that finds no space.
class BusError : public testing::Test {
 protected:
  BusError() {
    medium.create = [this] { return os::UncachedFile::create(folder.root() / "far", {}); };
    extent = FileTier(medium, std::nullopt).reserve(kSize);
    store(*extent, 1);
  }

  void map_and_cut() {
    extent->map(place);
    std::filesystem::resize_file(folder.root() / "far", 0);
  }

  static void store_to_own_empty_file() {
    os::UncachedFile file = os::UncachedFile::create_in_memory("own");
    const int number = file.descriptor().number();
    poke(static_cast<std::byte*>(mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, number, 0)), 1);
  }

  ScratchTree folder;
  Medium medium = pmem_medium(folder.root());
  std::shared_ptr<Extent> extent;
  Arena arena;
  Range place = *arena.take(kSize);
};

TEST_F(BusError, InAPartInPlaceStopsTheJobWithOneMessage) {
  EXPECT_EXIT(
      (map_and_cut(), poke(&place[kPage.size()], 1)), testing::ExitedWithCode(1),
      "^tierline: cannot use the spill file in .* in place: its file system is full.*--pmem");
}

TEST_F(BusError, AnywhereElseIsTheProgramsOwn) {
  const auto with = [this](sighandler_t handler) {
    signal(SIGBUS, handler);
    map_and_cut();
  };
  const sighandler_t leave = [](int) { _exit(7); };
  EXPECT_EXIT((with(SIG_DFL), store_to_own_empty_file()), testing::KilledBySignal(SIGBUS), "^$");
  EXPECT_EXIT((with(leave), store_to_own_empty_file()), testing::ExitedWithCode(7), "^$");
  EXPECT_EXIT((with(leave), raise(SIGBUS)), testing::ExitedWithCode(7), "^$");
}

TEST_P(FarTier, AFailureToCreateItsFileNamesTheOption) {
  const ScopedSaboteur saboteur(GetParam().make == make_node ? Call::kBind : Call::kOpen, EPERM);
  const std::string message = message_of([&] { tier->reserve(kSize); });
  EXPECT_TRUE(mentions(message, "Operation not permitted"));
  EXPECT_TRUE(mentions(message, GetParam().make == make_node ? "--far-node" : "--pmem"));
}

TEST(FileTier, WhereRunningOutIsFatalItGrowsOnlyIntoFreeMemory) {
  const ScratchTree folder;
  Bytes free = kSize;
  Medium medium = disk_medium(folder.root());
  medium.free = [&] { return free; };
  medium.fatal_when_full = true;
  FileTier tier(medium, std::nullopt);
  std::shared_ptr<Extent> extent = tier.reserve(kSize);
  ASSERT_NE(extent, nullptr);
  free = {};
  EXPECT_EQ(tier.reserve(kSize), nullptr);
  extent.reset();
  EXPECT_NE(tier.reserve(kSize), nullptr);
}

}  // namespace
}  // namespace tierline
