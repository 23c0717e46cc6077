// The first steps of a trace, in memory and ready to be played: its blocks are cut into parts of
// a given size, and each use knows the next. Failures throw Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <span>
#include <vector>

#include "tierline/profiler/record.h"

namespace tierline {

class NothingToPlay : public Error {
 public:
  using Error::Error;
};

class Script {
 public:
  // It ends with whichever comes first. Only steps that have a backward pass count.
  static constexpr std::size_t kMostSteps = 12;
  static constexpr std::size_t kMostItems = 4'000'000;

  static constexpr std::uint32_t kNever = std::numeric_limits<std::uint32_t>::max();

  struct Line {
    Event event;                          // Each item has the size of its part.
    Bytes live;                           // After it.
    Bytes work;                           // Before it, as History counts.
    Duration until;                       // When its operator ends, or its own time if it has none.
    std::span<const std::uint32_t> next;  // For each item, the next line that names it, or kNever.
  };

  // Lines from `first` up to `end`, which hold `count` steps.
  struct Steps {
    std::size_t first = 0;
    std::size_t end = 0;
    std::int64_t count = 1;
  };

  Script(const std::filesystem::path& trace, Bytes part);
  Script(const Script&) = delete;
  Script& operator=(const Script&) = delete;

  // Never empty.
  [[nodiscard]] const std::vector<Line>& lines() const { return lines_; }
  // From the first operator to the last, which leaves out most of the start-up and the exit.
  [[nodiscard]] Steps whole() const { return whole_; }
  // Those after the warm-up. With too few steps: all that there are, or the whole as one.
  [[nodiscard]] Steps steady() const;
  [[nodiscard]] bool has_steps() const { return step_starts_.size() >= 2; }
  [[nodiscard]] Duration steady_time() const {
    return lines_[steady().end].event.time - lines_[steady().first].event.time;
  }
  // What the trace says of the time of those. Nothing in version 1.
  [[nodiscard]] std::vector<Conditions> conditions() const;
  // Ids are below this.
  [[nodiscard]] std::size_t parts() const { return parts_; }
  [[nodiscard]] Bytes peak() const { return peak_; }
  [[nodiscard]] bool cut_short() const { return cut_short_; }

 private:
  void link();

  std::vector<Line> lines_;
  std::vector<Item> items_;
  std::vector<std::size_t> first_items_;
  std::vector<std::uint32_t> next_;
  Steps whole_;
  std::vector<std::size_t> step_starts_;
  std::map<std::size_t, Conditions> conditions_;  // By the line from which they hold.
  std::size_t parts_ = 0;
  Bytes peak_;
  bool cut_short_ = false;
};

}  // namespace tierline
