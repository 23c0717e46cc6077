#include "tierline/offload/far_options.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <format>

#include "support/failures.h"
#include "support/pages.h"
#include "support/scratch_tree.h"

namespace tierline {
namespace {

constexpr std::string_view kTwoNodes = R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" allowed_cpuset="0x1" nodeset="0x3" complete_nodeset="0x3" allowed_nodeset="0x3" gp_index="1">
<object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" gp_index="2" local_memory="1073741824"/>
<object type="NUMANode" os_index="1" cpuset="0x1" complete_cpuset="0x1" nodeset="0x2" complete_nodeset="0x2" gp_index="3" local_memory="1073741824" {}/>
<object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x3" complete_nodeset="0x3" gp_index="4"/>
</object>
<memattr name="Bandwidth" flags="5">
<memattr_value target_obj_type="NUMANode" target_obj_gp_index="2" value="100000" initiator_cpuset="0x1"/>
<memattr_value target_obj_type="NUMANode" target_obj_gp_index="3" value="{}" initiator_cpuset="0x1"/>
</memattr>
</topology>
)";

// Node 0 has the CPUs and 8 GiB. Nodes 1 and 2 have 64 GiB each, and the cpuset leaves out node 2.
class FarOptions : public testing::Test {
 protected:
  FarOptions() {
    tree.file("sys/devices/system/node/has_memory", "0-2\n");
    tree.file("sys/devices/system/node/has_cpu", "0\n");
    tree.file("proc/self/status", "Mems_allowed_list:\t0,1\n");
    tree.file("proc/meminfo", "MemTotal: 142606336 kB\nMemAvailable: 142606336 kB\n");
    for (const int node : {0, 1, 2}) set_memory(node, GiB(node == 0 ? 8 : 64));
  }

  void set_memory(int node, Bytes size) {
    tree.file(
        std::format("sys/devices/system/node/node{}/meminfo", node),
        std::format("Node {0} MemTotal: {1} kB\nNode {0} MemFree: {1} kB\n", node, size / KiB(1)));
  }

  void limit_container(Bytes limit) {
    tree.file("proc/self/cgroup", "0::/\n");
    tree.file("proc/self/mountinfo", "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 none rw\n");
    tree.file("sys/fs/cgroup/memory.max", std::to_string(limit.count()));
  }

  Options settled(std::optional<std::string_view> nodes, Options options = {.ram = GiB(2)}) {
    if (nodes) add_far_nodes(options, *nodes, machine);
    settle_far_nodes(options, machine);
    return options;
  }

  std::string refused(std::string_view nodes) {
    return message_of([&] { settled(nodes); });
  }

  // Whether the default takes node 1, if it is of this kind and this many MiB/s.
  bool takes(std::string_view kind, int speed) {
    const std::string subtype = kind.empty() ? "" : std::format(R"(subtype="{}")", kind);
    const ScopedVariable none("HWLOC_SYNTHETIC", "");
    unsetenv("HWLOC_SYNTHETIC");
    const ScopedVariable file("HWLOC_XMLFILE",
                              tree.file("nodes.xml", std::format(kTwoNodes, subtype, speed)));
    return !settled(std::nullopt).far_nodes.empty();
  }

  ScratchTree tree;
  int binding_error = 0;
  FarMachine machine{tree.root(), [this](int) { return binding_error; }};
  const ScopedVariable topology{"HWLOC_SYNTHETIC", "pack:1 [numa] [numa] [numa] pu:2"};
  // Earlier tests may have started a job.
  const int no_job = unsetenv("TIERLINE_JOB");
};

auto is_node(int number, std::optional<Bytes> limit = {}) {
  return testing::FieldsAre(number, limit);
}

TEST_F(FarOptions, PermittedNodesWithoutCpusAreTheDefault) {
  EXPECT_THAT(settled(std::nullopt).far_nodes, testing::ElementsAre(is_node(1)));
  EXPECT_THAT(settled("none").far_nodes, testing::IsEmpty());
  binding_error = EPERM;
  EXPECT_THAT(settled(std::nullopt).far_nodes, testing::IsEmpty());
  binding_error = 0;
  tree.file("sys/devices/system/node/has_cpu", "0-2\n");
  EXPECT_THAT(settled(std::nullopt).far_nodes, testing::IsEmpty());
}

TEST_F(FarOptions, TheDefaultTakesNoMemoryThatIsFastOrMayBeAGpus) {
  EXPECT_TRUE(takes("", 20'000));
  EXPECT_TRUE(takes("SPM", 20'000));
  EXPECT_FALSE(takes("SPM", 400'000));
  for (const char* kind : {"HBM", "MCDRAM", "GPUMemory"}) EXPECT_FALSE(takes(kind, 20'000));
  tree.folder("proc/driver/nvidia");
  EXPECT_FALSE(takes("", 20'000));
  EXPECT_TRUE(takes("NVM", 20'000));
}

TEST_F(FarOptions, NamedNodesReplaceTheDefault) {
  EXPECT_THAT(settled("0:1G, 1").far_nodes, testing::ElementsAre(is_node(0, GiB(1)), is_node(1)));
}

TEST_F(FarOptions, ADefaultBudgetLeavesFarNodesOut) {
  tree.file("sys/devices/system/node/has_memory", "0-1\n");
  const Bytes ram = settled(std::nullopt, {.ram = GiB(60), .ram_is_default = true}).ram;
  EXPECT_GT(ram, GiB(7));
  EXPECT_LT(ram, GiB(8));
  EXPECT_EQ(settled(std::nullopt, {.ram = GiB(60)}).ram, GiB(60));
}

TEST_F(FarOptions, BudgetAndFarNodesTogetherStayWithinAContainersLimit) {
  limit_container(GiB(16));
  EXPECT_THAT(settled("1:40G").far_nodes, testing::ElementsAre(is_node(1, GiB(13))));
  limit_container(GiB(2));
  EXPECT_THAT(settled(std::nullopt).far_nodes, testing::IsEmpty());
  EXPECT_TRUE(mentions(refused("1"), "container's limit of 2.00 GiB"));
}

TEST_F(FarOptions, AWorkerThatFindsMemoryFullGetsNoMoreOfAFarNodeThanItsJob) {
  tree.file("sys/devices/system/node/has_memory", "0-1\n");
  limit_container(GiB(16));
  for (const Bytes spare : {GiB(14), MiB(100)}) {
    EXPECT_THAT(settled(std::nullopt, {.ram = spare, .ram_is_default = true}).far_nodes,
                testing::ElementsAre(is_node(1, GiB(7))));
  }
}

TEST_F(FarOptions, EachRefusalOfANodeNamesTheCauseAndListsTheNodes) {
  const auto expect = [this](std::string_view nodes, const char* cause) {
    EXPECT_TRUE(mentions(refused(nodes), cause));
    EXPECT_TRUE(
        mentions(refused(nodes), "node 2 (64.00 GiB, 64.00 GiB free, no CPUs, not permitted)"));
  };
  expect("3", "there is no node 3");
  expect("-1", "there is no node -1");
  expect("one", "'one' is not a node");
  expect("", "the node is missing");
  expect("1,", "'' is not a node");
  expect("1,1", "named twice");
  expect("1:8", "no unit");
  expect("1:100G", "too small for 100.00 GiB");
  expect("2", "cpuset does not permit node 2");
  binding_error = EPERM;
  expect("1", "--cap-add SYS_NICE");
  set_memory(1, MiB(32));
  expect("1", "no memory to spare");
}

TEST_F(FarOptions, EachRefusalOfAFolderNamesTheCauseAndListsTheDaxMounts) {
  tree.file("proc/self/mounts", "/dev/sda1 / ext4 rw 0 0\n/dev/x /mnt/p xfs rw,dax=always 0 0\n");
  const auto expect = [this](const std::string& value, const char* cause) {
    Options options;
    const std::string message = message_of([&] { add_pmem(options, value, machine); });
    EXPECT_TRUE(mentions(message, cause));
    EXPECT_TRUE(mentions(message, "DAX file systems at /mnt/p ("));
  };
  const std::string folder = tree.folder("pmem");
  expect(folder + "/absent", "does not exist");
  expect(tree.file("plain"), "is not a folder");
  expect("/dev/shm", "tmpfs, which is memory itself; name a folder on persistent memory");
  expect(folder + ":100000G", "too small");
  expect(folder + "," + folder, "named twice");
}

}  // namespace
}  // namespace tierline
