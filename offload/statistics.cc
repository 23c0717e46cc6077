#include "tierline/offload/statistics.h"

#include <boost/json.hpp>
#include <format>
#include <ranges>

namespace tierline {
namespace {

constexpr int kVersion = 1;

Bytes total(const Statistics& statistics, Bytes TierFigures::* figure) {
  Bytes sum;
  for (const TierFigures& tier : statistics.tiers) sum += tier.*figure;
  for (const DeviceFigures& device : statistics.devices) sum += device.disk.*figure;
  return sum;
}

Bytes written_per_day(const Statistics& statistics) {
  const double days = seconds(statistics.elapsed) / seconds(std::chrono::days(1));
  Bytes written = total(statistics, &TierFigures::written);
  for (const auto& [traits, tier] : std::views::zip(statistics.tier_traits, statistics.tiers)) {
    const bool on_disk = !traits.is_far() || (traits.kind == TierKind::kPmem && traits.emulated);
    if (!on_disk) written -= tier.written;
  }
  return days > 0 ? scaled(written, 1 / days) : Bytes();
}

boost::json::object by_class(const Statistics& statistics, const Holdings& holdings) {
  boost::json::object classes;
  for (std::size_t lifetime = 0; lifetime < kLifetimeNames.size(); ++lifetime) {
    boost::json::object tiers;
    for (std::size_t tier = 0; tier < statistics.tier_names.size(); ++tier) {
      boost::json::value& bytes = tiers.emplace(statistics.tier_names[tier], 0).first->value();
      if (tier < holdings.size()) bytes.as_int64() += holdings[tier][lifetime].count();
    }
    classes[kLifetimeNames[lifetime]] = std::move(tiers);
  }
  return classes;
}

boost::json::object tier_object(std::string_view name, const TierFigures& tier) {
  return {{"name", name},
          {"bytes", tier.held.count()},
          {"peak_bytes", tier.peak.count()},
          {"read_bytes", tier.read.count()},
          {"written_bytes", tier.written.count()}};
}

boost::json::array by_tier(const Statistics& statistics) {
  boost::json::array tiers;
  for (std::size_t at = 0; at < statistics.tier_names.size(); ++at) {
    const TierFigures tier = at < statistics.tiers.size() ? statistics.tiers[at] : TierFigures();
    const double speed = at < statistics.tier_speeds.size() ? statistics.tier_speeds[at] : 0;
    boost::json::object object = tier_object(statistics.tier_names[at], tier);
    object["bytes_per_second"] =
        speed > 0 ? boost::json::value(static_cast<std::int64_t>(speed)) : nullptr;
    if (at < statistics.tier_traits.size() && statistics.tier_traits[at].is_far()) {
      const TierTraits& traits = statistics.tier_traits[at];
      object["far"] = {{"kind", traits.kind == TierKind::kPmem ? "pmem" : "node"},
                       {"emulated", traits.emulated},
                       {"in_place_bytes", tier.in_place.count()},
                       {"peak_in_place_bytes", tier.peak_in_place.count()}};
    }
    tiers.push_back(std::move(object));
  }
  return tiers;
}

boost::json::array by_device(const Statistics& statistics) {
  boost::json::array devices;
  for (const DeviceFigures& each : statistics.devices) {
    devices.push_back(boost::json::object{
        {"name", each.name},
        {"budget_bytes", each.budget.count()},
        {"margin_bytes", each.margin.count()},
        {"fixed_bytes", each.fixed.count()},
        {"outside_bytes", each.outside.count()},
        {"tensor_bytes", each.tensors.now.count()},
        {"peak_tensor_bytes", each.tensors.peak.count()},
        {"tiers",
         boost::json::array{tier_object(each.name, each.device), tier_object("pinned", each.pinned),
                            tier_object("disk", each.disk)}},
        {"evicted_bytes", each.activity.evicted.count()},
        {"prefetched_bytes", each.activity.prefetched.count()},
        {"recomputed_bytes", each.activity.recomputed.count()},
        {"stall_seconds", seconds(each.activity.stalled)},
        {"steps", each.steps},
        {"operators", each.operators},
        {"planned_operators", each.planned_operators},
    });
  }
  return devices;
}

std::string device_line(const DeviceFigures& device) {
  const std::string start = std::format("{}: a {} budget, for {} of tensors", device.name,
                                        device.budget.str(), device.tensors.peak.str());
  if (device.pinned.written + device.activity.evicted == Bytes())
    return start + "; nothing had to move";
  return std::format(
      "{}; up to {} pinned and {} on disk; copied {} out and {} in; computed {} again; stalled "
      "{:.1f} s",
      start, device.pinned.peak.str(), device.disk.peak.str(), device.pinned.written.str(),
      device.pinned.read.str(), device.activity.recomputed.str(), seconds(device.activity.stalled));
}

}  // namespace

std::string to_json(const Statistics& statistics) {
  return boost::json::serialize(boost::json::object{
      {"version", kVersion},
      {"rank", statistics.ranks.own ? boost::json::value(*statistics.ranks.own) : nullptr},
      {"ranks", statistics.ranks.count},
      {"budget_bytes", statistics.budget.count()},
      {"resident_bytes", statistics.resident.now.count()},
      {"peak_bytes", statistics.resident.peak.count()},
      {"other_bytes", statistics.other.now.count()},
      {"peak_other_bytes", statistics.other.peak.count()},
      {"tensor_bytes", statistics.tensors.now.count()},
      {"peak_tensor_bytes", statistics.tensors.peak.count()},
      {"classes", by_class(statistics, statistics.classes)},
      {"classes_at_peak", by_class(statistics, statistics.classes_at_peak)},
      {"tiers", by_tier(statistics)},
      {"read_bytes", total(statistics, &TierFigures::read).count()},
      {"written_bytes", total(statistics, &TierFigures::written).count()},
      {"evicted_bytes", statistics.activity.evicted.count()},
      {"prefetched_bytes", statistics.activity.prefetched.count()},
      {"decisions", statistics.activity.decisions},
      {"policy_seconds", seconds(statistics.activity.advising)},
      {"zeroed_bytes", statistics.zeroed.count()},
      {"written_bytes_per_day", written_per_day(statistics).count()},
      {"elapsed_seconds", seconds(statistics.elapsed)},
      {"stall_seconds", seconds(statistics.activity.stalled)},
      {"mover_cpu_seconds", seconds(statistics.mover_cpu)},
      {"faults", statistics.activity.faults},
      {"write_faults", statistics.activity.write_faults},
      {"steps", statistics.steps},
      {"step_seconds", seconds(statistics.step_time)},
      {"operators", statistics.operators},
      {"planned_operators", statistics.planned_operators},
      {"devices", by_device(statistics)},
  });
}

std::vector<std::string> summarise(const Statistics& statistics) {
  const int ranks = statistics.ranks.count;
  std::vector<std::string> lines{std::format(
      "peak {} of a {} budget{}{}, for {} of tensors{}", statistics.resident.peak.str(),
      statistics.budget.str(), ranks > 1 ? std::format(" that {} ranks share", ranks) : "",
      statistics.resident.peak > statistics.budget ? " (exceeded)" : "",
      statistics.tensors.peak.str(), ranks > 1 ? " in this one" : "")};
  const Holdings& holdings = statistics.classes_at_peak;
  for (std::size_t lifetime = 0; lifetime < kLifetimeNames.size(); ++lifetime) {
    std::vector<std::string> places;
    for (std::size_t tier = 0; tier < holdings.size(); ++tier) {
      const Bytes bytes = holdings[tier][lifetime];
      if (bytes == Bytes()) continue;
      places.push_back(std::format("{} in {}", bytes.str(), statistics.tier_names[tier]));
    }
    if (places.empty()) continue;
    lines.push_back(std::format(
        "  {:<16} {}", kLifetimeNames[lifetime],
        std::string(std::from_range, std::views::join_with(places, std::string_view(", ")))));
  }
  for (const DeviceFigures& device : statistics.devices) lines.push_back(device_line(device));
  const Bytes written = total(statistics, &TierFigures::written);
  if (written + statistics.activity.evicted == Bytes()) {
    lines.emplace_back("everything fitted in memory, so nothing was written to disk");
    return lines;
  }
  for (const auto& [name, traits, tier] :
       std::views::zip(statistics.tier_names, statistics.tier_traits, statistics.tiers)) {
    if (!traits.is_far()) continue;
    lines.push_back(std::format("{}{} held up to {}, and up to {} was used in place", name,
                                traits.emulated ? " (emulated)" : "", tier.peak.str(),
                                tier.peak_in_place.str()));
  }
  lines.push_back(std::format("stalled {:.1f} s of {:.1f} s, in {} steps",
                              seconds(statistics.activity.stalled), seconds(statistics.elapsed),
                              statistics.steps));
  lines.push_back(std::format("read {} and wrote {}; at this rate, {} of disk writes per day",
                              total(statistics, &TierFigures::read).str(), written.str(),
                              written_per_day(statistics).str()));
  return lines;
}

}  // namespace tierline
