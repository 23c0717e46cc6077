// The kernel's account of the NUMA nodes that have memory. Any thread may call. Only small files
// are read. `root` stands for "/".
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tierline/allocator/units.h"

namespace tierline {

struct NodeFacts {
  int number = 0;
  Bytes size;
  Bytes free;  // The page cache included.
  bool has_cpus = false;
  bool allowed = false;  // By this process's cpuset.
};

// Empty if the kernel has no NUMA support.
std::vector<NodeFacts> memory_nodes(const std::filesystem::path& root = "/");
// Answers in microseconds, for the many machines that have none.
bool has_node_without_cpus(const std::filesystem::path& root = "/");

// The folder in which the kernel describes it.
std::filesystem::path node_folder(int node, const std::filesystem::path& root = "/");
Bytes free_on_node(int node);
// What a tier leaves free there, for the kernel and for transfers that are under way.
Bytes node_margin(const NodeFacts& node);
// Whether it alone has CPUs, so that a job's ordinary memory lies there.
bool is_home_node(std::span<const NodeFacts> nodes, int node);

// The node nearest to the device that a folder is on, if the kernel knows.
std::optional<int> node_of_folder(const std::filesystem::path& folder);

// For messages: "This machine has node 0 (23.5 GiB, 20.1 GiB free) and node 1 (...)".
std::string list_nodes(std::span<const NodeFacts> nodes);

}  // namespace tierline
