// The state of every part, and the sums over them. All changes of state go through here, so the
// sums are always right. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "tierline/offload/part_state.h"
#include "tierline/profiler/lifetime.h"

namespace tierline {

// Bytes by lifetime class, for DRAM and then for each tier below it.
using Holdings = std::vector<std::array<Bytes, kLifetimeNames.size()>>;

struct TierFigures {
  Bytes held;
  Bytes peak;
  Bytes read;
  Bytes written;
  Bytes in_place;  // Of `held`.
  Bytes peak_in_place;
};

class PartTable {
 public:
  struct Part {
    // Changed through the table alone.
    Bytes size;
    PartState state = PartState::kNone;
    Lifetime lifetime = Lifetime::kUnknown;
    TierId tier{};            // Of its copy.
    std::uint32_t locks = 0;  // It must be resident and stay so.

    // The scheduler's own notes.
    Duration last_use{};
    std::uint64_t touched = 0;  // Orders uses, where the clock may not.
    std::uint32_t holds = 0;    // Running operators that name it.
    std::uint32_t readers = 0;  // Saves that are reading its frames.
    bool faulted = false;       // Its last use was a fault.
    bool unannounced = false;   // It was last locked or faulted on outside any operator.
    bool early = false;         // It has been prefetched, and not used yet.
    bool pinned = false;        // One of its locks is for life.
    bool near = false;          // It is never used in place.
    bool computable = false;    // Its owner can compute it again, for less than a transfer.
    bool freed = false;         // It goes when its transfer ends.
    bool flush = false;         // To be written whether or not memory is short,
    bool expel = false;         // and then to be evicted.
    bool copy_served = false;   // It has been evicted since its last write began.
  };

  // Is told of each part that has been added or removed, or has changed its state. May be empty.
  using Watcher = std::function<void(PartId, const Part&)>;
  void watch(Watcher watcher) { watcher_ = std::move(watcher); }

  Part& operator[](PartId id) { return parts_[index(id)]; }
  const Part& operator[](PartId id) const { return parts_[index(id)]; }

  void add(PartId id, const Part& part);
  void remove(PartId id);
  void apply(PartId id, Trigger trigger);
  void set_lifetime(PartId id, Lifetime lifetime);
  void set_locks(PartId id, std::uint32_t locks);

  // Calls visit(id, part) for every part.
  template <typename Visit>
  void for_each(Visit visit) {
    for (std::size_t at = 0; at < parts_.size(); ++at) {
      if (parts_[at].state != PartState::kNone) visit(static_cast<PartId>(at), parts_[at]);
    }
  }

  [[nodiscard]] Bytes live() const { return live_; }
  [[nodiscard]] Bytes used() const { return tiers_[0].held; }
  [[nodiscard]] Bytes locked() const { return locked_; }
  [[nodiscard]] const Holdings& holdings() const { return holdings_; }
  [[nodiscard]] const std::vector<TierFigures>& tiers() const { return tiers_; }

 private:
  void count(const Part& part, std::int64_t sign);
  TierFigures& figures(std::size_t level);
  void changed(PartId id);
  void check() const;

  std::vector<Part> parts_;
  Watcher watcher_;
  Bytes live_;
  Bytes locked_;
  Holdings holdings_{1};
  std::vector<TierFigures> tiers_{1};  // In the order of `holdings_`.
};

}  // namespace tierline
