#include "device_timer.h"

#include <algorithm>
#include <utility>

namespace tierline::plugin {
namespace {

constexpr std::uint64_t kFirstSamples = 3;
constexpr std::uint64_t kCallsPerSample = 128;
constexpr std::size_t kMostRecords = 1 << 16;
constexpr double kSecondsPerByteUntilMeasured = 1e-12;

c10::Event record_now(c10::Stream stream) {
  c10::Event event = timing_event(stream.device_type());
  event.record(stream);
  return event;
}

}  // namespace

void OperatorTimer::begin(Call& call, c10::Stream stream) {
  if (records_.size() > kMostRecords) records_.clear();
  const std::uint64_t calls = records_[call.shapes].calls++;
  if (calls < kFirstSamples || calls % kCallsPerSample == 0) call.start = record_now(stream);
}

double OperatorTimer::end(Call& call, c10::Stream stream) {
  const auto record = records_.find(call.shapes);
  const auto rate = seconds_per_byte_.find(call.op);
  const double seconds =
      record != records_.end() && record->second.seconds > 0
          ? record->second.seconds
          : static_cast<double>(call.bytes) *
                (rate != seconds_per_byte_.end() ? rate->second : kSecondsPerByteUntilMeasured);
  if (call.start) samples_.push_back({std::move(call), record_now(stream)});
  collect();
  return seconds;
}

void OperatorTimer::collect() {
  for (; !samples_.empty() && samples_.front().end.query(); samples_.pop_front()) {
    const auto& [call, end] = samples_.front();
    if (!call.start) continue;
    const double measured = call.start->elapsedTime(end) / 1e3;
    double& seconds = records_[call.shapes].seconds;
    // A sample can only be too long: by a library's first call, or by a wait for memory.
    seconds = seconds > 0 ? std::min(measured, seconds * 1.25) : measured;
    seconds_per_byte_[call.op] =
        seconds / static_cast<double>(std::max<std::size_t>(call.bytes, 1));
  }
}

}  // namespace tierline::plugin
