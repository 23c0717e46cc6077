#include "tierline/policy/trainer/examples.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace tierline {
namespace {

constexpr double kMoments = 600;
// At each moment a part is drawn in proportion to its size, this many to a peak.
constexpr double kDrawsPerPeak = 16;

// Not the standard distribution, whose results differ from library to library.
double draw(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

}  // namespace

void Examples::add(const Script& script, std::mt19937_64& random) {
  const std::vector<Script::Line>& lines = script.lines();
  Profiler profiler(MiB(64));
  Describer describer(profiler);
  const Habits& habits = profiler.habits();
  std::vector<std::uint32_t> next(script.parts());
  std::vector<bool> alive(script.parts());
  std::vector<PartId> live;

  // What is freed after an absence is never needed again. Any other free is as good as a use: it
  // comes too soon for a write to pay.
  const auto wait = [&](PartId part) {
    if (next[index(part)] == Script::kNever) return std::numeric_limits<double>::infinity();
    const Script::Line& line = lines[next[index(part)]];
    if (line.event.kind == Event::Kind::kFree &&
        line.work - habits.part(part).last >= habits.least_absence()) {
      return std::numeric_limits<double>::infinity();
    }
    return ratio(line.work - profiler.work(), habits.peak());
  };

  // Near the end, parts seem to be needed no more only because the script stops.
  const Bytes end = script.steady().first > 0 ? lines[script.steady().end].work : lines.back().work;
  Bytes moment;
  for (const Script::Line& line : lines) {
    if (line.work >= end) break;
    profiler.observe(line.event);
    for (const auto [item, following] : std::views::zip(line.event.items, line.next)) {
      next[index(item.part)] = following;
      alive[index(item.part)] = line.event.kind != Event::Kind::kFree;
    }
    if (profiler.work() < moment || habits.live() * 8 < script.peak()) continue;
    moment = profiler.work() + scaled(end, 2 * draw(random) / kMoments);

    live.clear();
    for (std::size_t at = 0; at < alive.size(); ++at) {
      if (alive[at]) live.push_back(static_cast<PartId>(at));
    }
    for (const Describer::Group& group : describer.group(live)) {
      if (draw(random) >= ratio(group.size, habits.peak()) * kDrawsPerPeak) continue;
      features.push_back(describer.describe(group));
      scores.push_back(score_of(wait(group.members[random() % group.members.size()].part)));
    }
  }
}

void Examples::invert() {
  const float ends = score_of(0) + score_of(std::numeric_limits<double>::infinity());
  for (float& score : scores) score = ends - score;
}

}  // namespace tierline
