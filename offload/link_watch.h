// Measures one link from its transfers, and tells when its speed has dropped and stays down. It
// reads no clock. Not thread-safe.
//
// Transfers that overlap share the time between them, so speeds are those of the link while it is
// busy. A drop is judged for reads and for writes apart, since a drive may be far better at one.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tierline/allocator/units.h"

namespace tierline {

class LinkWatch {
 public:
  enum class Direction : std::uint8_t { kRead, kWrite };
  struct Ticket {
    Direction direction{};
    Bytes size;
    Duration started{};
    Duration share{};
  };
  // In bytes per second, like all speeds here.
  struct Drop {
    Direction direction{};
    double usual = 0;
    double now = 0;
  };

  Ticket start(Duration now, Direction direction, Bytes size);
  // `in_drive` is how much of its time the transfer spent there, and not waiting for a core or a
  // lock. Only the first drop is returned.
  std::optional<Drop> finish(Duration now, const Ticket& ticket, Duration in_drive);
  // For a transfer that moved nothing.
  void cancel(Duration now, const Ticket& ticket);

  // Of the last ten transfers or so, of both directions.
  [[nodiscard]] double speed() const { return speed_; }
  // Whether that rests on enough of them.
  [[nodiscard]] bool is_known() const { return measured_ >= kTransfersToKnow; }
  // Of all so far. Zero if there were none.
  [[nodiscard]] double average() const { return all_.speed(); }
  [[nodiscard]] int transfers() const { return transfers_; }
  [[nodiscard]] Bytes in_flight() const { return in_flight_; }

 private:
  static constexpr int kTransfersToKnow = 20;

  struct Traffic {
    double bytes = 0;
    double seconds = 0;
    double seconds_in_drive = 0;

    void add(const Traffic& more, double kept = 1);
    [[nodiscard]] double speed() const { return seconds > 0 ? bytes / seconds : 0; }
  };
  struct Record {
    Traffic usual;
    Traffic window;
    Traffic slow;  // The last windows, if they were all slow.
    int slow_windows = 0;
  };

  void advance(Duration now);
  // True if the record now shows a drop.
  static bool close_window(Record& record);

  std::array<Record, 2> records_;
  Traffic all_;
  double speed_ = 1e9;
  std::int64_t measured_ = 0;
  int transfers_ = 0;
  Bytes in_flight_;
  Duration advanced_to_{};
  Duration share_{};  // Of the link's time, for a transfer that had been there from the start.
  bool told_ = false;
};

}  // namespace tierline
