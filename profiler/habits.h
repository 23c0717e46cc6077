// How each part has been used so far, and in which order parts come back after an absence. Unlike
// the forecast it needs no step to repeat. Moments and gaps are on the clock of History::work.
// Not thread-safe.
//
// Parts of one kind that were last used in the same phase form a stream. A job tends to go through
// a stream in the order of those uses, as with weights, or against it, as with activations.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tierline/profiler/event.h"
#include "tierline/profiler/lifetime.h"

namespace tierline {

class Habits {
 public:
  static constexpr std::size_t kPhases = 3;
  // Made in each of the phases, trainable, or kept from step to step.
  static constexpr std::size_t kKinds = kPhases + 2;
  static constexpr std::size_t kTrainable = kPhases;
  static constexpr std::size_t kKept = kPhases + 1;
  static constexpr std::size_t kStreams = kKinds * (kPhases + 1);

  // `phase` is kPhases for parts that have not been used yet.
  static constexpr std::size_t stream_of(std::size_t kind, std::size_t phase) {
    return (kind * (kPhases + 1)) + phase;
  }

  struct Part {
    Bytes size;
    Bytes block;  // The size of all of it.
    Bytes born;
    Bytes last;
    std::array<Bytes, 2> absences;     // The latest first.
    std::array<Bytes, kPhases> after;  // The latest absence that followed a use in each phase.
    // Of weights: when they were used in the last forward pass.
    std::vector<Bytes> forward_uses;
    // Of what the backward pass made: the weights that were used last before its own last use.
    std::optional<PartId> weights;
    std::uint32_t uses = 0;
    std::uint16_t site = 0;  // Of the last use.
    std::uint16_t producer = 0;
    std::uint8_t stream = 0;
    Phase born_phase{};
    Phase last_phase{};
    Origin origin{};
    bool written = false;  // By its last use.

    [[nodiscard]] std::size_t kind() const { return stream / (kPhases + 1); }
  };

  struct Stream {
    Bytes size;
    Bytes anchor;         // When the latest part to come back had been used before.
    Bytes returned;       // When it came back.
    float direction = 0;  // From 1, in the order of the earlier uses, to -1.
    float share = 0;      // Of the work before then, what was parts of this stream coming back.
  };

  // An operand of an operator, or its results. Means over what has followed a use there.
  struct Site {
    float away = 0.5F;     // An absence, and not another use or a free at once.
    float dropped = 0.5F;  // Of absences, those that a free ended.
  };

  // For each event but an end, with the clock before and after it.
  void observe(const Event& event, Bytes start, Bytes end);
  void set_lifetime(PartId part, Lifetime lifetime);

  [[nodiscard]] const Part& part(PartId id) const { return parts_[index(id)]; }
  [[nodiscard]] const Stream& stream(std::size_t at) const { return streams_.at(at); }
  [[nodiscard]] const Site& site(std::uint16_t at) const { return sites_[at]; }

  // A backward pass retraces the forward pass. This is how much of that is left until it comes to a
  // use of this part, or for a gradient to a use of its weights.
  [[nodiscard]] std::optional<Bytes> until_retraced(PartId id) const;

  [[nodiscard]] Bytes live() const { return live_; }
  [[nodiscard]] Bytes peak() const { return peak_; }
  // A shorter gap between two uses is no absence.
  [[nodiscard]] Bytes least_absence() const { return peak_ / 32; }

  [[nodiscard]] Phase phase() const { return phase_; }
  [[nodiscard]] Phase previous_phase() const { return previous_phase_; }
  [[nodiscard]] Bytes phase_start() const { return phase_start_; }
  // Of the last phase like the present one.
  [[nodiscard]] Bytes phase_length() const { return phase_lengths_.at(index(phase_)); }

  // Of late, for each byte of work: how much the live parts have grown, and how long it has taken.
  [[nodiscard]] double growth() const { return grown_ / worked_; }
  [[nodiscard]] double pace() const { return seconds_ / worked_; }

 private:
  static constexpr std::size_t kSites = 4096;

  void follow_phase(Phase phase, Bytes now);
  void follow_trends(Duration time, Bytes work, Bytes grown);
  void end_gap(Part& part, Bytes now, bool freed);
  void retrace(PartId id, Phase phase, Bytes now);
  void join(Part& part, std::size_t kind, std::size_t phase);

  std::vector<Part> parts_;
  std::array<Stream, kStreams> streams_{};
  std::vector<Site> sites_{kSites};
  std::size_t call_ = 0;
  Bytes live_;
  Bytes peak_ = kHugePage;

  Bytes retraced_;  // The moment of the forward pass that the backward pass has come to.
  std::optional<PartId> weights_;

  Phase phase_{};
  Phase previous_phase_{};
  Bytes phase_start_;
  std::array<Bytes, kPhases> phase_lengths_{};

  Duration time_{};
  double worked_ = 1;
  double grown_ = 0;
  double seconds_ = 0;
};

}  // namespace tierline
