#include "tierline/allocator/machine.h"

#include <gtest/gtest.h>

#include <string>

#include "support/scratch_tree.h"

namespace tierline {
namespace {

std::string bytes(Bytes size) { return std::to_string(size.count()) + "\n"; }

// A machine of 100 GiB, of which 80 are available.
class Machine : public ::testing::Test {
 protected:
  Machine() {
    tree_.file("proc/meminfo",
               "MemTotal:       104857600 kB\nMemFree: 1024 kB\nMemAvailable:   83886080 kB\n");
  }

  void join_version_2(const std::string& group) {
    tree_.file("proc/self/cgroup", "0::" + group + "\n");
    tree_.file("proc/self/mountinfo",
               "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
               "2 1 0:2 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
  }

  MachineMemory memory() { return machine_memory(tree_.root()); }

  ScratchTree tree_;
};

TEST_F(Machine, WithoutLimitsSparesWhatIsAvailableLessATenth) {
  join_version_2("/job");
  tree_.file("cg/job/memory.max", "max\n");
  EXPECT_EQ(memory().limit, GiB(100));
  EXPECT_EQ(memory().spare, GiB(72));
}

TEST_F(Machine, CountsWhatThisProcessHoldsAsSpare) {
  tree_.file("proc/self/status", "Name:\tpython\nRssAnon:\t10485760 kB\n");
  EXPECT_EQ(memory().spare, GiB(81));
}

TEST_F(Machine, FollowsAContainerFarSmallerThanTheMachine) {
  join_version_2("/");
  tree_.file("cg/memory.max", bytes(MiB(2000)));
  EXPECT_EQ(memory().total, GiB(100));
  EXPECT_EQ(memory().limit, MiB(2000));
  EXPECT_EQ(memory().spare, MiB(1800));
}

TEST_F(Machine, TakesTheTightestLimitAndTheLeastRoomAlongTheHierarchy) {
  join_version_2("/users/me/job");
  tree_.file("cg/users/memory.max", bytes(GiB(50)));
  tree_.file("cg/users/memory.current", bytes(GiB(40)));
  tree_.file("cg/users/me/memory.high", bytes(GiB(20)));
  tree_.file("cg/users/me/job/memory.max", "max\n");
  EXPECT_EQ(memory().limit, GiB(20));
  EXPECT_EQ(memory().spare, GiB(9));
}

TEST_F(Machine, CountsPageCacheAsRoomButNotSharedMemory) {
  join_version_2("/");
  tree_.file("cg/memory.max", bytes(GiB(20)));
  tree_.file("cg/memory.current", bytes(GiB(20)));
  tree_.file("cg/memory.stat", "file " + bytes(GiB(15)) + "shmem " + bytes(GiB(5)) +
                                   "inactive_file " + bytes(GiB(7)) + "active_file " +
                                   bytes(GiB(3)));
  EXPECT_EQ(memory().spare, GiB(9));
}

TEST_F(Machine, AGroupOverItsLimitSparesNothing) {
  join_version_2("/");
  tree_.file("cg/memory.high", bytes(GiB(2)));
  tree_.file("cg/memory.current", bytes(GiB(3)));
  EXPECT_EQ(memory().spare, Bytes());
}

TEST_F(Machine, ReadsVersionOneWhereOnlyTheContainersPartIsMounted) {
  tree_.file("proc/self/cgroup", "5:cpu:/other\n4:blkio,memory:/docker/a:b/job\n0::/\n");
  tree_.file("proc/self/mountinfo",
             "2 1 0:2 /docker/a:b /cpu rw - cgroup cgroup rw,cpu\n"
             "3 1 0:3 /docker/a:b /my\\040memory rw - cgroup cgroup rw,blkio,memory\n");
  tree_.file("cpu/memory.limit_in_bytes", bytes(GiB(1)));
  tree_.file("my memory/memory.limit_in_bytes", "9223372036854771712\n");
  tree_.file("my memory/job/memory.limit_in_bytes", bytes(GiB(30)));
  tree_.file("my memory/job/memory.usage_in_bytes", bytes(GiB(12)));
  tree_.file("my memory/job/memory.stat", "total_inactive_file " + bytes(GiB(2)));
  EXPECT_EQ(memory().limit, GiB(30));
  EXPECT_EQ(memory().spare, GiB(18));

  tree_.file("my memory/memory.stat", "hierarchical_memory_limit " + bytes(GiB(10)));
  EXPECT_EQ(memory().limit, GiB(10));
}

TEST(MachineWithoutProc, IsRefused) { EXPECT_THROW(machine_memory(ScratchTree().root()), Error); }

}  // namespace
}  // namespace tierline
