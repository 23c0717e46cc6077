#include "simulate.h"

#include <array>
#include <boost/json.hpp>
#include <format>
#include <print>
#include <ranges>
#include <string>

#include "terminal.h"
#include "tierline/offload/simulator/curve.h"

namespace tierline::cli {
namespace {

std::string link_of(const Simulator& simulator, const Options& options) {
  const char* source = options.spill_rate          ? "as given"
                       : simulator.link_measured() ? "as measured in the trace"
                                                   : "assumed; --spill-rate sets it";
  return std::format("a link of {}/s ({})", scaled(Bytes(1), simulator.link_speed()).str(), source);
}

boost::json::object to_json(const Cost& cost, const char* time) {
  return {{time, seconds(cost.time)},
          {"stall_seconds", seconds(cost.stalled)},
          {"read_bytes", cost.read.count()},
          {"written_bytes", cost.written.count()}};
}

double percent_of_ideal(Duration step, const Simulator& simulator) {
  return 100 * seconds(simulator.ideal()) / seconds(std::max(step, simulator.ideal()));
}

void print_curve(const Curve& curve, const Simulator& simulator, double speed) {
  std::println("\n  {:>10} {:>10} {:>7} {:>10}", "--ram", "step", "speed", "bound");
  for (const Curve::Point& point : curve.points) {
    std::println("  {:>9}M {:>8.3f} s {:>6.0f}% {:>8.3f} s", point.ram / MiB(1),
                 seconds(point.step), percent_of_ideal(point.step, simulator),
                 seconds(point.bound));
  }
  std::println("\nThe least memory for {:g}% of the speed: --ram {}M", speed * 100,
               curve.recommended / MiB(1));
}

// In the order in which they are shown. The last knows the future.
constexpr std::array<std::optional<PolicyKind>, 5> kCompared = {
    PolicyKind::kLru, PolicyKind::kPlan, PolicyKind::kLearned, PolicyKind::kAuto, std::nullopt};
using Costs = std::array<Cost, kCompared.size()>;

std::string_view name_of(std::optional<PolicyKind> kind) {
  return kind ? kPolicyNames.at(index(*kind)) : "oracle";
}

void print_costs(const std::string& title, const Costs& costs) {
  std::println("{}\n  {:<8} {:>10} {:>10} {:>11} {:>11} {:>11}", title, "policy", "time", "stalled",
               "read", "written", "gap closed");
  const double gap = seconds(costs.front().stalled - costs.back().stalled);
  for (const auto [kind, cost] : std::views::zip(kCompared, costs)) {
    const double closed = seconds(costs.front().stalled - cost.stalled);
    std::println("  {:<8} {:>8.2f} s {:>8.2f} s {:>11} {:>11} {:>11}", name_of(kind),
                 seconds(cost.time), seconds(cost.stalled), cost.read.str(), cost.written.str(),
                 gap > 0 ? std::format("{:.0f}%", 100 * closed / gap) : "-");
  }
}

}  // namespace

void simulate(const std::filesystem::path& trace, const Options& options, const Hardware& hardware,
              std::optional<double> speed, bool json) {
  const Progress progress;
  progress.show("simulating");
  Simulator simulator(trace, options.spill_rate);
  if (hardware.write_rate) simulator.set_write_rate(*hardware.write_rate);
  if (hardware.spare_cores) simulator.assume_spare_cores();
  if (options.ram_is_default && !speed) speed = kRecommendedSpeed;
  std::optional<Curve> curve;
  if (speed) curve = speed_curve(simulator, options.policy, *speed);
  const Bytes ram = curve && options.ram_is_default ? curve->recommended : options.ram;
  const Cost step = simulator.run(ram, options.policy).step;
  const Duration oracle = simulator.run(ram, std::nullopt).step.time;
  const Duration bound = simulator.bound(ram);
  progress.clear();

  if (simulator.cut_short()) note_cut_short(trace);
  if (!simulator.knows_other_memory()) {
    std::println(stderr,
                 "tierline: this trace does not tell the job's other memory, so budgets "
                 "are for tensors alone");
  }
  if (simulator.steps() == 0) {
    std::println(stderr, "tierline: no step repeats in this trace, so the whole job counts as one");
  }
  if (json) {
    boost::json::object result = to_json(step, "step_seconds");
    result.insert({{"steps", simulator.steps()},
                   {"ram_bytes", ram.count()},
                   {"policy", name_of(options.policy.kind)},
                   {"link_bytes_per_second", simulator.link_speed()},
                   {"ideal_seconds", seconds(simulator.ideal())},
                   {"oracle_seconds", seconds(oracle)},
                   {"bound_seconds", seconds(bound)}});
    if (curve) {
      result["least_ram_bytes"] = curve->recommended.count();
      boost::json::array& points = result["curve"].emplace_array();
      for (const Curve::Point& point : curve->points) {
        points.push_back(boost::json::object{{"ram_bytes", point.ram.count()},
                                             {"step_seconds", seconds(point.step)},
                                             {"bound_seconds", seconds(point.bound)}});
      }
    }
    std::println("{}", boost::json::serialize(result));
    return;
  }

  std::println("Simulated in {}, on {}{}{}", ram.str(), link_of(simulator, options),
               hardware.write_rate ? " that writes " + hardware.write_rate->str() + "/s" : "",
               hardware.spare_cores ? ", with cores to spare" : "");
  const auto row = [&](std::string_view name, Duration time) {
    std::println("  {:<20} {:>8.3f} s a step {:>4.0f}% of ideal", name, seconds(time),
                 percent_of_ideal(time, simulator));
  };
  row(name_of(options.policy.kind), step.time);
  row("knowing the future", oracle);
  row("bound", bound);
  row("no limit", simulator.ideal());
  std::println("Each step stalls for {:.3f} s, reads {} and writes {}.", seconds(step.stalled),
               step.read.str(), step.written.str());
  if (curve && speed) print_curve(*curve, simulator, *speed);
}

void evaluate(std::span<const std::filesystem::path> traces, const Options& options, double share,
              bool json) {
  const Progress progress;
  boost::json::array results;
  Costs totals;
  for (const auto [number, trace] : std::views::enumerate(traces)) {
    progress.show(std::format("simulating trace {} of {}", number + 1, traces.size()));
    Simulator simulator(trace, options.spill_rate);
    const Bytes ram = simulator.ram_for(share);
    Costs costs;
    boost::json::object policies;
    for (auto [kind, cost, total] : std::views::zip(kCompared, costs, totals)) {
      const auto with_model = [&](PolicyKind each) {
        return PolicyChoice(each, options.policy.model);
      };
      cost = simulator.run(ram, kind.transform(with_model)).whole;
      total += cost;
      policies[name_of(kind)] = to_json(cost, "seconds");
    }
    progress.clear();
    if (simulator.cut_short()) note_cut_short(trace);
    results.push_back(boost::json::object{{"name", trace.string()},
                                          {"ram_bytes", ram.count()},
                                          {"link_bytes_per_second", simulator.link_speed()},
                                          {"policies", std::move(policies)}});
    if (json) continue;
    print_costs(std::format("{}: simulated in {}, on {}", legible(trace.native()), ram.str(),
                            link_of(simulator, options)),
                costs);
  }
  if (json) {
    std::println("{}", boost::json::serialize(boost::json::object{{"traces", std::move(results)}}));
  } else if (traces.size() > 1) {
    print_costs(std::format("All {} traces", traces.size()), totals);
  }
}

}  // namespace tierline::cli
