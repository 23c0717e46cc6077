#include "tierline/offload/link_watch.h"

#include <gtest/gtest.h>

#include <deque>
#include <vector>

namespace tierline {
namespace {

using namespace std::chrono_literals;

// A drive on a virtual clock, which serves transfers in order and has two at a time.
class WatchedDrive : public testing::Test {
 protected:
  using Direction = LinkWatch::Direction;

  // `in_drive` of the time is the drive's, and the rest a wait for a core.
  void run(Duration time, double speed, Direction direction = Direction::kWrite,
           double in_drive = 1) {
    constexpr Bytes kTransfer(4'000'000);
    std::deque<LinkWatch::Ticket> queue;
    for (const Duration end = now + time; now < end || !queue.empty(); queue.pop_front()) {
      while (now < end && queue.size() < 2) queue.push_back(watch.start(now, direction, kTransfer));
      now += Duration(static_cast<std::int64_t>(4e15 / speed));
      const auto taken = std::chrono::round<Duration>((now - queue.front().started) * in_drive);
      if (const auto drop = watch.finish(now, queue.front(), taken)) drops.push_back(*drop);
    }
  }

  LinkWatch watch;
  Duration now{};
  std::vector<LinkWatch::Drop> drops;
};

TEST_F(WatchedDrive, ItsSpeedIsThatWhileItIsBusy) {
  EXPECT_EQ(watch.average(), 0);
  run(1s, 2e9);
  now += 1h;
  run(1s, 2e9, Direction::kRead);
  EXPECT_NEAR(watch.average(), 2e9, 1e6);
  EXPECT_NEAR(watch.speed(), 2e9, 2e8);
}

TEST_F(WatchedDrive, ADropThatLastsIsToldOnceWithBothSpeeds) {
  run(10s, 1e9);
  run(4s, 1e8);
  EXPECT_NEAR(watch.speed(), 1e8, 1e7);
  EXPECT_TRUE(drops.empty());
  run(2s, 1e8);
  ASSERT_EQ(drops.size(), 1U);
  EXPECT_NEAR(drops[0].usual, 1e9, 3e7);
  EXPECT_NEAR(drops[0].now, 1e8, 1e7);

  run(200ms, 1e9);
  EXPECT_NEAR(watch.speed(), 1e9, 1e8);
  run(1min, 1e9);
  run(1min, 1e8, Direction::kWrite);
  EXPECT_EQ(drops.size(), 1U);
}

TEST_F(WatchedDrive, ADropOfReadsAloneIsToldToo) {
  for (const double speed : {1e9, 1e8}) {
    for (int step = 0; step < 10; ++step) {
      run(1s, speed, Direction::kRead);
      run(1s, 1e9, Direction::kWrite);
    }
  }
  ASSERT_EQ(drops.size(), 1U);
  EXPECT_EQ(drops[0].direction, Direction::kRead);
}

TEST_F(WatchedDrive, DriftIsNoDrop) {
  for (const double speed : {2e9, 7e8, 2e9, 1e9, 6e8}) run(1min, speed);
  EXPECT_TRUE(drops.empty());
}

TEST_F(WatchedDrive, HiccupsAreNoDrop) {
  for (int round = 0; round < 10; ++round) {
    run(5s, 1e9);
    run(3s, 5e7);
    run(1s, 1e9);
    run(1ms, 1e3);  // The job is suspended for two hours.
  }
  EXPECT_TRUE(drops.empty());
}

TEST_F(WatchedDrive, WritesThatAreSlowerThanReadsAreNoDrop) {
  run(1min, 3e9, Direction::kRead);
  run(1min, 3e8, Direction::kWrite);
  EXPECT_TRUE(drops.empty());
}

TEST_F(WatchedDrive, WaitsForACoreAreNoDropAndNorIsTheirEnd) {
  run(10s, 1e9);
  run(1min, 1e8, Direction::kWrite, 0.1);
  run(1min, 1e8, Direction::kWrite, 0.001);
  run(1min, 1e9);
  EXPECT_TRUE(drops.empty());
}

}  // namespace
}  // namespace tierline
