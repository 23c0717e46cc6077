#include "tierline/offload/far_options.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <format>
#include <ranges>
#include <sstream>

#include "tierline/allocator/folder.h"
#include "tierline/allocator/os/seam.h"
#include "tierline/allocator/topology.h"

namespace tierline {
namespace {

constexpr std::string_view kNoNodes = "none";

// Free space was checked when the job started, and it may have taken all of that since.
bool job_is_running() { return std::getenv("TIERLINE_JOB") != nullptr; }

Error with_listing(const Error& error, const std::string& listing) {
  const std::string_view cause = error.what();
  return Error(std::format("{}{} {}.", cause, cause.ends_with('?') ? "" : ".", listing));
}

std::string list_dax_mounts(const std::filesystem::path& root) {
  std::istringstream mounts(os::read_text(root / "proc/self/mounts"));
  std::string text;
  for (std::string device, path, type, flags, rest;
       std::getline(mounts >> device >> path >> type >> flags, rest);) {
    const bool dax = std::format(",{},", flags).contains(",dax,") || flags.contains("dax=always") ||
                     device.starts_with("/dev/pmem");
    if (!dax) continue;
    text += std::format("{} {} ({} free)", text.empty() ? "" : ",", path,
                        inspect_folder(path).free.str());
  }
  return text.empty() ? "This machine has no DAX file system mounted"
                      : "This machine has DAX file systems at" + text;
}

SpillFolder check_pmem(const Options& options, const NamedFolder& named) {
  FolderFacts facts = inspect_folder(named.path);
  if (job_is_running()) facts.free = facts.size;
  if (const auto objection = spill_objection(named.path, facts, kPmemFolder)) {
    throw Error(*objection);
  }
  SpillFolder folder{.path = std::filesystem::canonical(named.path)};
  if (!named.size.empty()) folder.limit = read_capacity(named.size, facts.free);
  if (folder.limit > facts.free) {
    throw Error(std::format("'{}' is too small for {}: it has {} free; lower the size",
                            folder.path.native(), folder.limit->str(), facts.free.str()));
  }
  for (const std::vector<SpillFolder>* named_before : {&options.pmem, &options.spill}) {
    if (!std::ranges::contains(*named_before, folder.path, &SpillFolder::path)) continue;
    throw Error(std::format("the folder '{}' is named twice; name it once", folder.path.native()));
  }
  return folder;
}

Bytes room_on(const NodeFacts& node) {
  return std::max((job_is_running() ? node.size : node.free) - node_margin(node), Bytes());
}

FarNode check_node(const Options& options, std::string_view entry, std::span<const NodeFacts> nodes,
                   const FarMachine& machine) {
  const std::size_t colon = entry.find(':');
  const std::string_view name = detail::trim(entry.substr(0, colon));
  FarNode far;
  const auto [end, error] = std::from_chars(name.begin(), name.end(), far.number);
  if (error != std::errc() || end != name.end()) {
    throw Error(std::format("'{}' is not a node; write N, N:SIZE or none", entry));
  }
  const auto node = std::ranges::find(nodes, far.number, &NodeFacts::number);
  if (node == nodes.end()) throw Error(std::format("there is no node {} with memory", name));
  if (const auto objection = node_objection(*node, machine)) throw Error(*objection);
  if (std::ranges::contains(options.far_nodes, far.number, &FarNode::number)) {
    throw Error(std::format("node {} is named twice", name));
  }
  if (colon != std::string_view::npos) {
    far.limit = read_capacity(entry.substr(colon + 1), room_on(*node));
  }
  if (far.limit > room_on(*node)) {
    throw Error(std::format("node {} is too small for {}: it can spare {}", name, far.limit->str(),
                            room_on(*node).str()));
  }
  return far;
}

// As HBM is, which hwloc often knows only as memory for a specific purpose.
bool is_faster_than_dram(const Topology::Node& node, const Topology& topology,
                         std::span<const NodeFacts> nodes) {
  std::optional<Bytes> fastest;
  for (const NodeFacts& each : nodes) {
    const Topology::Node* dram = each.has_cpus ? topology.node(each.number) : nullptr;
    if (dram != nullptr) fastest = std::max(fastest, dram->per_second);
  }
  return fastest && node.per_second > fastest;
}

std::vector<FarNode> default_nodes(std::span<const NodeFacts> nodes, const FarMachine& machine) {
  const std::optional<Topology> topology = Topology::find(Topology::Depth::kMemory);
  // hwloc knows a GPU's memory only from the driver's list, and a container sees only its own GPUs.
  const bool may_be_gpu = std::filesystem::exists(machine.root / "proc/driver/nvidia");
  const auto looks_far = [&](int number) {
    if (!topology) return !may_be_gpu;
    const Topology::Node* node = topology->node(number);
    return node != nullptr && node->could_be_far() && !(may_be_gpu && node->kind.empty()) &&
           !is_faster_than_dram(*node, *topology, nodes);
  };
  std::vector<FarNode> chosen;
  for (const NodeFacts& node : nodes) {
    const bool far = !node.has_cpus && looks_far(node.number);
    if (far && !node_objection(node, machine)) chosen.push_back({.number = node.number});
  }
  return chosen;
}

}  // namespace

void add_pmem(Options& options, std::string_view value, const FarMachine& machine) {
  try {
    for (const NamedFolder& named : read_folder_list(value, kPmemFolder)) {
      options.pmem.push_back(check_pmem(options, named));
    }
  } catch (const Error& error) {
    throw with_listing(error, list_dax_mounts(machine.root));
  }
}

void add_far_nodes(Options& options, std::string_view value, const FarMachine& machine) {
  options.far_nodes_are_default = false;
  if (detail::lower(detail::trim(value)) == kNoNodes) return;
  const std::vector<NodeFacts> nodes = memory_nodes(machine.root);
  try {
    if (value.empty()) throw Error("the node is missing; write N, N:SIZE or none");
    for (const auto entry : std::views::split(value, ',')) {
      options.far_nodes.push_back(check_node(options, std::string_view(entry), nodes, machine));
    }
  } catch (const Error& error) {
    throw with_listing(error, list_nodes(nodes));
  }
}

std::optional<std::string> node_objection(const NodeFacts& node, const FarMachine& machine) {
  if (!node.allowed) {
    return std::format("this process's cpuset does not permit node {}", node.number);
  }
  if (room_on(node) < kHugePage) {
    return std::format("node {} is too small: it has no memory to spare", node.number);
  }
  if (const int error = machine.binding_error(node.number)) {
    return std::format(
        "binding memory to node {} is not permitted ({}); in Docker, add --cap-add SYS_NICE",
        node.number, os::describe(error));
  }
  return std::nullopt;
}

void settle_far_nodes(Options& options, const FarMachine& machine) {
  if (options.far_nodes_are_default ? !has_node_without_cpus(machine.root)
                                    : options.far_nodes.empty()) {
    return;
  }
  const std::vector<NodeFacts> nodes = memory_nodes(machine.root);
  if (options.far_nodes_are_default) options.far_nodes = default_nodes(nodes, machine);
  if (options.far_nodes.empty()) return;

  Bytes near;
  Bytes near_size;
  for (const NodeFacts& node : nodes) {
    const bool far = std::ranges::contains(options.far_nodes, node.number, &FarNode::number);
    if (far && !is_home_node(nodes, node.number)) continue;
    near += node.free - node_margin(node);
    near_size += node.size;
  }
  if (options.ram_is_default) options.ram = std::clamp(near, kHugePage, options.ram);

  const MachineMemory memory = machine_memory(machine.root);
  if (memory.limit == memory.total) return;
  // A process that starts late finds little to spare, but takes on the budget of the job's first.
  const Bytes budget =
      options.ram_is_default ? std::min(near_size, memory.limit * 9 / 10) : options.ram;
  const Bytes left = memory.limit - (memory.limit / 16) - budget;
  const Bytes each = kHugePage * (left / std::ssize(options.far_nodes) / kHugePage);
  if (each > Bytes()) {
    for (FarNode& far : options.far_nodes) far.limit = std::min(far.limit.value_or(each), each);
  } else if (options.far_nodes_are_default) {
    options.far_nodes.clear();
  } else {
    throw Error(std::format(
        "far nodes count against the container's limit of {}, and a budget of {} leaves nothing "
        "for them; lower --ram, or raise that limit",
        memory.limit.str(), options.ram.str()));
  }
}

std::string far_node_list(const Options& options) {
  if (options.far_nodes_are_default) return "";
  std::string nodes;
  for (const FarNode& node : options.far_nodes) {
    nodes += std::format("{}{}", nodes.empty() ? "" : ",", node.number);
    if (node.limit) nodes += std::format(":{}", node.limit->count());
  }
  return nodes.empty() ? std::string(kNoNodes) : nodes;
}

}  // namespace tierline
