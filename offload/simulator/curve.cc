#include "tierline/offload/simulator/curve.h"

#include <algorithm>

namespace tierline {

Curve speed_curve(Simulator& simulator, const PolicyChoice& policy, double speed) {
  Curve curve{.ideal = simulator.ideal(),
              .recommended = simulator.least_ram(speed, policy),
              .link_speed = simulator.link_speed(),
              .link_measured = simulator.link_measured()};
  std::vector<Bytes> budgets{curve.recommended};
  for (const double share : {0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0}) {
    budgets.push_back(simulator.ram_for(share).round_up(MiB(1)));
  }
  std::ranges::sort(budgets);
  for (const Bytes ram : budgets) {
    if (!curve.points.empty() && curve.points.back().ram == ram) continue;
    curve.points.push_back({ram, simulator.run(ram, policy).step.time, simulator.bound(ram)});
  }
  return curve;
}

std::optional<Curve> speed_curve(const std::filesystem::path& trace,
                                 std::optional<Bytes> spill_rate) {
  try {
    Simulator simulator(trace, spill_rate);
    return speed_curve(simulator, {}, kRecommendedSpeed);
  } catch (const NothingToPlay&) {
    return std::nullopt;
  }
}

}  // namespace tierline
