#include "tierline/allocator/nodes.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <ranges>

#include "tierline/allocator/os/file.h"

namespace tierline {
namespace {

constexpr const char* kNodeFolder = "sys/devices/system/node";

// The numbers of a list such as "0-2,5", up to the end of its line.
std::vector<int> numbers_in(const std::string& text) {
  std::vector<int> numbers;
  for (const char* at = text.c_str(); *at != '\0' && *at != '\n';) {
    char* end = nullptr;
    const auto first = static_cast<int>(std::strtol(at, &end, 10));
    if (end == at) break;
    const auto last = *end == '-' ? static_cast<int>(std::strtol(end + 1, &end, 10)) : first;
    numbers.append_range(std::views::iota(first, std::max(first, last + 1)));
    at = *end == ',' ? end + 1 : end;
  }
  return numbers;
}

std::vector<int> nodes_with(const char* what, const std::filesystem::path& root) {
  return numbers_in(os::read_text(root / kNodeFolder / what));
}

std::string node_table(int node, const std::filesystem::path& root) {
  return os::read_text(node_folder(node, root) / "meminfo");
}

Bytes free_in(std::string_view table) {
  return os::size_field(table, " MemFree:") + os::size_field(table, " Active(file):") +
         os::size_field(table, " Inactive(file):");
}

}  // namespace

std::vector<NodeFacts> memory_nodes(const std::filesystem::path& root) {
  constexpr std::string_view kAllowed = "Mems_allowed_list:";
  const std::string status = os::read_text(root / "proc/self/status");
  const std::size_t line = status.find(kAllowed);
  const std::vector<int> with_memory = nodes_with("has_memory", root);
  const std::vector<int> with_cpus = nodes_with("has_cpu", root);
  const std::vector<int> allowed =
      line == std::string::npos ? with_memory : numbers_in(status.substr(line + kAllowed.size()));
  std::vector<NodeFacts> nodes;
  for (const int number : with_memory) {
    const std::string table = node_table(number, root);
    nodes.push_back({.number = number,
                     .size = os::size_field(table, " MemTotal:"),
                     .free = free_in(table),
                     .has_cpus = std::ranges::contains(with_cpus, number),
                     .allowed = std::ranges::contains(allowed, number)});
  }
  return nodes;
}

bool has_node_without_cpus(const std::filesystem::path& root) {
  const std::vector<int> with_memory = nodes_with("has_memory", root);
  return with_memory.size() > 1 && !std::ranges::includes(nodes_with("has_cpu", root), with_memory);
}

std::filesystem::path node_folder(int node, const std::filesystem::path& root) {
  return root / kNodeFolder / std::format("node{}", node);
}

Bytes free_on_node(int node) { return free_in(node_table(node, "/")); }

Bytes node_margin(const NodeFacts& node) { return MiB(64) + (node.size / 64); }

bool is_home_node(std::span<const NodeFacts> nodes, int node) {
  return std::ranges::none_of(
      nodes, [node](const NodeFacts& each) { return each.has_cpus && each.number != node; });
}

std::optional<int> node_of_folder(const std::filesystem::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return std::nullopt;
  const std::filesystem::path device =
      std::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev));
  // The second is for a partition.
  for (const char* file : {"device/numa_node", "../device/numa_node"}) {
    const std::vector<int> found = numbers_in(os::read_text(device / file));
    if (!found.empty() && found.front() >= 0) return found.front();
  }
  return std::nullopt;
}

std::string list_nodes(std::span<const NodeFacts> nodes) {
  if (nodes.empty()) return "This kernel shows no NUMA nodes";
  std::string text = "This machine has";
  for (const NodeFacts& node : nodes) {
    text += std::format("{} node {} ({}, {} free{}{})", &node == nodes.data() ? "" : ",",
                        node.number, node.size.str(), node.free.str(),
                        node.has_cpus ? "" : ", no CPUs", node.allowed ? "" : ", not permitted");
  }
  return text;
}

}  // namespace tierline
