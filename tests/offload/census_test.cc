#include "tierline/offload/census.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <memory>

namespace tierline {
namespace {

TEST(Census, DoesNotTakeAStrangerForTheDeadMemberWhoseNumberItHas) {
  const auto table = std::make_unique<JobTable>();
  table->enrol(GiB(1 << 20));
  JobTable::Member& other = table->members.take();
  os::ProcessId parent = os::vitals(getppid()).id;
  other.owner = parent;
  EXPECT_EQ(Census(*table).take({}, {}).processes, 2);

  --parent.birth;
  other.owner = parent;
  Census census(*table);
  EXPECT_EQ(census.take({}, {}).processes, 1);
  EXPECT_EQ(census.take({}, {}).outside, Bytes());
}

TEST(Census, ARankThatJoinsCountsAtOnceAndOnlyOnce) {
  const auto table = std::make_unique<JobTable>();
  table->enrol(GiB(1 << 20));
  Census census(*table);
  const Census::Count before = census.take({}, {});
  EXPECT_EQ(before.with_newcomers(*table).outside, before.outside);

  table->roots.take().owner = os::vitals(getppid()).id;
  ++table->roots_so_far;
  EXPECT_GT(before.with_newcomers(*table).outside, before.outside);
  const Census::Count after = census.take(std::chrono::hours(1), {});
  EXPECT_EQ(after.with_newcomers(*table).outside, after.outside);
}

}  // namespace
}  // namespace tierline
