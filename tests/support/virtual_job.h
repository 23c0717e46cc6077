// Plays events through the real scheduler and policy on a virtual clock, over one link that
// carries one transfer at a time. It checks each command against its own record of the memory.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tierline/allocator/id_pool.h"
#include "tierline/offload/scheduler.h"

namespace tierline {

class VirtualJob final : public Mover {
 public:
  VirtualJob(PolicyKind policy, Bytes capacity, double link_speed)
      : capacity_(capacity), link_speed_(link_speed), scheduler_(*this, policy, MiB(16)) {}

  // Computes up to the event's time, which is on the job's clock, and then waits for its parts.
  void play(Event event) {
    advance(now_ + event.time - played_);
    played_ = event.time;
    const bool mapped = event.origin == Origin::kFile;
    std::vector<Item> items(event.items.begin(), event.items.end());
    for (Item& item : items) {
      if (event.kind == Event::Kind::kAllocate)
        parts_[ids_[item.part] = pool_.take()] = {.size = item.size, .copied = mapped};
      item.part = ids_.at(item.part);
    }
    event.items = items;
    event.time = scheduler_.job_time();
    scheduler_.observe(event, mapped ? PartState::kStored : PartState::kEmpty);
    scheduler_.pump();
    if (event.kind == Event::Kind::kFree || mapped) return;
    for (const Item& item : items) access(item.part, item.written);
  }

  void set_capacity(Bytes capacity) { capacity_ = capacity; }
  void set_link_speed(double speed) { link_speed_ = speed; }

  [[nodiscard]] const Scheduler& scheduler() const { return scheduler_; }
  [[nodiscard]] Duration stalled() const { return scheduler_.activity().stalled; }
  [[nodiscard]] Bytes read() const { return read_; }
  [[nodiscard]] Bytes written() const { return written_; }
  [[nodiscard]] Bytes used() const { return used_; }

  Duration now() override { return now_; }
  Bytes capacity() override { return capacity_; }
  int depth() override { return 2; }
  void back(PartId id) override { take_memory(id); }
  void unprotect(PartId id) override { parts_.at(id).copied = false; }
  void evict(PartId id) override {
    require(parts_.at(id).copied, "evicted a part that has no copy");
    used_ -= parts_.at(id).size;
  }
  TierId start_write(PartId id) override {
    require(!std::exchange(parts_.at(id).copied, true), "rewrote a clean copy");
    written_ += queue(id);
    return {};
  }
  void start_read(PartId id) override {
    require(parts_.at(id).copied, "read a part that has no copy");
    take_memory(id);
    read_ += queue(id);
  }
  void dispose(PartId id, bool resident) override {
    if (resident) used_ -= parts_.at(id).size;
    parts_.erase(id);
    pool_.give(id);
  }

 private:
  struct Part {
    Bytes size;
    bool copied = false;
  };
  struct InFlight {
    PartId part;
    Duration end;
  };

  static void require(bool condition, const char* otherwise) {
    if (!condition) throw std::logic_error(otherwise);
  }

  void take_memory(PartId id) {
    used_ += parts_.at(id).size;
    require(used_ <= capacity_, "went over the capacity");
  }

  Bytes queue(PartId id) {
    const Bytes size = parts_.at(id).size;
    const std::chrono::duration<double> time(static_cast<double>(size.count()) / link_speed_);
    link_.push_back({id, (link_.empty() ? now_ : link_.back().end) +
                             std::chrono::duration_cast<Duration>(time)});
    return size;
  }

  void advance(Duration until) {
    while (!link_.empty() && link_.front().end <= until) {
      const InFlight done = link_.front();
      link_.pop_front();
      now_ = done.end;
      scheduler_.transferred(done.part);
      scheduler_.pump();
    }
    now_ = until;
  }

  void access(PartId id, bool write) {
    if (!is_readable(scheduler_.state(id))) {
      scheduler_.lock(id);
      scheduler_.faulted(id, {});
      scheduler_.pump();
      scheduler_.begin_wait();
      while (!is_readable(scheduler_.state(id))) {
        require(!link_.empty(), "waits for ever");
        advance(link_.front().end);
      }
      scheduler_.end_wait();
      scheduler_.unlock(id);
    }
    if (write) scheduler_.modify(id);
  }

  Bytes capacity_;
  double link_speed_;
  Scheduler scheduler_;
  IdPool<PartId> pool_;
  // A freed part keeps its id until its transfer ends, so the events' ids are translated.
  std::map<PartId, PartId> ids_;
  std::map<PartId, Part> parts_;
  std::deque<InFlight> link_;
  Duration now_{};
  Duration played_{};
  Bytes used_;
  Bytes read_;
  Bytes written_;
};

}  // namespace tierline
