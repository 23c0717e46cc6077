// For tests alone: with TIERLINE_CHURN set, every tensor is managed however small, and is evicted
// after every operator.
#pragma once

#include <cstdlib>

namespace tierline {

inline bool churning() {
  static const bool kSet = std::getenv("TIERLINE_CHURN") != nullptr;
  return kSet;
}

}  // namespace tierline
