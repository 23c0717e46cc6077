// A recorded job's speed against its budget, simulated. Failures throw Error.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "tierline/offload/simulator/simulator.h"

namespace tierline {

inline constexpr double kRecommendedSpeed = 0.95;

struct Curve {
  struct Point {
    Bytes ram;
    Duration step{};
    Duration bound{};
  };

  std::vector<Point> points;  // By rising budget.
  Duration ideal{};           // The step time with no limit.
  Bytes recommended;          // The least budget for the speed that was asked for.
  double link_speed = 0;
  bool link_measured = false;
};

Curve speed_curve(Simulator& simulator, const PolicyChoice& policy, double speed);

// Under the default policy. Nothing if the trace has no operators.
std::optional<Curve> speed_curve(const std::filesystem::path& trace,
                                 std::optional<Bytes> spill_rate);

}  // namespace tierline
