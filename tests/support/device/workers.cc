#include "workers.h"

#include <c10/util/hash.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "memory.h"

namespace sim::workers {
namespace {

struct Worker {
  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable progressed;
  std::deque<std::function<void()>> jobs;
  std::uint64_t pushed = 0;
  std::uint64_t run = 0;
};

std::atomic<std::int64_t> delay_seed = -1;

Worker& worker(int stream) {
  // Never destroyed: the threads wait on it until the process ends.
  static auto* const all = new Worker[kStreams];
  return all[stream];
}

// Side streams carry few jobs, so they are delayed more often, to let them fall behind.
void delay(int stream, std::uint64_t tick) {
  const std::int64_t seed = delay_seed;
  if (seed < 0) return;
  const std::uint64_t dice = c10::twang_mix64(c10::twang_mix64((seed * kStreams) + stream) + tick);
  if (dice % (stream == 0 ? 16 : 4) != 0) return;
  const std::uint64_t longest = (dice >> 8) % 16 == 0 ? 3000 : 200;
  std::this_thread::sleep_for(std::chrono::microseconds((dice >> 16) % longest));
}

[[noreturn]] void serve(int stream) {
  pthread_setname_np(pthread_self(), "sim-stream");
  Worker& self = worker(stream);
  std::unique_lock lock(self.mutex);
  for (std::uint64_t tick = 1;; ++tick) {
    self.has_work.wait(lock, [&] { return !self.jobs.empty(); });
    std::function<void()> job = std::move(self.jobs.front());
    self.jobs.pop_front();
    lock.unlock();
    delay(stream, tick);
    std::exchange(job, nullptr)();
    lock.lock();
    self.run = tick;
    self.progressed.notify_all();
  }
}

}  // namespace

void push(int stream, std::function<void()> job) {
  Worker& self = worker(stream);
  const std::scoped_lock lock(self.mutex);
  if (self.pushed++ == 0) std::thread(serve, stream).detach();
  self.jobs.push_back(std::move(job));
  self.has_work.notify_one();
}

bool has_run(int stream, std::uint64_t tick) {
  Worker& self = worker(stream);
  const std::scoped_lock lock(self.mutex);
  return self.run >= tick;
}

void wait(int stream, std::uint64_t tick) {
  Worker& self = worker(stream);
  std::unique_lock lock(self.mutex);
  self.progressed.wait(lock, [&] { return self.run >= tick; });
}

void drain(int stream, std::uint64_t left) {
  Worker& self = worker(stream);
  std::unique_lock lock(self.mutex);
  const std::uint64_t pushed = self.pushed;
  self.progressed.wait(lock, [&] { return self.run + left >= pushed; });
}

void drain_all() {
  for (int stream = 0; stream < kStreams; ++stream) drain(stream);
}

void reseed(std::int64_t seed) { delay_seed = seed; }

}  // namespace sim::workers
