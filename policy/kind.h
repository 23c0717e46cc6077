#pragma once

#include <cstdint>

namespace tierline {

// The values of --policy.
enum class PolicyKind : std::uint8_t { kAuto, kPlan, kLru };

}  // namespace tierline
