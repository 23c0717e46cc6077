// Says how long the device will take for an operator, from events around earlier calls like it.
// Those are read when they happen to be over, and never waited for. Not thread-safe.
#pragma once

#include <c10/core/Event.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

namespace tierline::plugin {

// Later versions of torch have another name for the flag.
template <typename Flag = c10::EventFlag>
c10::Event timing_event(c10::DeviceType type) {
  if constexpr (requires { Flag::TIMING; }) {
    return {type, Flag::TIMING};
  } else {
    return {type, Flag::BACKEND_DEFAULT};
  }
}

class OperatorTimer {
 public:
  struct Call {
    std::uint32_t op = 0;
    std::uint64_t shapes = 0;  // A hash of the operator and its operands' sizes.
    std::size_t bytes = 0;
    std::optional<c10::Event> start{};
  };

  // Around the queueing of the call's kernels.
  void begin(Call& call, c10::Stream stream);
  // Returns seconds.
  double end(Call& call, c10::Stream stream);

 private:
  struct Record {
    std::uint64_t calls = 0;
    double seconds = 0;
  };
  struct Sample {
    Call call;
    c10::Event end;
  };

  void collect();

  std::unordered_map<std::uint64_t, Record> records_;
  std::unordered_map<std::uint32_t, double> seconds_per_byte_;  // For shapes that are new.
  std::deque<Sample> samples_;
};

}  // namespace tierline::plugin
