// The first of two passes over a trace. It finds out what each part turned out to be, which its
// allocation does not tell, so that the second can count it rightly from the start.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tierline/profiler/lifetime.h"
#include "tierline/profiler/record.h"

namespace tierline::cli::report {

// Tensors that are alike. Every text is legible, and is empty where the trace does not tell.
struct Family {
  std::string name;  // A parameter's, for itself, its gradient and its state. Otherwise `module`.
  std::string module;
  std::string maker;  // The operator.
  Lifetime lifetime{};
};

struct Survey {
  std::vector<Family> families;
  // For each part, in the order of allocation. Only this grows with the length of the trace.
  std::vector<std::uint32_t> family_of;
  std::vector<std::string> tiers;  // DRAM, and then those of the trace.
  std::optional<Conditions> conditions;
  Duration length{};
  Duration step{};  // The median, on the wall clock, or 0.
  std::int64_t steps = 0;
  std::int64_t records = 0;
  std::int64_t events = 0;
  int version = 0;
  bool cut_short = false;
};

// Throws Error.
Survey survey(const std::filesystem::path& trace);

}  // namespace tierline::cli::report
