// A device's memory as a tier, under the same scheduler and policy as DRAM. Its public calls are
// those of device_api.h.
//
// The host runs ahead of the device, so the scheduler lives on a model of the device's clock, at
// the end of its queue. Operators advance that clock, and a transfer ends on it when the link's
// speed says so. Where the scheduler would wait, the clock jumps, and the host goes on: the adapter
// orders the real work by events, so a wrong model costs time only.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <semaphore>
#include <span>
#include <string>
#include <thread>

#include "tierline/allocator/id_pool.h"
#include "tierline/offload/device/staging.h"
#include "tierline/offload/options.h"
#include "tierline/offload/scheduler.h"
#include "tierline/offload/statistics.h"

namespace tierline {

class DeviceTier final : private Mover {
 public:
  DeviceTier(Host& host, const TierlineDeviceFacts& facts, const TierlineLink& link);
  DeviceTier(const DeviceTier&) = delete;
  DeviceTier& operator=(const DeviceTier&) = delete;
  ~DeviceTier() override;

  // To be held for every other call.
  [[nodiscard]] auto lock() { return std::scoped_lock(turn_, mutex_); }

  Bytes configure(const Options& options);
  bool make_room(Bytes size, bool refused);
  PartId add(Bytes size, ScopeId* scope, Phase phase);
  void remove(PartId part);
  bool acquire(std::span<const std::uint32_t> parts);
  void release(PartId part);
  void modify(PartId part);
  void set_computable(PartId part, bool computable) { scheduler_.set_computable(part, computable); }
  void recomputed(PartId part);
  // The snapshot takes the lock itself.
  std::unique_ptr<Snapshot> freeze(PartId part, Bytes offset, Bytes size, bool at_once);
  void write_ahead(PartId part, bool now);
  void rewrite(PartId part, Bytes offset, Bytes size, const Staging::Change& change);
  ScopeId begin(OperatorId op, Phase phase, std::span<const TierlineDeviceOperand> operands);
  void end(ScopeId scope, Duration time);
  void drain();

  [[nodiscard]] const Scheduler& scheduler() const { return scheduler_; }
  std::string shortfall(std::string_view who, Bytes more);
  [[nodiscard]] DeviceFigures figures() const;

 private:
  class Frozen;

  Duration now() override { return now_; }
  Bytes capacity() override;
  Bytes slack() override { return slack_; }
  int depth() override;
  bool duplex() override { return true; }
  Duration latency(std::int64_t parts) override;
  void back(PartId id) override;
  void unprotect(PartId id) override { staging_.drop(id); }
  void evict(PartId id) override;
  TierId start_write(PartId id) override;
  bool can_place(Bytes size) override;
  void start_read(PartId id) override;
  void dispose(PartId id, bool resident) override;

  void observe(Event event, PartState state = PartState::kEmpty);
  void survey();
  void settle();
  // Lets the clock run until `done`. False if that cannot come about.
  bool wait(const std::function<bool()>& done);
  // The same, for reads, which may need more evicted than their size.
  bool fetch(const std::function<bool()>& done);
  void abandon_unplaced();
  // False if nothing could go.
  bool evict_more(Bytes size);
  void make_range(Bytes size);
  bool attach(PartId id);
  void book(Duration& link_free, PartId id);
  void finish_next();
  void tend();
  void start_watching_host();
  void watch_host();
  // Before a part changes or goes.
  void secure_snapshots(PartId part);
  StagingAdvice order_copies(std::span<CopyView> copies, Bytes room, double speed);
  [[nodiscard]] Bytes size_of(PartId id) const { return scheduler_.parts()[id].size; }
  [[nodiscard]] Bytes used() const { return scheduler_.parts().used(); }
  // What can neither be evicted nor be done without.
  [[nodiscard]] Bytes fixed() const { return unmanaged_ + scheduler_.parts().locked(); }

  Host& host_;
  std::mutex turn_;   // For a whole call.
  std::mutex mutex_;  // Let go of while a call waits for a transfer.
  std::string name_;
  Bytes total_;
  Bytes available_;
  Bytes page_;
  TierlineLink link_;
  Bytes budget_;
  Bytes margin_;
  Bytes slack_;
  Bytes requested_;  // Of the capacity, by an allocation that is waiting.
  bool using_margin_ = false;
  Bytes attached_;
  Bytes unmanaged_;
  Bytes outside_;
  std::int64_t next_look_outside_ = 0;  // A step. Libraries settle in early.
  Bytes peak_tensors_;
  TierlineDeviceUsage usage_{};

  Duration now_{};
  Duration out_free_{};
  Duration in_free_{};
  std::multimap<Duration, PartId> endings_;
  std::deque<PartId> unplaced_;  // Reads for which the allocator has no range yet.
  bool fetching_ = false;
  Bytes moved_since_tending_;

  IdPool<PartId> ids_;
  IdPool<ScopeId> scopes_{1};
  std::vector<Item> items_;
  std::vector<Bytes> attached_sizes_;
  std::multimap<PartId, Frozen*> unsecured_;  // Snapshots that rely on their part's bytes.
  Scheduler scheduler_;
  Staging staging_;
  std::binary_semaphore stop_watching_{0};
  std::thread watcher_;
};

}  // namespace tierline
