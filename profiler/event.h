// What a job does with its memory, in the one form that the runtime, the profiler and traces share.
#pragma once

#include <cstdint>
#include <span>

#include "tierline/allocator/units.h"

namespace tierline {

enum class OperatorId : std::uint32_t {};
// One running outermost operator. Ids are small, and reused after the operator ends.
enum class ScopeId : std::uint32_t { kNone };  // NOLINT(performance-enum-size)

enum class Phase : std::uint8_t { kForward, kBackward, kNoGrad };

// What a block was made for.
enum class Origin : std::uint8_t { kTensor, kSlab, kFile, kMalloc };

struct Item {
  PartId part{};
  // Of an allocated part. In a recorded beginning: the pages of the part that the operand covers,
  // from `offset` on, or zero for all of them.
  Bytes size;
  Bytes offset;
  std::uint16_t operand = 0;  // Which of an operator's operands the part belongs to.
  bool trainable = false;     // That operand is a leaf that requires a gradient.
  bool written = false;       // Its schema says so. Good for simulation, but never to be trusted.

  bool operator==(const Item&) const = default;
};

struct Event {
  enum class Kind : std::uint8_t { kAllocate, kFree, kBegin, kEnd };

  Kind kind{};
  Duration time{};                 // On the job's own clock, which stands still during stalls.
  ScopeId scope = ScopeId::kNone;  // Of all but a free.
  Phase phase{};                   // Of an allocation or a beginning.
  Origin origin{};                 // Of an allocation.
  OperatorId op{};                 // Of a beginning.
  // The parts of one block, or of all operands, in order. Borrowed for the call.
  std::span<const Item> items;
};

}  // namespace tierline
