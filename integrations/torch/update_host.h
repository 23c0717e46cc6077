// Runs the optimizers' kernels on torch's threads, and announces their operands like an operator's.
// Nothing here holds a tensor, since to drop one may need Python's lock.
#pragma once

#include <xmmintrin.h>

#include <bitset>
#include <functional>
#include <memory>

#include "tierline/offload/api.h"
#include "tierline/offload/optim_api.h"
#include "update.h"

namespace tierline::plugin::optim {

// Throws Error for a type that has no kernel.
TierlineFloat type_of(const at::Tensor& tensor);

// The result is the same however an array is cut among calls at multiples of 128 KiB.
void add_squares(double& sum, const void* values, TierlineFloat type, std::int64_t count,
                 double scale);

// One parameter's update. Its tensors are on the CPU, and dense in the same order.
class Job {
 public:
  Job(const TierlineUpdate& numbers, std::int64_t count) : numbers_(numbers), count_(count) {}

  // A fresh one is zeroed just before its update, so that no zeros go through the tiers.
  void set_state(Slot slot, const at::Tensor& state, bool fresh);
  void set_operands(const at::Tensor& weight, const at::Tensor& gradient);

  // Finishes the other jobs that its operands are waiting for.
  void reach() const;
  void run();
  // For a job without those two operands: on `count` elements from `first` on, which are at these
  // addresses.
  void run(std::int64_t first, std::int64_t count, void* weight, const void* gradient);

  // Lets everything else at the operands again. Running the last element does that.
  void end();

 private:
  static constexpr std::size_t kWeight = kSlots;
  static constexpr std::size_t kGradient = kSlots + 1;
  using Operands = std::array<TierlineOperand, kSlots + 2>;

  friend bool put_off(const std::shared_ptr<Job>& job, std::function<void()> hurry);

  TierlineUpdate numbers_;
  std::int64_t count_;
  unsigned float_mode_ = _mm_getcsr();  // Of the thread that steps, whichever runs the job.
  std::int64_t done_ = 0;
  Operands operands_{};
  std::bitset<kSlots> fresh_;
  std::uint64_t deferred_as_ = 0;
};

// Keeps everything else from the job's operands until all its elements have been run. `hurry` is
// called when something waits for that, on any thread, and perhaps on several. False if the job
// has to run now.
bool put_off(const std::shared_ptr<Job>& job, std::function<void()> hurry);

// A function that calls `action` only the first time.
std::function<void()> once(std::function<void()> action);

}  // namespace tierline::plugin::optim
