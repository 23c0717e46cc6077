#include "tierline/allocator/pace.h"

#include <gtest/gtest.h>

namespace tierline {
namespace {

using namespace std::chrono_literals;

// Each takes 10 ms.
class PaceTest : public testing::Test {
 protected:
  Duration enter(Duration now) { return pace.enter(now, Bytes(1'000'000)); }

  Pace pace{Bytes(100'000'000)};
};

TEST_F(PaceTest, TransfersAreServedInOrder) {
  EXPECT_EQ(enter(1000ms), 1010ms);
  EXPECT_EQ(enter(1001ms), 1020ms);
  pace.leave(1010ms);
  EXPECT_EQ(enter(1015ms), 1030ms);
}

TEST_F(PaceTest, IdleTimeIsNotSavedUp) {
  enter(1000ms);
  pace.leave(1010ms);
  EXPECT_EQ(enter(1011ms), 1021ms);
  pace.leave(1040ms);
  EXPECT_EQ(enter(1050ms), 1060ms);
}

TEST_F(PaceTest, AThreadThatWakesLateCostsTheLinkNothing) {
  Duration now = 1000ms;
  for (int transfer = 1; transfer <= 100; ++transfer) {
    const Duration end = enter(now);
    EXPECT_EQ(end, 1000ms + (10ms * transfer));
    now = std::max(now, end) + (transfer % 5 == 0 ? 25ms : 0ms);
    pace.leave(now);
  }
}

TEST_F(PaceTest, ALongStallIsNotFollowedByALongBurst) {
  enter(1000ms);
  pace.leave(9000ms);
  EXPECT_GT(enter(9000ms), 8950ms);
}

}  // namespace
}  // namespace tierline
