// The second pass over a trace: where memory and time went, and on which tensors.
#pragma once

#include <filesystem>
#include <vector>

#include "bins.h"
#include "survey.h"

namespace tierline::cli::report {

class Perfetto;

// In bytes and seconds. As doubles, which no trace can overflow.
struct Cost {
  double stalled = 0;
  double read = 0;
  double written = 0;
  double held = 0;  // Size times life.
  double made = 0;  // The sizes of its blocks, and their number.
  double blocks = 0;

  Cost& operator+=(const Cost& other);
};

// A page has no colours for more. The last stands for the rest.
inline constexpr std::size_t kMostTiersShown = 8;

struct Account {
  Levels classes;  // What is allocated, by Lifetime.
  Levels tiers;    // What has been touched, in the order of Survey::tiers.
  Levels capacity;
  Flow read;
  Flow written;
  Flow stalled;
  std::vector<Cost> costs;  // By family.
};

// Reads as far as the survey did, in case the job is still running. Feeds `perfetto` unless that is
// null. Throws Error.
Account account(const std::filesystem::path& trace, const Survey& survey, Perfetto* perfetto);

}  // namespace tierline::cli::report
