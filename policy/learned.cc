#include "tierline/policy/learned.h"

#include <algorithm>
#include <utility>

#include "tierline/policy/plan.h"

namespace tierline {
namespace {

constexpr int kGrowthPoints = 128;

}  // namespace

Bytes Learned::predict(const Describer::Group& group) {
  const Describer::Member& first = group.members.front();
  if (index(first.part) >= predictions_.size()) predictions_.resize(index(first.part) + 1);
  Prediction& known = predictions_[index(first.part)];
  const Habits& habits = profiler_.habits();
  const Bytes age = profiler_.work() - known.made;
  if (known.latest == first.latest && known.made > habits.phase_start() &&
      age < scaled(std::min(known.wait, habits.peak()), 0.125)) {
    return known.wait - age;
  }
  const double share = wait_of(model_->score(describer_.describe(group)));
  known = {first.latest, profiler_.work(), scaled(habits.peak(), share)};
  return known.wait;
}

Advice Learned::advise(const Situation& situation) {
  if (!model_) model_ = Model::shipped();
  const Habits& habits = profiler_.habits();
  live_.clear();
  for (const PartView& part : situation.parts) live_.push_back(part.id);

  // Work per second.
  const double speed = 2 / std::max(habits.pace(), 1e-12);
  Outlook outlook;
  outlook.parts.reserve(situation.parts.size());
  for (const Describer::Group& group : describer_.group(live_)) {
    const Bytes work = predict(group);
    Duration wait = time_for(work, speed);
    for (const auto [latest, id, place] : group.members) {
      const PartView& part = situation.parts[place];
      if (!part.resident && work > scaled(habits.peak(), 1)) continue;
      outlook.parts.push_back({.part = &part,
                               .wait = wait++,
                               .read = true,
                               .constant = profiler_.forecast().is_constant(id)});
    }
  }
  const Duration end =
      std::min(horizon(situation), time_for(scaled(habits.peak(), 1), speed));
  for (int point = 0; point <= kGrowthPoints; ++point) {
    const Duration wait = end * point / kGrowthPoints;
    const Bytes grown(static_cast<std::int64_t>(seconds(wait) * speed *
                                                std::max(habits.growth(), 0.0) * 1));
    outlook.growth.push_back({wait, grown + scaled(habits.swing(), 0) +
                                        scaled(situation.capacity, 0.05)});
  }
  return plan(std::move(outlook), situation);
}

}  // namespace tierline
