// Turns the job's events and the policy's advice into commands for a mover, keeping the parts in
// memory within its capacity. It never waits, and knows no thread, address or file, so the same
// code runs on a virtual clock. Not thread-safe.
//
// Work is served in this order: locks, for which a thread waits; the operands of running
// operators; prefetches. Writes ahead of need go on beside them.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tierline/offload/link_meter.h"
#include "tierline/offload/mover.h"
#include "tierline/offload/part_table.h"
#include "tierline/policy/far_use.h"
#include "tierline/policy/policy.h"
#include "tierline/profiler/profiler.h"

namespace tierline {

struct Activity {
  Bytes evicted;
  Bytes prefetched;
  Bytes wasted;  // Of that: evicted again before any use.
  Bytes recomputed;
  Duration stalled{};
  Duration advising{};         // Spent in the policy.
  std::int64_t decisions = 0;  // Writes, evictions and reads.
  std::int64_t faults = 0;
  std::int64_t write_faults = 0;
};

class Scheduler {
 public:
  Scheduler(Mover& mover, const PolicyChoice& policy, Bytes history);

  void set_policy(const PolicyChoice& policy) { set_policy(make_policy(policy, profiler_)); }
  void set_policy(std::unique_ptr<Policy> policy) { policy_ = std::move(policy); }
  void watch_parts(PartTable::Watcher watcher) { parts_.watch(std::move(watcher)); }

  // The job's clock, for events: it stands still while a thread waits.
  [[nodiscard]] Duration job_time();

  // Allocated parts start in `state`: empty, dirty, or stored in `tier`.
  void observe(const Event& event, PartState state = PartState::kEmpty, TierId tier = {});

  // A locked part is brought in before anything else, and stays. Locks nest.
  void lock(PartId id);
  void unlock(PartId id);
  // Makes one of the part's locks last until it is freed.
  void pin(PartId id);
  // Keeps a readable part from eviction for a moment. That does not count as a use.
  void add_readers(PartId id, int change) { parts_[id].readers += change; }
  // A part that is at rest and unlocked gives up its bytes, and starts anew as stored in `tier`, or
  // as empty.
  void restart(PartId id, std::optional<TierId> tier);
  // A computable part is dropped where another would be written and evicted.
  void set_computable(PartId id, bool computable) { parts_[id].computable = computable; }
  // A dropped part has its bytes again, in memory that there was room for.
  void recomputed(PartId id);
  // For a readable part that is about to be written.
  void modify(PartId id);
  // Notes a fault, and the parts that a scan would reach next.
  void faulted(PartId id, std::span<const PartId> ahead);
  void read_ahead(std::span<const PartId> ahead);
  Visits& visits() { return profiler_.visits(); }
  // For a part that has just been locked: which of its bytes that is for. It may be put in place.
  void reached(PartId id, Bytes offset, Bytes size);
  // A part that is in place and unlocked becomes a stored one. Any other stays as it is.
  void withdraw(PartId id);
  void withdraw_all();
  // The same, and it is never put in place again.
  void keep_near(PartId id);
  // Brackets a thread's wait for locked parts.
  void begin_wait();
  void end_wait();

  // Gives the part a copy unless it is locked, and then evicts it if `expel`.
  void flush(PartId id, bool expel);
  // While draining, only locks and flushes are served.
  void set_draining(bool draining) { draining_ = draining; }
  // In a forked child, where the other threads are gone. Nothing may be in flight.
  void forget_threads();
  // There too: the frames of a clean part were left behind in the parent.
  void lost(PartId id) { parts_.apply(id, Trigger::kEvict); }

  // The end of a transfer. Only a write can be `refused`, for lack of space.
  void transferred(PartId id, bool refused = false);
  // A read that could not be started after all.
  void abandon(PartId id);

  // Starts whatever can be started. Call after any of the above, and when the capacity changes.
  void pump();

  [[nodiscard]] Bytes room() { return mover_.capacity() - parts_.used(); }
  // What the policy expects to evict soon.
  Bytes planned();

  [[nodiscard]] PartState state(PartId id) const { return parts_[id].state; }
  [[nodiscard]] bool is_locked(PartId id) const { return parts_[id].locks > 0; }
  [[nodiscard]] bool idle() const { return reads_ + writes_ == 0; }
  // Memory has run short at least once.
  [[nodiscard]] bool pressed() const { return pressed_; }
  [[nodiscard]] const PartTable& parts() const { return parts_; }
  [[nodiscard]] const Profiler& profiler() const { return profiler_; }
  [[nodiscard]] const Activity& activity() const { return activity_; }

 private:
  using Part = PartTable::Part;
  // How far down the policy's victims a need may reach.
  enum class Reach : std::uint8_t { kPlanned, kIdle, kUnused, kAll };
  struct Scope {
    std::vector<PartId> held;
    Bytes size;
  };
  struct Stay {
    PartId part;
    Duration since;
  };

  void touch(Part& part);
  void hold(ScopeId scope, PartId id);
  void release(ScopeId scope);
  void free(PartId id);
  void dispose(PartId id);

  bool advice_is_due();
  int read_depth();
  bool serve(std::deque<PartId>& queue, Reach reach, int most_reads);
  void bring(PartId id);
  void prefetch();
  bool find_place(Bytes size);
  // Evicts planned victims early, for the frames that a part of this size would lack.
  void recycle_for(Bytes size);
  void write_ahead();
  void do_flushes();
  // Evicts until `need` fits, and starts the writes that `backlog` more will take. True if it fits.
  bool make_room(Bytes need, Bytes backlog, Reach reach);
  // False if even the writes that are under way or due will not be enough.
  bool reclaim(Bytes need, Bytes backlog, Reach reach);
  void drop_computable(Bytes need);
  [[nodiscard]] bool can_go(PartId id, Reach reach) const;
  [[nodiscard]] bool needs_write(PartId id) const;
  [[nodiscard]] bool can_go_at_once(PartId id) const;
  void advise();
  void start_write(PartId id);
  void evict(PartId id);
  void leave_place(PartId id);
  void try_parts_in_place();
  // What is likely to stay free.
  Bytes steady_room();

  Mover& mover_;
  Profiler profiler_;
  std::unique_ptr<Policy> policy_;
  PartTable parts_;
  LinkMeter link_;
  FarUse far_use_;
  Activity activity_;

  std::vector<Scope> scopes_;
  std::deque<PartId> locked_;  // Each queue may hold parts that no longer need it.
  std::deque<PartId> wanted_;
  std::deque<PartId> ahead_;
  std::deque<PartId> flushes_;
  std::deque<Stay> in_place_;  // Exactly those parts, oldest first.
  int reads_ = 0;
  int writes_ = 0;
  Bytes read_since_write_;
  Bytes writes_earned_;  // By evictions. It limits writes ahead while any part is in place.
  int waiters_ = 0;
  Duration waiting_since_{};
  bool pressed_ = false;
  bool draining_ = false;
  std::uint64_t touches_ = 0;
  std::uint64_t touches_at_call_ = 0;

  Advice advice_;
  std::vector<PartView> views_;
  struct {
    Duration time{};
    std::uint64_t touches = 0;
    Bytes live;
    Bytes touched_since;
    bool outdated = true;
  } advised_;
};

}  // namespace tierline
