// The values of --policy and --model.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

namespace tierline {

class Model;

enum class PolicyKind : std::uint8_t { kAuto, kPlan, kLearned, kLru };

// In the order of the enum.
inline constexpr std::array<std::string_view, 4> kPolicyNames = {"auto", "plan", "learned", "lru"};

struct PolicyChoice {
  PolicyChoice(PolicyKind chosen = PolicyKind::kAuto, std::shared_ptr<const Model> predictor = {})
      : kind(chosen), model(std::move(predictor)) {}

  PolicyKind kind;
  std::shared_ptr<const Model> model;  // Null for the shipped one.
};

}  // namespace tierline
