// The part of libtierline.so's interface that updates parameters in host memory. Any thread may
// call, whether or not the runtime has started. An element's result does not depend on how the
// elements are divided among calls.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

enum TierlineFloat : std::uint8_t { kTierlineFloat32, kTierlineBfloat16, kTierlineFloat16 };

enum TierlineRule : std::uint8_t { kTierlineAdam, kTierlineSgd, kTierlineNesterov };

// One step for one parameter. Arrays have the same elements in the same order. Each element gets
//
//   gradient = gradient * scale + weight * decay
//   first    = first * first_kept + gradient * first_taken
//   second   = second * second_kept + gradient^2 * second_taken
//   weight   = weight * shrink - rate * direction
//
// Adam's direction is first / (sqrt(second) * second_correction + epsilon). That of SGD is `first`,
// or the gradient if there is none, and Nesterov's is gradient + first * momentum.
struct TierlineUpdate {
  TierlineRule rule;
  TierlineFloat weight_type;
  TierlineFloat gradient_type;
  void* weight;
  const void* gradient;
  // For a 16-bit weight. Where the weight is not this rounded, someone has set it, and it prevails.
  float* master;
  float* first;
  float* second;
  float* largest_second;  // For AMSGrad, or null.

  float scale;
  float decay;
  float first_kept;
  float first_taken;
  float second_kept;
  float second_taken;
  float second_correction;
  float epsilon;
  float momentum;
  float shrink;
  float rate;
};

// For the elements from `begin` up to `end`, in one pass.
void tierline_update(const TierlineUpdate* update, std::size_t begin, std::size_t end) noexcept;

// Of those elements, each times `scale`.
double tierline_sum_of_squares(const void* values, TierlineFloat type, float scale,
                               std::size_t begin, std::size_t end) noexcept;

}  // extern "C"
#pragma GCC visibility pop
