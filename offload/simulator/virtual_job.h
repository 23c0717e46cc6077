// Plays events through the real scheduler and policy on a virtual clock, over one link that carries
// one transfer at a time. It checks each command against its own record of the memory, and throws
// std::logic_error at a wrong one.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <queue>
#include <vector>

#include "tierline/allocator/id_pool.h"
#include "tierline/offload/scheduler.h"

namespace tierline {

struct Machine {
  Bytes capacity;
  double link_speed = 0;  // Bytes per second.
  // Seconds of computing that the job loses for each byte that moves while it computes.
  double drag = 0;
  // The share of the events' time that was computing, and not lost in that way.
  double useful = 1;
  std::optional<double> write_speed;  // Of the link, if that is not its speed for reads.

  [[nodiscard]] Duration reading(Bytes size) const { return time_for(size, link_speed); }
  [[nodiscard]] Duration writing(Bytes size) const {
    return time_for(size, write_speed.value_or(link_speed));
  }
  [[nodiscard]] Duration computing(Duration recorded) const {
    return std::chrono::duration_cast<Duration>(recorded * useful);
  }
};

class VirtualJob final : public Mover {
 public:
  VirtualJob(const PolicyChoice& policy, Machine machine, Bytes history = MiB(16))
      : machine_(machine), scheduler_(*this, policy, history) {}

  // Computes up to the event's time, which is on the job's clock. Its operator goes through each
  // operand at an even pace from then to `until`, and waits for the parts that are absent.
  void play(Event event, Duration until = {});

  Machine& machine() { return machine_; }
  Scheduler& scheduler() { return scheduler_; }
  // The id that the events have for a part of the scheduler's.
  [[nodiscard]] PartId played_id(PartId id) const { return parts_[index(id)].played; }

  [[nodiscard]] Duration stalled() const { return scheduler_.activity().stalled; }
  [[nodiscard]] Bytes read() const { return read_; }
  [[nodiscard]] Bytes written() const { return written_; }
  [[nodiscard]] Bytes used() const { return used_; }

  Duration now() override { return now_; }
  Bytes capacity() override { return machine_.capacity; }
  int depth() override { return 2; }
  void back(PartId id) override { take_memory(id); }
  void unprotect(PartId id) override { parts_[index(id)].copied = false; }
  void evict(PartId id) override;
  TierId start_write(PartId id) override;
  void start_read(PartId id) override;
  bool take_in(PartId /*id*/, bool spent) override { return !spent; }
  void dispose(PartId id, bool resident) override;

 private:
  struct Part {
    Bytes size;
    PartId played{};
    std::uint64_t serial = 0;  // 0 once it is freed.
    bool copied = false;
  };
  struct InFlight {
    PartId part;
    Duration end;
  };
  struct Access {
    Duration time;
    std::uint64_t order;
    PartId part;
    std::uint64_t serial;
    bool write;
    auto operator<=>(const Access&) const = default;
  };

  void translate(Event& event);
  void plan_accesses(const Event& event, Duration until);
  void compute(Duration until);
  void run_link(Duration until);
  void access(PartId id, bool write);
  void take_memory(PartId id);
  void queue(PartId id, Duration length);

  Machine machine_;
  Scheduler scheduler_;
  IdPool<PartId> pool_;
  // A freed part keeps its id until its transfer ends, so the events' ids are translated.
  std::vector<PartId> ids_;
  std::vector<Part> parts_;
  std::vector<Item> items_;
  std::deque<InFlight> link_;
  std::priority_queue<Access, std::vector<Access>, std::greater<>> accesses_;
  std::uint64_t serials_ = 0;
  Duration now_{};
  Duration played_{};
  Duration lost_{};  // To transfers, and not yet added to the clock.
  bool waiting_ = false;
  Bytes used_;
  Bytes read_;
  Bytes written_;
};

}  // namespace tierline
