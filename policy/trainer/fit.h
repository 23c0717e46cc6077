// Fits boosted trees with XGBoost, which nothing else in Tierline needs. Failures throw Error.
#pragma once

#include <cstdint>
#include <functional>

#include "tierline/policy/model.h"
#include "tierline/policy/trainer/examples.h"

namespace tierline {

// The same examples and seed give the same model. `progress` is told the share that is done.
Model fit(const Examples& examples, std::uint32_t seed,
          const std::function<void(double)>& progress);

}  // namespace tierline
