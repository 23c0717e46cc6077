#include "tierline/offload/census.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <ranges>

#include "support/far.h"
#include "tierline/allocator/media.h"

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

TEST(Census, TakesNewSharedMemoryForTheJobsUnlessItIsOnAFarNode) {
  if (!can_test_node()) GTEST_SKIP() << "mbind is denied";
  constexpr Bytes kGrowth = MiB(64);
  const auto table = std::make_unique<JobTable>();
  table->enrol(GiB(1 << 20));
  table->members.take().owner = os::vitals(getppid()).id;
  const Pages pages(kGrowth);
  // The time stands still, so no new measurement comes due.
  const auto guess_after = [&](const auto& growth) {
    Census census(*table);
    while (!census.take({}, GiB(1)).current) {
    }
    const Bytes before = census.take({}, GiB(1)).outside;
    [[maybe_unused]] const auto kept = growth();
    return census.take({}, GiB(1)).outside - before;
  };
  const auto in_dram = [&] {
    os::UncachedFile file = os::UncachedFile::create_in_memory("batch");
    file.write({}, pages.range);
    return file;
  };
  const auto on_node = [&] {
    std::shared_ptr<Extent> extent = FileTier(node_medium(test_node()), {}).reserve(kGrowth);
    extent->write(pages.range);
    return extent;
  };
  // The rest of the machine has shared memory too.
  const auto tries = std::views::iota(0, 5);
  EXPECT_TRUE(
      std::ranges::any_of(tries, [&](int) { return guess_after(in_dram) > kGrowth * 3 / 4; }));
  EXPECT_TRUE(std::ranges::any_of(tries, [&](int) { return guess_after(on_node) < kGrowth / 4; }));
  EXPECT_EQ(os::own_far_pages().on_nodes.load(), Bytes());
}

}  // namespace
}  // namespace tierline
