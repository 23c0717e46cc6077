// What to move and when. A policy is a function from a situation to advice: it does no I/O, starts
// no thread and reads no clock, and advice that turns out wrong costs time only.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "tierline/allocator/units.h"
#include "tierline/policy/kind.h"
#include "tierline/profiler/profiler.h"

namespace tierline {

struct PartView {
  PartId id{};
  Bytes size;
  Duration idle{};           // Since its last use, on the job's clock.
  bool resident = false;     // Takes up memory, be it only for a fetch in flight.
  bool stored = false;       // Absent, and needs a read. A part that was never touched needs none.
  bool in_use = false;       // By a running operator: the last to go.
  bool fixed = false;        // Cannot go at all.
  bool unannounced = false;  // Its last known use was not an operator's.
  bool recurring = false;    // Has no copy, and was evicted the last time that it had one.
};

struct Situation {
  std::span<const PartView> parts;
  Bytes capacity;
  Bytes used;
  Bytes evicted;        // So far.
  double link_speed{};  // Bytes per second to and from the tiers below, taken together.
  Duration latency{};   // How late a transfer may be for reasons other than its size.
  Bytes slack{};        // Of the capacity: not to be filled ahead of need.
};

struct Advice {
  struct Fetch {
    PartId part{};
    Bytes reserve;  // Memory that allocations will need before this part is used.
  };

  // Every part that can go, best first, in four runs that end at these counts and at the end:
  //   planned  will have to go: write them now, and evict them for a prefetch
  //   idle     not needed soon: evict any clean one rather than wait for a write
  //   unused   needed soon: evict only for a running operator
  //   the rest in use: evict only for a thread that is waiting
  std::vector<PartId> victims;
  std::size_t planned = 0;
  std::size_t idle = 0;
  std::size_t unused = 0;
  // Soonest first. All are needed before any planned or idle victim.
  std::vector<Fetch> fetches;
  // Not victims yet, but expected to go later as they are: write them if the link has nothing else.
  std::vector<PartId> settled;
  // If not zero, it stands until this much has been touched, however long that takes.
  Bytes lasts;
};

class Policy {
 public:
  Policy() = default;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;
  virtual ~Policy() = default;

  // Each event, once the profiler has seen it.
  virtual void observe(const Event& /*event*/) {}
  virtual Advice advise(const Situation& situation) = 0;
};

// `profiler` must outlive the policy.
std::unique_ptr<Policy> make_policy(const PolicyChoice& choice, const Profiler& profiler);

}  // namespace tierline
