#include "tierline/policy/learned.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "tierline/policy/plan.h"
#include "tierline/policy/recency.h"

namespace tierline {
namespace {

// A prediction stands for this share of its wait.
constexpr double kFreshness = 0.125;
// The job may go this much faster than it has of late.
constexpr double kHaste = 2;
// Predictions further off than this many capacities of work are too vague to fetch by.
constexpr double kReach = 1.5;
// Advice stands for this many capacities of work, which is well within the reach.
constexpr double kLasts = 1.0 / 3;
// Of the capacity, for allocations that the trend does not show.
constexpr double kSurprise = 0.05;
// In capacities of work.
constexpr std::int64_t kMostOverdue = 4;
constexpr int kGrowthPoints = 64;

bool is_unseen(const Habits::Part& part) {
  return part.origin == Origin::kMalloc && part.uses == 0;
}

}  // namespace

Bytes Learned::predict(const Describer::Group& group, const Situation& situation) {
  const Describer::Member& first = group.members.front();
  if (index(first.part) >= predictions_.size()) predictions_.resize(index(first.part) + 1);
  Prediction& known = predictions_[index(first.part)];
  const Habits& habits = profiler_.habits();
  const Bytes now = profiler_.work();
  if (known.latest != first.latest) known = {.latest = first.latest};
  if (known.made <= habits.phase_start() ||
      now - known.made >= scaled(std::min(known.wait, habits.peak()), kFreshness)) {
    known.made = now;
    known.wait = scaled(habits.peak(), wait_of(model_->score(describer_.describe(group))));
  }
  const Bytes use = known.made + known.wait;

  const auto resident = [&](const Describer::Member& each) {
    return situation.parts[each.place].resident;
  };
  known.due = std::ranges::any_of(group.members, resident)
                  ? std::optional(std::min(use, known.due.value_or(use)))
                  : std::nullopt;
  // A part that the model is wrong about must not stay for good: it goes before any other.
  if (known.due && now - *known.due > situation.capacity * kMostOverdue) {
    return scaled(habits.peak(), wait_of(std::numeric_limits<float>::max())) + (now - *known.due);
  }
  return use - now;
}

Advice Learned::advise(const Situation& situation) {
  if (profiler_.operators() == 0) return Recency().advise(situation);
  if (!model_) model_ = Model::shipped();
  const Habits& habits = profiler_.habits();
  live_.clear();
  for (const PartView& part : situation.parts) live_.push_back(part.id);

  // Work per second. Before any time has passed, that of a fast GPU.
  const double speed = kHaste / std::max(habits.pace(), 1e-12);
  const Bytes reach = scaled(situation.capacity, kReach);
  Outlook outlook;
  outlook.parts.reserve(situation.parts.size());
  for (const Describer::Group& group : describer_.group(live_)) {
    const Bytes work = predict(group, situation);
    Duration wait = time_for(work, speed);
    for (const auto [latest, id, place] : group.members) {
      const PartView& part = situation.parts[place];
      if (part.unannounced || is_unseen(habits.part(id))) {
        // The model has not seen its uses, and it may have had more since the last that faulted.
        if (part.resident) outlook.parts.push_back({.part = &part, .wait = part.idle / 4});
      } else if (part.resident || work <= reach) {
        outlook.parts.push_back({.part = &part,
                                 .wait = wait++,
                                 .read = true,
                                 .constant = profiler_.forecast().is_constant(id)});
      }
    }
  }
  // After its first steps, a job seldom goes far above its peak.
  const Bytes most_growth =
      profiler_.training() && profiler_.steps() > 1 ? habits.peak() - habits.live() : reach;
  for (int point = 0; point <= kGrowthPoints; ++point) {
    const Bytes work = reach * point / kGrowthPoints;
    outlook.grow(time_for(work, speed),
                 std::min(scaled(work, std::max(habits.growth(), 0.0)), most_growth) +
                     scaled(situation.capacity, kSurprise));
  }
  Advice advice = plan(std::move(outlook), situation);
  advice.lasts = scaled(situation.capacity, kLasts);
  return advice;
}

}  // namespace tierline
