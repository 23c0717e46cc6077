// Holds system calls back until the test lets them go, and skips syncs. In force while it lives.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <vector>

#include "support/failures.h"

namespace tierline {

class Turnstile {
 public:
  using Rule = std::function<bool(os::Call, Bytes size)>;

  // From now on, for the calls that are waiting too.
  void hold(Rule rule) {
    const std::scoped_lock lock(mutex_);
    rule_ = std::move(rule);
    changed_.notify_all();
  }
  void open() { hold({}); }

  // The sizes of the calls that have had to wait, in order, once there are `count` or hope is gone.
  std::vector<Bytes> await(std::size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(20), [&] { return held_.size() >= count; });
    return held_;
  }

  // For each call that goes through and is no sync.
  std::function<int(os::Call)> answer = [](os::Call) { return 0; };

 private:
  int pass(os::Call call, Bytes size) {
    std::unique_lock lock(mutex_);
    const auto free = [&] { return !rule_ || !rule_(call, size); };
    if (!free()) {
      held_.push_back(size);
      changed_.notify_all();
      changed_.wait(lock, free);
    }
    return call == os::Call::kSync ? os::kPretend : answer(call);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Rule rule_;
  std::vector<Bytes> held_;
  ScopedSaboteur saboteur_{
      [this](os::Call call, std::size_t& size) { return pass(call, Bytes::of(size)); }};
};

}  // namespace tierline
