#include "tierline/offload/link_watch.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tierline {
namespace {

// All times are those for which the link was busy.
constexpr double kWindowSeconds = 0.25;
constexpr double kSecondsToKnowUsual = 1;
constexpr double kSecondsOfMemory = 60;
// A healthy drive drifts twofold.
constexpr double kLeastDrop = 4;
// A hiccup may be long, as when the job is suspended, but then it falls in few windows.
constexpr double kSecondsOfDrop = 5;
constexpr int kWindowsOfDrop = 10;
constexpr double kWeightOfNewest = 0.15;

}  // namespace

LinkWatch::Ticket LinkWatch::start(Duration now, Direction direction, Bytes size) {
  advance(now);
  ++transfers_;
  in_flight_ += size;
  return {.direction = direction, .size = size, .started = now, .share = share_};
}

void LinkWatch::cancel(Duration now, const Ticket& ticket) {
  advance(now);
  --transfers_;
  in_flight_ -= ticket.size;
}

std::optional<LinkWatch::Drop> LinkWatch::finish(Duration now, const Ticket& ticket,
                                                 Duration in_drive) {
  cancel(now, ticket);
  const double taken = seconds(share_ - ticket.share);
  if (taken <= 0) return std::nullopt;
  const Traffic traffic{
      .bytes = static_cast<double>(ticket.size.count()),
      .seconds = taken,
      .seconds_in_drive =
          taken * std::clamp(seconds(in_drive) / seconds(now - ticket.started), 0.0, 1.0)};
  // A geometric mean, from which one very slow transfer is soon forgotten.
  speed_ *= std::pow(traffic.speed() / speed_, measured_++ > 0 ? kWeightOfNewest : 1);
  all_.add(traffic);

  Record& record = records_.at(std::to_underlying(ticket.direction));
  record.window.add(traffic);
  if (record.window.seconds < kWindowSeconds || !close_window(record)) return std::nullopt;
  if (std::exchange(told_, true)) return std::nullopt;
  return Drop{ticket.direction, record.usual.speed(), record.slow.speed()};
}

// A wait for a core counts in the usual speed and not in the present one, so that neither a busy
// machine nor the end of that can look like a drop.
bool LinkWatch::close_window(Record& record) {
  const Traffic window = std::exchange(record.window, {});
  if (record.usual.seconds >= kSecondsToKnowUsual &&
      window.bytes * kLeastDrop < record.usual.speed() * window.seconds_in_drive) {
    record.slow.add(window);
    return ++record.slow_windows >= kWindowsOfDrop && record.slow.seconds >= kSecondsOfDrop;
  }
  record.slow = {};
  record.slow_windows = 0;
  record.usual.add(window, std::exp(-window.seconds / kSecondsOfMemory));
  return false;
}

void LinkWatch::advance(Duration now) {
  if (transfers_ > 0) share_ += (now - advanced_to_) / transfers_;
  advanced_to_ = now;
}

void LinkWatch::Traffic::add(const Traffic& more, double kept) {
  bytes = (bytes * kept) + more.bytes;
  seconds = (seconds * kept) + more.seconds;
  seconds_in_drive = (seconds_in_drive * kept) + more.seconds_in_drive;
}

}  // namespace tierline
