// The recent past of a job: one entry for each part that an event named, each linked to the
// entries of the same part before and after it. Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tierline/profiler/event.h"
#include "tierline/profiler/lifetime.h"
#include "tierline/profiler/ring.h"

namespace tierline {

class History {
 public:
  enum class Kind : std::uint8_t { kUse, kAllocate, kFree };

  struct Entry {
    Duration time{};           // Strictly increasing.
    Bytes live;                // Of all parts, after this entry.
    Position birth{};          // The part's first entry, which identifies it for good.
    Position call{};           // The latest operator call.
    std::uint32_t before = 0;  // Distances to the part's neighbouring entries, or 0.
    std::uint32_t after = 0;
    std::uint16_t group = 0;  // The operand of a use, or the origin of an allocation.
    Kind kind{};
    bool starts_group = false;
    bool written = false;                    // As far as the schema tells.
    Lifetime lifetime = Lifetime::kUnknown;  // Of an allocation, as far as it is known by now.
  };

  struct Call {
    std::uint32_t signature = 0;
    Position first_entry{};
    Bytes work;  // Before it.
  };

  // Its length follows the peak of live parts, so that a small job stays small however long it
  // runs.
  explicit History(std::size_t most_entries);

  // Calls that have the same signature are the same node of the graph, or one like it. Sizes are
  // left out, so that a step is recognised at another sequence length.
  static std::uint32_t signature(const Event& event) {
    return static_cast<std::uint32_t>((index(event.op) * 4) + index(event.phase));
  }

  // Appends one entry for each of the event's items.
  void record(const Event& event);
  void set_lifetime(PartId part, Lifetime lifetime);

  [[nodiscard]] const Ring<Entry>& entries() const { return entries_; }
  [[nodiscard]] const Ring<Call>& calls() const { return calls_; }
  // The sizes of all operands and allocations so far: a clock that is the same on every machine.
  [[nodiscard]] Bytes work() const { return work_; }
  [[nodiscard]] Position birth(PartId part) const { return parts_[index(part)].birth; }
  [[nodiscard]] Position latest(PartId part) const { return parts_[index(part)].latest; }

  // Its birth, or the last use that the schemas call a write.
  [[nodiscard]] Position changed(PartId part) const { return parts_[index(part)].changed; }

  // The same part's neighbouring entries, or kNowhere.
  [[nodiscard]] Position before(Position at) const {
    const Position found = at - entries_[at].before;
    return found != at && entries_.holds(found) ? found : kNowhere;
  }
  [[nodiscard]] Position after(Position at) const {
    return entries_[at].after != 0 ? at + entries_[at].after : kNowhere;
  }

 private:
  struct Part {
    Bytes size;
    Position birth = kNowhere;
    Position latest = kNowhere;
    Position changed = kNowhere;
  };

  Ring<Entry> entries_;
  Ring<Call> calls_;
  std::vector<Part> parts_;
  Bytes live_;
  Bytes work_;
  Duration time_{};
};

}  // namespace tierline
