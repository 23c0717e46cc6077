#include "tierline/offload/simulator/simulator.h"

#include <algorithm>
#include <format>
#include <utility>
#include <vector>

#include "tierline/allocator/geometry.h"
#include "tierline/offload/ledger.h"
#include "tierline/offload/simulator/bound.h"

namespace tierline {
namespace {

constexpr std::int64_t kUsualMappingLimit = 65530;
constexpr Bytes kLeastCapacity = kHugePage * 8;
// A job that uses every core loses the movers' time: they delay one thread, and the others wait for
// it. In seconds for each byte; measured ones lay between 0.16 and 0.25 for each gigabyte.
constexpr double kUsualDrag = 0.2e-9;
constexpr Bytes kLeastMeasured = GiB(1);

}  // namespace

Simulator::Simulator(std::filesystem::path trace, std::optional<Bytes> spill_rate)
    : trace_(std::move(trace)), script_(std::in_place, trace_, part_), peak_(script_->peak()) {
  machine_ = {.link_speed = ratio(spill_rate.value_or(kAssumedRate), Bytes(1)), .drag = kUsualDrag};

  if (const std::vector<Conditions> samples = script_->conditions(); !samples.empty()) {
    std::vector<Bytes> others;
    others.reserve(samples.size());
    for (const Conditions& each : samples) others.push_back(each.reserved - headroom(each.budget));
    std::ranges::sort(others);
    other_ = std::max(others[others.size() / 2], Bytes());
    link_measured_ = !spill_rate && samples.back().link_speed > 0;
    if (link_measured_) machine_.link_speed = samples.back().link_speed;
    const Bytes moved = samples.back().moved - samples.front().moved;
    const Duration lost = samples.back().mover_cpu - samples.front().mover_cpu;
    if (moved < kLeastMeasured || lost <= Duration()) return;
    machine_.drag = seconds(lost) / ratio(moved, Bytes(1));
    machine_.useful = std::max(1 - (seconds(lost) / seconds(script_->steady_time())), 0.5);
  }
}

Duration Simulator::ideal() const {
  return std::max(machine_.computing(script_->steady_time()) / script_->steady().count,
                  Duration(1));
}

Replay Simulator::run(Bytes ram, const std::optional<PolicyChoice>& policy) {
  const Machine chosen = machine(ram);
  return replay(script(ram), chosen, policy);
}

Duration Simulator::bound(Bytes ram) {
  const Machine chosen = machine(ram);
  // Its sum of stretches may round to less.
  const Duration least = tierline::bound(script(ram), chosen);
  return std::max(least, ideal());
}

Bytes Simulator::least_ram(double speed, const PolicyChoice& policy) {
  Bytes low = smallest_ram();
  Bytes enough = ram_for(1).round_up(MiB(1));
  while (enough - low > std::max(enough / 100, MiB(2))) {
    const Bytes ram = ((low + enough) / 2).round_up(MiB(1));
    const auto fast = [&](Duration step) { return seconds(step) * speed <= seconds(ideal()); };
    (fast(bound(ram)) && fast(run(ram, policy).step.time) ? enough : low) = ram;
  }
  return enough;
}

Bytes Simulator::ram_for(double share) const {
  return std::max(ram_with(scaled(peak_, share)), smallest_ram());
}

Bytes Simulator::smallest_ram() const {
  const Bytes part = Geometry::for_budget(ram_with(kLeastCapacity), kUsualMappingLimit).part;
  return ram_with(part * 2 * (kLeastCapacity / kHugePage));
}

const Script& Simulator::script(Bytes ram) {
  const Bytes part = Geometry::for_budget(ram, kUsualMappingLimit).part;
  if (std::exchange(part_, part) != part) script_.emplace(trace_, part);
  return *script_;
}

Bytes Simulator::ram_with(Bytes capacity) const {
  if (!other_) return capacity;
  // The headroom is a small share of the budget, so this settles at once.
  Bytes ram;
  for (int round = 0; round < 8; ++round) ram = capacity + *other_ + headroom(ram);
  return ram;
}

Machine Simulator::machine(Bytes ram) const {
  if (ram < smallest_ram()) {
    throw Error(std::format(
        "the budget of {} is too small: the job needs {} without its tensors, "
        "and some room for them; raise --ram to {}M or more",
        ram.str(), other_.value_or(Bytes()).str(), smallest_ram().round_up(MiB(1)) / MiB(1)));
  }
  Machine chosen = machine_;
  chosen.capacity = other_ ? ram - *other_ - headroom(ram) : ram;
  return chosen;
}

}  // namespace tierline
