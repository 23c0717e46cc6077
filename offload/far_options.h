// The options --pmem and --far-node. Failures throw Error, and list what the machine has.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tierline/allocator/machine.h"
#include "tierline/allocator/nodes.h"
#include "tierline/allocator/os/far_memory.h"
#include "tierline/offload/options.h"

namespace tierline {

// What the options are checked against. Tests make up their own.
struct FarMachine {
  std::filesystem::path root = "/";
  std::function<int(int node)> binding_error = os::binding_error;
};

void add_pmem(Options& options, std::string_view value, const FarMachine& machine = {});
// N[:SIZE] with commas between them, or "none".
void add_far_nodes(Options& options, std::string_view value, const FarMachine& machine = {});

// Once the budget is known: takes the default nodes if none were named, leaves far nodes out of a
// default budget, and keeps them within a container's limit, which counts them too.
void settle_far_nodes(Options& options, const FarMachine& machine = {});

// Why this process cannot use a node. Nothing if it can.
std::optional<std::string> node_objection(const NodeFacts& node, const FarMachine& machine = {});

// As --far-node takes them, or nothing for the default.
std::string far_node_list(const Options& options);

}  // namespace tierline
