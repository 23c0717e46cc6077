// Finds the step that is repeating, and reads the future from it. Not thread-safe.
//
// A cursor follows the job through its own history, at the place where it last did what it is
// doing now. What came after the cursor then is what comes next now. Each part has a twin there:
// itself if it is long-lived, or else the part that played its role.
//
// When the job departs from the past, the cursor looks for a new place among the earlier calls
// of the same operator on the same long-lived parts, and takes the one whose lead-up matches
// longest. That tells a step from a layer, and finds the training step again after evaluation.
//
// A step may also gain or lose calls, as when a key-value cache grows large enough to be seen. So
// the cursor first looks nearby for a call on the very same operand. And a place that is too recent
// to show when the latest operands were used before, a layer ago say, loses to one that is not.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tierline/profiler/history.h"

namespace tierline {

class Forecast {
 public:
  struct Use {
    Duration time;  // On the history's clock, like the entries ahead of the cursor.
    Bytes work;     // Between the running call and that one.
    bool is_free;
    bool is_write;
  };

  explicit Forecast(const History& history) : history_(history) {}

  // Call after History::record of the same event.
  void follow(const Event& event);

  // The last entry that has been matched. What lies after it is expected next.
  [[nodiscard]] std::optional<Position> cursor() const;
  [[nodiscard]] const History& history() const { return history_; }

  // Takes constant time, averaged over a step.
  [[nodiscard]] std::optional<Use> next_use(PartId part) const;
  // How long from now until the schemas say that it is written.
  [[nodiscard]] std::optional<Duration> until_write(PartId part) const;

  // Whether it is written or freed at its next use, or within this much work of that.
  [[nodiscard]] bool ends_within(PartId part, Bytes work) const;

  // Whether it has not changed since the cursor's time, like frozen weights.
  [[nodiscard]] bool is_constant(PartId part) const { return history_.changed(part) <= cursor_; }

  // The class of the twin of a part that has just been allocated.
  [[nodiscard]] Lifetime expected_lifetime(PartId part) const;

  // The work from the cursor to the present, and how much of that has come exactly as foreseen.
  [[nodiscard]] Bytes view() const { return history_.work() - history_.calls()[call_].work; }
  [[nodiscard]] Bytes exact() const { return history_.work() - surprised_; }

  // The work of the calls that did not, fading over half a view.
  [[nodiscard]] Bytes surprises() const { return surprises_; }

  // Calls that came as foreseen.
  [[nodiscard]] std::int64_t foreseen() const { return foreseen_; }
  // How often a whole stretch from the cursor to the present has been repeated.
  [[nodiscard]] std::int64_t repeats() const { return repeats_; }

 private:
  struct Match {
    Position call = kNowhere;
    std::int64_t length = -1;
  };

  void follow_call(const Event& event);
  void follow_allocation(const Event& event);
  void follow_free(const Event& event);
  void count_repeat();

  [[nodiscard]] Position now() const { return history_.calls().end() - 1; }
  [[nodiscard]] bool same_operator(Position call) const;
  [[nodiscard]] bool plays_role(PartId part, Position entry) const;
  [[nodiscard]] bool same_operands(const Event& event, Position call) const;
  [[nodiscard]] Match reconsider(const Event& event, Match match) const;
  [[nodiscard]] Position longest_gap() const;
  [[nodiscard]] bool same_parts(Position use, Position other) const;
  // Calls visit(entry) with the first entry of each of the first few operands of this call.
  template <typename Visit>
  void for_operands(const Event& event, Visit visit) const;
  [[nodiscard]] Position search_near(const Event& event, Position expected) const;
  [[nodiscard]] Match search(const Event& event) const;
  [[nodiscard]] std::int64_t common_lead_up(Position call) const;
  // Calls visit(item, entry) with the entry that corresponds to each item, among the entries of
  // `kind` from `first` on. Returns the last entry of that event.
  template <typename Visit>
  Position pair_up(const Event& event, Position first, History::Kind kind, Visit visit) const;
  [[nodiscard]] Position next_entry(PartId part) const;
  [[nodiscard]] Position counterpart(Position entry) const;
  [[nodiscard]] Position first_after_cursor(Position& chain) const;

  const History& history_;
  Position call_ = kNowhere;
  Position cursor_ = kNowhere;
  std::int64_t run_ = 0;     // Calls matched in a row.
  std::int64_t misses_ = 0;  // Calls unmatched in a row.
  std::int64_t exact_run_ = 0;
  Bytes surprised_;
  Bytes surprises_;
  std::int64_t foreseen_ = 0;
  std::int64_t repeats_ = 0;
  // Some entry of each part's twin. Queries move it along, towards the cursor.
  mutable std::vector<Position> twins_;
};

}  // namespace tierline
