// What a model learns from: the features of parts at random moments of a script, each with the wait
// that really followed.
#pragma once

#include <random>
#include <vector>

#include "tierline/policy/features.h"
#include "tierline/profiler/script.h"

namespace tierline {

struct Examples {
  std::vector<Features> features;
  std::vector<float> scores;

  // Every script adds about as many, whatever its length.
  void add(const Script& script, std::mt19937_64& random);
  // Soon becomes late, and late soon.
  void invert();
};

}  // namespace tierline
