#include "device_link.h"

#include <algorithm>
#include <utility>

#include "device_timer.h"

namespace tierline::plugin {
namespace {

constexpr double kSpeedUntilMeasured = 20e9;
constexpr std::uint64_t kFirstCopiesTimed = 16;
constexpr std::uint64_t kCopiesPerSample = 64;

// High priority, because that pool is rarely the one that the job's own streams come from.
c10::Stream new_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getNewStream(device, -1);
}

void wait_for_queue(c10::Stream waiting, c10::Stream other) {
  c10::Event event(other.device_type());
  event.record(other);
  event.block(waiting);
}

Ordering::Copy end_of_queue(c10::Stream stream) {
  Ordering::Copy queued{std::make_shared<c10::Event>(stream.device_type()), {stream}};
  queued.end->record(stream);
  return queued;
}

void precede_copy_out(Ordering& ordering, c10::Stream lane) {
  if (ordering.arrival.awaited_by.empty()) ordering.use(ordering.streams.front(), false);
  for (const c10::Stream user : ordering.streams) wait_for_queue(lane, user);
}

}  // namespace

void Ordering::note(c10::Stream stream) {
  if (std::ranges::count(streams, stream) == 0) streams.push_back(stream);
}

void Ordering::Copy::precede(c10::Stream stream) {
  if (!end || std::ranges::count(awaited_by, stream) > 0) return;
  end->block(stream);
  awaited_by.push_back(stream);
}

void Ordering::use(c10::Stream stream, bool writes) {
  note(stream);
  arrival.precede(stream);
  if (!writes) return;
  departure.precede(stream);
  followed = false;
}

void Ordering::note_arrival(c10::Stream stream) {
  arrival = end_of_queue(stream);
  followed = false;
}

void Ordering::note_late_reader(c10::Stream stream) {
  departure.precede(stream);
  departure = end_of_queue(stream);
  followed = false;
}

void Ordering::join() {
  use(streams.front(), true);
  arrival = departure = {};
}

void Ordering::settle() {
  for (Copy* copy : {&arrival, &departure}) {
    if (copy->end) std::exchange(*copy, {}).end->synchronize();
  }
}

DeviceLink::DeviceLink(const DeviceCalls& calls, c10::Device device)
    : calls_(calls), lanes_{Lane{new_stream(device)}, Lane{new_stream(device)}} {}

std::uint64_t DeviceLink::copy(Ordering& ordering, void* memory, void* host, std::size_t size,
                               bool out, bool first) {
  Lane& lane = lanes_[out ? 1 : 0];
  if (first && !out) {
    // Fresh memory may still be in use under another name, but only on its own stream.
    wait_for_queue(lane.stream, ordering.streams.front());
    ordering.followed = false;
  } else if (first && !ordering.followed) {
    precede_copy_out(ordering, lane.stream);
  }

  const bool timed = copies_ < kFirstCopiesTimed || copies_ % kCopiesPerSample == 0;
  ++copies_;
  const auto end =
      std::make_shared<c10::Event>(timed ? timing_event(calls_.type) : c10::Event(calls_.type));
  if (timed) {
    samples_.push_back({timing_event(calls_.type), end, size});
    samples_.back().start.record(lane.stream);
  }
  calls_.copy(out ? host : memory, out ? memory : host, size, lane.stream);
  end->record(lane.stream);
  (out ? ordering.departure : ordering.arrival) = {end, {}};

  const std::scoped_lock lock(mutex_);
  // The runtime asks about few tickets, and the others' events must not pile up.
  for (int n = 0; n < 2 && lane.endings.size() > kCopiesPerSample; ++n) {
    if (!lane.endings.front()->query()) break;
    lane.endings.pop_front();
    ++lane.ended;
  }
  lane.endings.push_back(end);
  return ((lane.ended + lane.endings.size()) * 2) + (out ? 1 : 0);
}

void DeviceLink::follow(Ordering& ordering) {
  precede_copy_out(ordering, lanes_[1].stream);
  ordering.followed = true;
}

void DeviceLink::precede_rewrite(const Ordering& ordering) {
  // The copy itself waits for the first.
  for (std::size_t at = 1; at < ordering.streams.size(); ++at) {
    wait_for_queue(lanes_[0].stream, ordering.streams[at]);
  }
}

bool DeviceLink::await(std::uint64_t ticket, bool block) {
  Lane& lane = lanes_[ticket % 2];
  const std::uint64_t number = ticket / 2;
  std::unique_lock lock(mutex_);
  if (number <= lane.ended) return true;
  const std::shared_ptr<c10::Event> end = lane.endings[number - lane.ended - 1];
  lock.unlock();
  if (block) {
    end->synchronize();
  } else if (!end->query()) {
    return false;
  }
  lock.lock();
  for (; lane.ended < number; ++lane.ended) lane.endings.pop_front();
  return true;
}

void DeviceLink::await_all() {
  for (const Lane& lane : lanes_) lane.stream.synchronize();
  // A save must not ask about their events while a graph is captured.
  const std::scoped_lock lock(mutex_);
  for (Lane& lane : lanes_) lane.ended += std::exchange(lane.endings, {}).size();
}

double DeviceLink::speed() {
  constexpr double kKept = 0.9;
  for (; !samples_.empty() && samples_.front().end->query(); samples_.pop_front()) {
    const Sample& sample = samples_.front();
    bytes_ = (bytes_ * kKept) + static_cast<double>(sample.size);
    seconds_ = (seconds_ * kKept) + (sample.start.elapsedTime(*sample.end) / 1e3);
  }
  return seconds_ > 0 ? bytes_ / seconds_ : kSpeedUntilMeasured;
}

}  // namespace tierline::plugin
