#include "tierline/profiler/habits.h"

#include <algorithm>
#include <utility>

#include "tierline/profiler/history.h"

namespace tierline {
namespace {

// Trends look back over about this share of the peak, in work.
constexpr double kTrendPerPeak = 0.25;
constexpr std::size_t kMostForwardUses = 1024;
constexpr std::size_t kSitesPerCall = 4;  // The last is for its results.

void blend(float& mean, float value) { mean += (value - mean) * 0.25F; }

// What is left of a trend after `work`.
double fade(Bytes work, Bytes peak) { return 1 / (1 + (ratio(work, peak) / kTrendPerPeak)); }

}  // namespace

void Habits::observe(const Event& event, Bytes start, Bytes end) {
  const Bytes live_before = live_;
  if (event.kind == Event::Kind::kBegin) {
    call_ = History::signature(event) * kSitesPerCall;
    follow_phase(event.phase, start);
  }
  const auto site = [this](std::size_t slot) {
    return static_cast<std::uint16_t>((call_ + slot) % kSites);
  };
  for (const Item& item : event.items) {
    if (index(item.part) >= parts_.size()) parts_.resize(index(item.part) + 1);
    Part& part = parts_[index(item.part)];
    if (event.kind == Event::Kind::kAllocate) {
      part = {.size = item.size,
              .block = end - start,
              .born = end,
              .last = end,
              .site = site(kSitesPerCall - 1),
              .producer = site(kSitesPerCall - 1),
              .born_phase = event.phase,
              .last_phase = event.phase,
              .origin = event.origin,
              .written = true};
      if (event.phase == Phase::kBackward) part.weights = weights_;
      live_ += part.size;
      join(part, index(event.phase), event.scope == ScopeId::kNone ? kPhases : index(event.phase));
      continue;
    }
    end_gap(part, start, event.kind == Event::Kind::kFree);
    streams_.at(part.stream).size -= part.size;
    if (event.kind == Event::Kind::kFree) {
      live_ -= part.size;
      continue;
    }
    if (item.trainable) part.stream = stream_of(kTrainable, kPhases);
    retrace(item.part, event.phase, end);
    ++part.uses;
    part.last = end;
    part.last_phase = event.phase;
    part.written = item.written;
    part.site = site(std::min<std::size_t>(item.operand, kSitesPerCall - 2));
    join(part, part.kind(), index(event.phase));
  }
  peak_ = std::max(peak_, live_);
  follow_trends(event.time, end - start, live_ - live_before);
}

void Habits::set_lifetime(PartId id, Lifetime lifetime) {
  Part& part = parts_[index(id)];
  if (lifetime != Lifetime::kCached || part.uses == 0) return;
  streams_.at(part.stream).size -= part.size;
  join(part, kKept, index(part.last_phase));
}

std::optional<Bytes> Habits::until_retraced(PartId id) const {
  const Part& part = parts_[index(parts_[index(id)].weights.value_or(id))];
  if (part.last_phase == Phase::kForward && part.last <= retraced_) return retraced_ - part.last;
  const auto later = std::ranges::lower_bound(part.forward_uses, retraced_);
  if (later == part.forward_uses.begin()) return std::nullopt;
  return retraced_ - *std::prev(later);
}

// For a use that `part` does not show yet.
void Habits::retrace(PartId id, Phase phase, Bytes now) {
  Part& part = parts_[index(id)];
  const bool is_weights = part.kind() >= kTrainable;
  if (phase == Phase::kForward) {
    retraced_ = now;
    if (!is_weights) return;
    if (part.last_phase != phase || part.forward_uses.size() == kMostForwardUses) {
      part.forward_uses.clear();
    }
    part.forward_uses.push_back(now);
  } else if (phase == Phase::kBackward) {
    if (part.last_phase == Phase::kForward) retraced_ = std::min(retraced_, part.last);
    if (is_weights) weights_ = id;
    if (part.born_phase == Phase::kBackward && !is_weights) part.weights = weights_;
  }
}

void Habits::join(Part& part, std::size_t kind, std::size_t phase) {
  part.stream = static_cast<std::uint8_t>(stream_of(kind, phase));
  streams_.at(part.stream).size += part.size;
}

void Habits::end_gap(Part& part, Bytes now, bool freed) {
  const Bytes gap = now - part.last;
  const bool absent = gap >= least_absence();
  blend(sites_[part.site].away, absent ? 1 : 0);
  if (!absent) return;
  blend(sites_[part.site].dropped, freed ? 1 : 0);
  if (freed) return;
  part.absences = {gap, part.absences[0]};
  part.after.at(index(part.last_phase)) = gap;

  Stream& stream = streams_.at(part.stream);
  if (part.last != stream.anchor) blend(stream.direction, part.last > stream.anchor ? 1 : -1);
  stream.anchor = part.last;
  stream.share =
      static_cast<float>((stream.share * fade(now - std::exchange(stream.returned, now), peak_)) +
                         (ratio(part.size, peak_) / kTrendPerPeak));
}

void Habits::follow_phase(Phase phase, Bytes now) {
  if (phase == phase_) return;
  // Forward passes have short stretches without gradients.
  if (now - phase_start_ >= least_absence()) {
    phase_lengths_.at(index(phase_)) = now - phase_start_;
    previous_phase_ = phase_;
  }
  phase_ = phase;
  phase_start_ = now;
}

void Habits::follow_trends(Duration time, Bytes work, Bytes grown) {
  const double kept = fade(work, peak_);
  worked_ = (worked_ * kept) + static_cast<double>(work.count());
  grown_ = (grown_ * kept) + static_cast<double>(grown.count());
  seconds_ = (seconds_ * kept) + (time_ > Duration() ? seconds(time - time_) : 0);
  time_ = time;
}

}  // namespace tierline
