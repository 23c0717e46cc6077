#include "tierline/offload/tiers.h"

#include <optional>
#include <utility>

#include "tierline/allocator/media.h"
#include "tierline/allocator/nodes.h"
#include "tierline/allocator/os/far_memory.h"
#include "tierline/allocator/paced_tier.h"
#include "tierline/allocator/topology.h"

namespace tierline {

std::vector<std::unique_ptr<Tier>> make_tiers(const Options& options, Ledger& ledger) {
  const bool has_far = !options.far_nodes.empty() || !options.pmem.empty();
  // With one node, every CPU is near.
  const std::optional<Topology> topology = has_far && memory_nodes().size() > 1
                                               ? Topology::find(Topology::Depth::kMemory)
                                               : std::nullopt;
  const auto cpus_near = [&](std::optional<int> number) {
    const Topology::Node* node = topology && number ? topology->node(*number) : nullptr;
    return node != nullptr ? os::usable_subset(node->cpus) : std::vector<int>();
  };

  std::vector<std::unique_ptr<Tier>> tiers;
  tiers.reserve(options.far_nodes.size() + options.pmem.size() + options.spill.size());
  for (const auto& [number, limit] : options.far_nodes) {
    tiers.push_back(std::make_unique<FileTier>(node_medium(number, cpus_near(number)), limit,
                                               ledger.quota(node_folder(number), limit)));
  }
  for (const auto& [path, limit] : options.pmem) {
    tiers.push_back(std::make_unique<FileTier>(pmem_medium(path, cpus_near(node_of_folder(path))),
                                               limit, ledger.quota(path, limit)));
  }
  for (const auto& [path, limit] : options.spill) {
    tiers.push_back(
        std::make_unique<FileTier>(disk_medium(path), limit, ledger.quota(path, limit)));
    if (!options.spill_rate) continue;
    tiers.back() = std::make_unique<PacedTier>(std::move(tiers.back()), *options.spill_rate);
  }
  return tiers;
}

}  // namespace tierline
