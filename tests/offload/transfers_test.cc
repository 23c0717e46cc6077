#include "tierline/offload/transfers.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <future>

#include "support/pages.h"
#include "support/scratch_tree.h"
#include "tierline/allocator/media.h"
#include "tierline/allocator/os/far_memory.h"

namespace tierline {
namespace {

std::vector<int> cpus_of_this_thread() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof set, &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

TEST(Transfers, AMoverRunsOnThoseCpusNearItsTierThatTheJobMayUse) {
  const std::vector<int> all = cpus_of_this_thread();
  if (all.size() < 2) GTEST_SKIP() << "there is only one CPU";
  EXPECT_TRUE(os::usable_subset(all).empty());
  const std::vector<int> near = os::usable_subset(std::vector{all.back(), all.back() + 1});

  const ScratchTree folder;
  FileTier tier(disk_medium(folder.root()), std::nullopt);
  const Pages pages(kPage);
  std::mutex mutex;
  std::promise<std::vector<int>> ran_on;
  Transfers transfers(mutex, [&](Transfer&) { ran_on.set_value(cpus_of_this_thread()); });
  {
    const std::scoped_lock lock(mutex);
    transfers.start({.extent = tier.reserve(kPage), .from = pages.range, .cpus = near});
  }
  EXPECT_EQ(ran_on.get_future().get(), std::vector{all.back()});
  EXPECT_EQ(cpus_of_this_thread(), all);
}

}  // namespace
}  // namespace tierline
