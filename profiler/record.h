// What a trace holds beside the job's events: what Tierline did about them, and the names that the
// job's model gives to its tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "tierline/profiler/event.h"

namespace tierline {

// A module's path, or a parameter's.
enum class NameId : std::uint32_t { kNone };  // NOLINT(performance-enum-size)

// A part takes memory unless it is stored or has no place. It has none until it is first touched,
// and again once it has been freed and its last transfer has ended.
enum class Place : std::uint8_t { kNone, kResident, kWriting, kStored, kReading };

constexpr bool is_moving(Place place) {
  return place == Place::kWriting || place == Place::kReading;
}

// A part has changed its place.
struct Placement {
  Duration time{};  // On the wall clock.
  PartId part{};
  Place place{};
  TierId tier{};  // That it is written to, stored in or read from.

  bool operator==(const Placement&) const = default;
};

// The job has waited for memory. Stalls never overlap.
struct Stall {
  Duration end{};  // On the wall clock.
  Duration length{};
  std::optional<PartId> part;  // That it waited for.

  bool operator==(const Stall&) const = default;
};

// These parts hold a parameter.
struct Label {
  NameId name{};
  std::span<const Item> items;
};

// What the job ran under.
struct Conditions {
  Bytes budget;
  Bytes reserved;         // Of that, what parts could not use: the budget less the capacity.
  Bytes moved;            // Read and written in spill folders so far.
  double link_speed = 0;  // Bytes a second while busy, all links together. 0 if nothing has moved.
  Duration mover_cpu{};   // So far.
  int cores = 0;          // That the process may use.

  bool operator==(const Conditions&) const = default;
};

using Record = std::variant<Event, Placement, Stall, Label, Conditions>;

}  // namespace tierline
