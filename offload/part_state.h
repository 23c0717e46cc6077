// The state machine of a part.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace tierline {

enum class PartState : std::uint8_t {
  kNone,     // The id is not in use.
  kEmpty,    // Inaccessible. Never touched, so it has no bytes anywhere.
  kDirty,    // Writable, with no copy.
  kWriting,  // Read-only, while a copy is written.
  kSpoiled,  // Writable again, while a copy that will be thrown away is still being written.
  kClean,    // Read-only, with a copy in a lower tier.
  kStored,   // Inaccessible, with a copy in a lower tier.
  kReading,  // Inaccessible, while the copy is read into frames that are out of sight.
  kInPlace,  // Writable, and no frames: its addresses map its copy in a far tier.
  kDropped,  // No bytes anywhere: its owner computes them again before it asks for the part.
};

enum class Trigger : std::uint8_t {
  kBack,
  kStartWrite,
  kWritten,
  kWriteRefused,
  kModify,
  kEvict,
  kStartRead,
  kRead,
  kMap,
  kUnmap,
  kDrop,
  kRecompute,
};

struct Transition {
  PartState from;
  Trigger trigger;
  PartState to;
};

// No arrow leads from a writable state to kClean: only bytes that the MMU guarded for the whole
// of a write ever pass for their copy.
inline constexpr auto kTransitions = std::to_array<Transition>({
    {PartState::kEmpty, Trigger::kBack, PartState::kDirty},
    {PartState::kDirty, Trigger::kStartWrite, PartState::kWriting},
    {PartState::kWriting, Trigger::kWritten, PartState::kClean},
    {PartState::kWriting, Trigger::kModify, PartState::kSpoiled},
    {PartState::kSpoiled, Trigger::kWritten, PartState::kDirty},
    {PartState::kSpoiled, Trigger::kWriteRefused, PartState::kDirty},
    {PartState::kClean, Trigger::kModify, PartState::kDirty},
    {PartState::kClean, Trigger::kEvict, PartState::kStored},
    {PartState::kStored, Trigger::kStartRead, PartState::kReading},
    {PartState::kReading, Trigger::kRead, PartState::kClean},
    {PartState::kStored, Trigger::kMap, PartState::kInPlace},
    {PartState::kInPlace, Trigger::kUnmap, PartState::kStored},
    {PartState::kDirty, Trigger::kDrop, PartState::kDropped},
    {PartState::kDropped, Trigger::kRecompute, PartState::kDirty},
});

constexpr std::optional<PartState> after(PartState from, Trigger trigger) {
  const auto* found = std::ranges::find_if(kTransitions, [&](const Transition& transition) {
    return transition.from == from && transition.trigger == trigger;
  });
  return found == kTransitions.end() ? std::nullopt : std::optional(found->to);
}

constexpr bool is_writable(PartState state) {
  return state == PartState::kDirty || state == PartState::kSpoiled || state == PartState::kInPlace;
}
constexpr bool is_readable(PartState state) {
  return is_writable(state) || state == PartState::kWriting || state == PartState::kClean;
}
constexpr bool takes_memory(PartState state) {
  return (is_readable(state) && state != PartState::kInPlace) || state == PartState::kReading;
}
// An access would fault, and nothing is on its way.
constexpr bool is_absent(PartState state) {
  return !takes_memory(state) && state != PartState::kInPlace;
}
constexpr bool is_being_written(PartState state) {
  return state == PartState::kWriting || state == PartState::kSpoiled;
}
constexpr bool is_in_flight(PartState state) {
  return is_being_written(state) || state == PartState::kReading;
}

}  // namespace tierline
