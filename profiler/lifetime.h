// Lifetime classes, told from the phases in which a part is made, used and freed.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tierline/profiler/event.h"

namespace tierline {

enum class Lifetime : std::uint8_t {
  kTemporary,
  kActivation,
  kGradient,
  kParameter,
  kOptimizerState,
  kCached,
  kUnknown,
};

// In the order of the enum.
inline constexpr std::array<std::string_view, 7> kLifetimeNames = {
    "temporary", "activation", "gradient", "parameter", "optimizer_state", "cached", "unknown"};

// What is known of one part's life. `step` counts up when a backward pass starts.
class Biography {
 public:
  Biography() = default;
  // `expected` is the class of the part that was made at this point of an earlier step.
  Biography(Origin origin, Phase phase, std::int64_t step, Lifetime expected);

  void used(Phase phase, bool trainable, std::int64_t step, bool training);
  void freed();

  [[nodiscard]] Lifetime lifetime() const { return lifetime_; }

 private:
  std::int64_t born_step_ = 0;
  std::int64_t trainable_step_ = 0;
  Phase born_phase_{};
  Lifetime lifetime_ = Lifetime::kUnknown;
  bool mixed_ = false;  // A slab holds many tensors, so it has no class.
  bool proven_ = false;
  bool used_with_grad_ = false;
};

}  // namespace tierline
