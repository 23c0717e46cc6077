// A device's tier with the real scheduler, arena and disks. Times are on its modelled clock.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "offload/lazy_device.h"
#include "support/scratch_tree.h"

namespace tierline {
namespace {

using testing::HasSubstr;

constexpr Bytes kTensor = KiB(256);

class DeviceTierTest : public testing::Test {
 protected:
  std::vector<PartId> make(int count) {
    std::vector<PartId> ids;
    ids.reserve(count);
    for (int at = 0; at < count; ++at) ids.push_back(device.make(kTensor, at).value());
    return ids;
  }

  void read(const std::vector<PartId>& ids, Duration each = {}) {
    for (std::size_t at = 0; at < ids.size(); ++at) device.use(ids[at], at, at, each);
  }

  ScratchTree tree;
  FixedRuntime runtime{{{tree.root()}}};
  LimitedHost host{runtime.get()};
  LazyDevice device{host};
};

TEST_F(DeviceTierTest, TakesNothingOfTheHostWhileTensorsFit) {
  read(make(30));
  EXPECT_EQ(device.wrong(), 0);
  EXPECT_EQ(device.registered(), Bytes());
  EXPECT_EQ(device.figures().outside, MiB(3));
}

TEST_F(DeviceTierTest, UsesNoDiskWhileTheArenaHasRoomAndCopiesUnchangedTensorsOnce) {
  const std::vector<PartId> ids = make(100);
  for (int step = 0; step < 4; ++step) read(ids);
  EXPECT_EQ(device.wrong(), 0);
  EXPECT_GT(device.figures().pinned.read, kTensor * 200);
  EXPECT_LE(device.figures().pinned.written, kTensor * 100);
  EXPECT_EQ(device.figures().disk.written, Bytes());
}

TEST_F(DeviceTierTest, HidesTheCopiesOfAStepThatRepeats) {
  const std::vector<PartId> ids = make(100);
  // The link needs a quarter of this for each tensor.
  const Duration each = std::chrono::milliseconds(1);
  for (int step = 0; step < 3; ++step) read(ids, each);
  const Activity before = device.figures().activity;
  read(ids, each);
  EXPECT_GT(device.figures().activity.prefetched - before.prefetched, kTensor * 60);
  EXPECT_EQ(device.figures().activity.stalled, before.stalled);
}

TEST_F(DeviceTierTest, ATensorMayBeLargerThanTheArena) {
  host.most = MiB(2);
  const PartId first = device.make(MiB(6), 1).value();
  const PartId second = device.make(MiB(6), 2).value();
  device.use(first, 1, 3);
  device.use(second, 2, 2);
  device.use(first, 3, 3);
  EXPECT_EQ(device.wrong(), 0);
  EXPECT_EQ(device.registered(), MiB(2));
}

TEST_F(DeviceTierTest, GivesTheArenaBackWhileTheJobLeavesTheDeviceAlone) {
  const std::vector<PartId> ids = make(100);
  ASSERT_GT(device.registered(), MiB(16));
  host.most = MiB(4);
  EXPECT_TRUE(eventually([&] { return device.registered() == MiB(4); }));
  read(ids);
  EXPECT_EQ(device.wrong(), 0);
}

TEST_F(DeviceTierTest, GivesBackAnArenaThatHasLainEmptyOnceTheHostWantsIt) {
  host.wants_spare = true;
  const std::vector<PartId> ids = make(100);
  EXPECT_EQ(device.figures().disk.written, Bytes());
  for (const PartId id : ids) device.free(id);
  EXPECT_EQ(device.wrong(), 0);
  EXPECT_TRUE(eventually([&] { return device.registered() <= MiB(8); }));
}

TEST_F(DeviceTierTest, RemapsScatteredMemoryRatherThanEvictForALargeTensor) {
  const std::vector<PartId> ids = make(30);
  for (std::size_t at = 0; at < ids.size(); at += 2) device.free(ids[at]);
  ASSERT_TRUE(device.make(MiB(3), 0));
  EXPECT_EQ(device.remappings(), 1);
  EXPECT_EQ(device.figures().activity.evicted, Bytes());
}

TEST_F(DeviceTierTest, RefusesOperandsThatExceedTheBudgetAndLosesNothing) {
  const std::array ids{device.make(MiB(5), 0).value(), device.make(MiB(5), 1).value()};
  {
    const auto locked = device.tier().lock();
    const std::array parts{static_cast<std::uint32_t>(ids[0]), static_cast<std::uint32_t>(ids[1])};
    EXPECT_FALSE(device.tier().acquire(parts));
    const std::string message = device.tier().shortfall("aten::mm", MiB(10));
    EXPECT_THAT(message, HasSubstr("aten::mm needs 10.00 MiB"));
    EXPECT_THAT(message, HasSubstr("Raise --vram to 11M"));
  }
  read({ids.begin(), ids.end()});
  EXPECT_EQ(device.wrong(), 0);
}

class DeviceWalk : public DeviceTierTest, public testing::WithParamInterface<unsigned> {};
INSTANTIATE_TEST_SUITE_P(, DeviceWalk, testing::Range(0U, 2U));

TEST_P(DeviceWalk, KeepsEveryByteThroughAllThreeTiers) {
  std::mt19937 random(GetParam());
  const auto below = [&](std::size_t end) { return random() % end; };
  std::uint64_t seeds = 0;
  std::vector<std::pair<PartId, std::uint64_t>> live;
  for (int move = 0; move < 1500; ++move) {
    if (move % 300 == 0) host.most = MiB(2) * static_cast<std::int64_t>(1 + below(4));
    if (live.size() < 60) {
      const Bytes size = kPage * static_cast<std::int64_t>(1 + below(below(8) == 0 ? 600 : 80));
      ++seeds;
      live.emplace_back(device.make(size, seeds).value(), seeds);
      continue;
    }
    const auto chosen = live.begin() + static_cast<std::ptrdiff_t>(below(live.size()));
    const std::uint64_t found = chosen->second;
    if (below(2) == 0) chosen->second = ++seeds;
    device.use(chosen->first, found, chosen->second, std::chrono::microseconds(below(500)));
    if (below(8) == 0) {
      device.free(chosen->first);
      live.erase(chosen);
    }
  }
  EXPECT_EQ(device.wrong(), 0);
  EXPECT_GT(device.figures().disk.read, MiB(32));
  for (const auto& [id, seed] : live) device.free(id);
  const auto locked = device.tier().lock();
  device.tier().drain();
  const DeviceFigures figures = device.tier().figures();
  EXPECT_EQ(figures.device.held + figures.pinned.held + figures.disk.held, Bytes());
}

// Whether a snapshot of a whole tensor has the pattern of `seed`.
bool has_pattern(Snapshot& snapshot, Bytes size, std::uint64_t seed) {
  const Pages scratch(kScratch);
  const Pages joined(size);
  for (Bytes at; at < size;) {
    snapshot.visit(at, std::min(size - at, kChunk), scratch.range, [&](const Snapshot::Run& run) {
      std::ranges::copy(run.bytes, &joined.range[at.size()]);
      at += Bytes::of(run.bytes.size());
    });
  }
  return holds(joined.range, seed);
}

TEST_F(DeviceTierTest, CopiesAFrozenTensorOnlyWhenItIsWrittenOrItsTurnComes) {
  const std::vector<PartId> ids = make(2);
  const std::array snapshots{device.freeze(ids[0], {}, kTensor),
                             device.freeze(ids[1], {}, kTensor)};
  read(ids);
  EXPECT_EQ(device.figures().pinned.written, Bytes());
  device.use(ids[1], 1, 7);
  EXPECT_EQ(device.figures().pinned.written, kTensor);
  EXPECT_TRUE(has_pattern(*snapshots[0], kTensor, 0));
  EXPECT_TRUE(has_pattern(*snapshots[1], kTensor, 1));
  EXPECT_EQ(device.figures().pinned.written, kTensor * 2);
}

TEST_P(DeviceWalk, SnapshotsLargerThanTheArenaKeepTheirMomentAndLeaveNothing) {
  constexpr int kCount = 60;
  host.most = MiB(2);
  std::mt19937 random(GetParam());
  std::vector<PartId> ids = make(kCount);
  std::vector<std::unique_ptr<Snapshot>> snapshots;
  snapshots.reserve(ids.size());
  for (const PartId id : ids) snapshots.push_back(device.freeze(id, {}, kTensor));
  std::thread saver([&] {
    for (int at = 0; at < kCount; ++at) {
      if (at + 1 < kCount) snapshots[at + 1]->prepare();
      EXPECT_TRUE(has_pattern(*std::exchange(snapshots[at], nullptr), kTensor, at)) << at;
    }
  });
  for (int at = kCount - 1; at >= 0; --at) {
    if (random() % 4 != 0) device.use(ids[at], at, at + kCount);
    device.free(ids[at]);
  }
  saver.join();
  EXPECT_EQ(device.wrong(), 0);
  const auto locked = device.tier().lock();
  device.tier().drain();
  const DeviceFigures figures = device.tier().figures();
  EXPECT_GT(figures.disk.written, Bytes());
  EXPECT_EQ(figures.pinned.held + figures.disk.held, Bytes());
}

}  // namespace
}  // namespace tierline
