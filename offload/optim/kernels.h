// The optimizers' kernels, compiled from one source for each kind of vectors.
#pragma once

#include <span>
#include <string_view>

#include "tierline/offload/optim_api.h"

namespace tierline {

// The functions of optim_api.h.
struct Kernels {
  std::string_view target;
  void (*update)(const TierlineUpdate&, std::size_t begin, std::size_t end);
  double (*sum_of_squares)(const void*, TierlineFloat, float scale, std::size_t begin,
                           std::size_t end);
};

// Those that this processor can run, the fastest first.
std::span<const Kernels> usable_kernels();

}  // namespace tierline
