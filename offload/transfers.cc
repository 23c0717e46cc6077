#include "tierline/offload/transfers.h"

#include <utility>

#include "tierline/allocator/os/far_memory.h"
#include "tierline/allocator/os/threads.h"

namespace tierline {
namespace {

constexpr std::size_t kThreadsOfOneLink = 8;

void carry_out(Transfer& transfer) {
  if (!transfer.into.empty()) return transfer.extent->read({}, transfer.into);
  try {
    transfer.extent->write(transfer.from);
  } catch (const TierFull&) {
    transfer.refused = true;
  }
}

}  // namespace

Transfers::~Transfers() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Transfers::start(Transfer transfer) {
  queue_.push_back(std::move(transfer));
  // A thread that is reporting its last transfer takes the next one without being woken.
  if (queue_.size() <= free_threads_ - sleeping_) return;
  if (queue_.size() <= free_threads_) return wake_.notify_one();
  if (stopping_) return;
  // Each opens a descriptor, and could take a number that the job has just closed. So as many as
  // one link keeps busy start together, and not at any later time.
  do {
    ++free_threads_;
    threads_.push_back(os::start_service_thread("tierline-mover", [this] { work(); }));
  } while (threads_.size() < kThreadsOfOneLink);
}

void Transfers::work() {
  const os::OwnClock clock;
  Duration counted{};
  std::span<const int> bound_to;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (queue_.empty()) {
      ++sleeping_;
      wake_.wait(lock);
      --sleeping_;
      continue;
    }
    Transfer transfer = std::move(queue_.front());
    queue_.pop_front();
    --free_threads_;
    lock.unlock();
    if (!transfer.cpus.empty() && transfer.cpus.data() != bound_to.data()) {
      os::run_on(bound_to = transfer.cpus);
    }
    if (transfer.prepare) transfer.prepare();
    const Duration start = clock.now();
    carry_out(transfer);
    transfer.in_tier = clock.now() - start;
    const Duration spent = os::thread_cpu_time();
    lock.lock();
    cpu_time_ += spent - std::exchange(counted, spent);
    ++free_threads_;
    done_(transfer);
  }
}

}  // namespace tierline
