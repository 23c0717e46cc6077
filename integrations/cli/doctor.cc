#include "doctor.h"

#include <sys/prctl.h>
#include <sys/utsname.h>

#include <algorithm>
#include <boost/json.hpp>
#include <charconv>
#include <cstdint>
#include <cstdio>
#include <format>
#include <print>
#include <string_view>
#include <utility>

#include "memory_map.h"
#include "process.h"
#include "speeds.h"
#include "tierline/allocator/geometry.h"
#include "tierline/allocator/machine.h"
#include "tierline/allocator/media.h"
#include "tierline/allocator/os/file.h"
#include "tierline/offload/far_options.h"

namespace tierline::cli {
namespace {

namespace json = boost::json;

constexpr const char* kOk = "ok";
constexpr const char* kNote = "note";  // Jobs run, but could run better.
constexpr const char* kMissing = "missing";

json::object finding(const char* name, const char* status, const std::string& detail,
                     json::object figures = {}) {
  figures["name"] = name;
  figures["status"] = status;
  figures["detail"] = detail;
  return figures;
}

std::int64_t leading_number(std::string_view text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

json::object kernel() {
  utsname names{};
  ::uname(&names);
  const std::string release = names.release;
  const std::pair version(leading_number(release),
                          leading_number(release.substr(release.find('.') + 1)));
  if (version >= decltype(version)(5, 7)) return finding("kernel", kOk, "Linux " + release);
  return finding("kernel", kMissing,
                 std::format("Linux {} cannot move frames safely; use 5.7 or later", release));
}

json::object memory() {
  const MachineMemory found = machine_memory();
  std::string detail = found.total.str();
  if (found.limit < found.total) detail += ", limited to " + found.limit.str() + " by a cgroup";
  return finding("memory", kOk, detail,
                 {{"total_bytes", found.total.count()}, {"limit_bytes", found.limit.count()}});
}

json::object huge_pages() {
  constexpr const char* kSwitch = "/sys/kernel/mm/transparent_hugepage/enabled";
  if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1) {
    return finding("huge pages", kNote,
                   "turned off by whatever started this process, so moving data is slower");
  }
  const std::string modes = os::read_text(kSwitch);
  for (const std::string_view mode : {"always", "madvise"}) {
    if (modes.contains(std::format("[{}]", mode))) {
      return finding("huge pages", kOk, std::format("on ({})", mode));
    }
  }
  return finding(
      "huge pages", kNote,
      std::format("off, so moving data is slower; run: echo madvise | sudo tee {}", kSwitch));
}

json::object mappings(Bytes budget) {
  const std::int64_t most = os::mapping_limit();
  const Bytes frame = Geometry::for_budget(budget, most).frame;
  std::string detail = std::format("vm.max_map_count is {}", most);
  if (frame > kHugePage) {
    detail += std::format(", so frames grow to {}; to avoid that: sudo sysctl vm.max_map_count={}",
                          frame.str(), most * (frame / kHugePage));
  }
  return finding("mappings", frame > kHugePage ? kNote : kOk, detail, {{"max_map_count", most}});
}

// What could be better about a tier, or nothing.
std::string_view drawback(const TierTraits& traits, const TierSpeed& speed) {
  if (traits.emulated) {
    return traits.kind == TierKind::kPmem
               ? "; emulated, since it is not DAX: parts used in place lie in the page cache"
               : "; emulated, since it is the job's own DRAM";
  }
  const bool buffered = traits.kind == TierKind::kDisk && !speed.direct;
  return buffered ? "; it has no direct I/O, so ext4 or XFS would be faster" : "";
}

json::object tier(const char* name, const Medium& medium, std::optional<Bytes> limit,
                  json::object figures) {
  const Bytes free = medium.free();
  try {
    const TierSpeed speed = measure_tier(medium, std::min(MiB(256), free / 2));
    figures.insert({{"free_bytes", free.count()},
                    {"direct", speed.direct},
                    {"write_bytes_per_second", speed.written_per_second.count()},
                    {"read_bytes_per_second", speed.read_per_second.count()}});
    std::string detail = std::format("{}: {} free{}, writes {}/s, reads {}/s", medium.name,
                                     free.str(), limit ? ", limit " + limit->str() : "",
                                     speed.written_per_second.str(), speed.read_per_second.str());
    if (speed.latency) {
      detail += std::format(", {} ns in place", speed.latency->count());
      figures.insert(
          {{"latency_nanoseconds", speed.latency->count()}, {"emulated", medium.traits.emulated}});
    }
    const std::string_view note = drawback(medium.traits, speed);
    return finding(name, note.empty() ? kOk : kNote, detail.append(note), std::move(figures));
  } catch (const Error& error) {
    return finding(name, kMissing, error.what(), std::move(figures));
  }
}

void add_far_tiers(json::array& findings, const Options& options) {
  for (const auto& [number, limit] : options.far_nodes) {
    findings.emplace_back(tier("far node", node_medium(number), limit, {{"node", number}}));
  }
  for (const NodeFacts& node : memory_nodes()) {
    if (node.has_cpus || !options.far_nodes_are_default) continue;
    if (const std::optional<std::string> objection = node_objection(node)) {
      findings.emplace_back(finding("far node", kNote, *objection, {{"node", node.number}}));
    }
  }
  for (const auto& [path, limit] : options.pmem) {
    findings.emplace_back(tier("pmem", pmem_medium(path), limit, {{"path", path.native()}}));
  }
}

// Returns the far nodes among them.
std::vector<FarNode> add_tiers(json::array& findings, std::span<const Setting> settings) {
  Options options;
  try {
    options = resolve_options(settings);
  } catch (const Error& error) {
    findings.emplace_back(finding("options", kMissing, error.what()));
    return {};
  }
  findings.emplace_back(finding(
      "budget", kOk, options.ram.str() + (options.ram_is_default ? " unless --ram is given" : ""),
      {{"budget_bytes", options.ram.count()}}));
  findings.emplace_back(mappings(options.ram));
  add_far_tiers(findings, options);
  for (const auto& [path, limit] : options.spill) {
    findings.emplace_back(tier("spill", disk_medium(path), limit, {{"path", path.native()}}));
  }
  if (options.spill.empty() && options.pmem.empty()) {
    findings.emplace_back(finding(
        "spill", kMissing, "found no writable folder on a local disk; name one with --spill DIR"));
  }
  return options.far_nodes;
}

void add_torch(json::array& findings, const std::string& python) {
  const Command command = {python, "-m", "tierline.plugin.diagnose"};
  // An import may print lines of its own before the report, which is the last.
  const std::string output(detail::trim(output_of(command).value_or("")));
  json::error_code error;
  const json::value report = json::parse(output.substr(output.rfind('\n') + 1), error);
  if (const json::array* items = report.if_array()) {
    findings.insert(findings.end(), items->begin(), items->end());
  } else {
    findings.emplace_back(finding(
        "torch", kMissing, std::format("{} fails to import it; reinstall torch with pip", python)));
  }
}

std::string_view text_of(const json::value& item, const char* key) {
  return item.at(key).as_string();
}

}  // namespace

int doctor(std::span<const Setting> settings, const std::string& python, bool as_json) {
  json::array findings;
  findings.emplace_back(kernel());
  findings.emplace_back(huge_pages());
  findings.emplace_back(memory());
  const MemoryMap map(add_tiers(findings, settings));
  if (!map.has_hwloc() && memory_nodes().size() > 1) {
    findings.emplace_back(finding(
        "hwloc", kNote, "not found, so movers may run far from their memory; install libhwloc15"));
  }
  add_torch(findings, python);

  const bool ready = std::ranges::none_of(
      findings, [](const json::value& item) { return text_of(item, "status") == kMissing; });
  if (as_json) {
    std::println("{}", json::serialize(json::object{
                           {"ready", ready}, {"findings", findings}, {"topology", map.json()}}));
  } else {
    std::println("{}", map.drawing());
    for (const json::value& item : findings) {
      std::println("{:<8} {:<11} {}", text_of(item, "status"), text_of(item, "name"),
                   text_of(item, "detail"));
    }
    if (ready) std::println("\nReady. Try: tierline demo");
  }
  return ready ? 0 : 1;
}

}  // namespace tierline::cli
