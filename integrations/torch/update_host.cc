#include "update_host.h"

#include <ATen/EmptyTensor.h>
#include <ATen/TensorIterator.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <exception>
#include <mutex>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "tierline/allocator/units.h"
#include "tierline/offload/device_api.h"

namespace tierline::plugin::optim {
namespace {

// Elements in a thread's unit of work. It is fixed, so that no sum depends on the threads.
constexpr std::int64_t kBlock = 1 << 15;

std::size_t size_of(TierlineFloat type) { return type == kTierlineFloat32 ? 4 : 2; }

std::byte* element(const void* values, std::int64_t at, std::size_t size) {
  if (values == nullptr) return nullptr;
  return static_cast<std::byte*>(const_cast<void*>(values)) + (at * size);
}

// Calls `work(begin, end)` for each block, and adds its results to `sum` in order. An iterator has
// libtorch's threads without this file being built for the OpenMP that libtorch was.
template <typename Work>
double over_blocks(std::int64_t begin, std::int64_t end, double sum, Work work) {
  if (end - begin <= kBlock) return sum + work(begin, end);
  // Past the dispatcher, where a mode of Python's might see it.
  at::TensorBase results =
      at::detail::empty_cpu({(end - begin + kBlock - 1) / kBlock}, at::kDouble);
  auto* const first = results.mutable_data_ptr<double>();
  at::TensorIterator::nullary_op(results).for_each(
      [&](char** data, const std::int64_t* /*strides*/, std::int64_t size) {
        const std::int64_t from = reinterpret_cast<double*>(data[0]) - first;
        for (std::int64_t block = from; block < from + size; ++block) {
          const std::int64_t at = begin + (block * kBlock);
          first[block] = work(at, std::min(end, at + kBlock));
        }
      },
      /*grain_size=*/1);
  return std::accumulate(first, first + results.numel(), sum);
}

// The same for arrays of `count` elements, in slices that are each announced as an operator. The
// runtime can then fetch one while another is computed.
template <std::size_t kArrays, typename Work>
double announced(const char* name, const std::array<TierlineOperand, kArrays>& arrays,
                 std::int64_t count, double sum, Work work) {
  std::array<TierlineOperand, kArrays> movable{};
  const auto last = std::ranges::copy_if(arrays, movable.begin(), [](const TierlineOperand& each) {
                      return tierline_owns(each.address) && tierline_movable(each.address);
                    }).out;
  const std::span named(movable.begin(), last);
  if (named.empty() || count == 0) return over_blocks(0, count, sum, work);

  static const std::uint32_t kId = tierline_operator_id(name);
  std::size_t size = 0;
  for (TierlineOperand& each : named) size += each.size /= count;
  const auto step =
      std::max(static_cast<std::int64_t>(std::bit_floor(tierline_group_size() / size)), kBlock);
  for (std::int64_t begin = 0; begin < count; begin += step) {
    const std::int64_t end = std::min(begin + step, count);
    std::array<TierlineOperand, kArrays> slices = movable;
    for (TierlineOperand& each : slices) {
      each.address = element(each.address, begin, each.size);
      each.size *= end - begin;
    }
    TierlineScope scope{};
    tierline_begin_operator(&scope, kId, kTierlineNoGrad, slices.data(), named.size());
    sum = over_blocks(begin, end, sum, work);
    if (scope.id != 0) tierline_end_operator(&scope);
  }
  return sum;
}

struct Waiting {
  std::mutex mutex;
  std::uint64_t last_id = 0;
  std::unordered_map<std::uint64_t, std::function<void()>> hurries;
};

// Never destroyed: tensors are freed until the very end of the process.
Waiting& waiting() {
  static auto* const only = new Waiting;
  return *only;
}

void forget(std::uint64_t id) {
  std::unique_lock lock(waiting().mutex);
  const auto forgotten = waiting().hurries.extract(id);
  lock.unlock();
}

void hurry_job(std::uint64_t id) {
  std::unique_lock lock(waiting().mutex);
  const auto found = waiting().hurries.find(id);
  if (found == waiting().hurries.end()) return;
  const std::function<void()> hurry = found->second;
  lock.unlock();
  try {
    hurry();
  } catch (const std::exception& error) {
    tierline_stop(error.what());
  }
}

}  // namespace

TierlineFloat type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return kTierlineFloat32;
    case at::kBFloat16:
      return kTierlineBfloat16;
    case at::kHalf:
      return kTierlineFloat16;
    default:
      throw Error(c10::str("Tierline's optimizers take float32, bfloat16 and float16, and not ",
                           c10::getDtypeNames(tensor.scalar_type()).first,
                           "; use torch's for such parameters"));
  }
}

void add_squares(double& sum, const void* values, TierlineFloat type, std::int64_t count,
                 double scale) {
  const std::array arrays{TierlineOperand{.address = values, .size = count * size_of(type)}};
  sum = announced(
      "tierline::sum_of_squares", arrays, count, sum, [&](std::int64_t begin, std::int64_t end) {
        return tierline_sum_of_squares(values, type, static_cast<float>(scale), begin, end);
      });
}

void Job::set_state(Slot slot, const at::Tensor& state, bool fresh) {
  operands_[slot] = {.address = state.mutable_data_ptr(), .size = state.nbytes(), .written = true};
  fresh_[slot] = fresh;
}

void Job::set_operands(const at::Tensor& weight, const at::Tensor& gradient) {
  operands_[kWeight] = {weight.mutable_data_ptr(), weight.nbytes(), true, true};
  operands_[kGradient] = {.address = gradient.const_data_ptr(), .size = gradient.nbytes()};
}

void Job::reach() const {
  for (const TierlineOperand& each : operands_) tierline_reach(each.address, each.size);
}

void Job::run() {
  run(0, count_, const_cast<void*>(operands_[kWeight].address), operands_[kGradient].address);
}

void Job::run(std::int64_t first, std::int64_t count, void* weight, const void* gradient) {
  Operands arrays = operands_;
  std::array<float*, kSlots> state{};
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    state[slot] = reinterpret_cast<float*>(element(arrays[slot].address, first, sizeof(float)));
    arrays[slot].address = state[slot];
    arrays[slot].size = count * sizeof(float);
  }
  TierlineUpdate update = numbers_;
  update.weight = weight;
  update.gradient = gradient;
  update.master = state[kMaster];
  update.first = state[kFirst];
  update.second = state[kSecond];
  update.largest_second = state[kLargestSecond];
  announced("tierline::update", arrays, count, 0, [&](std::int64_t begin, std::int64_t end) {
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      // A master weight of zero yields to the weight itself.
      if (fresh_[slot]) std::fill(state[slot] + begin, state[slot] + end, 0.0F);
    }
    const unsigned own_mode = _mm_getcsr();
    _mm_setcsr(float_mode_);
    tierline_update(&update, begin, end);
    _mm_setcsr(own_mode);
    return 0.0;
  });
  done_ += count;
  if (done_ == count_) end();
}

void Job::end() {
  if (const std::uint64_t id = std::exchange(deferred_as_, 0); id != 0) {
    forget(id);
    tierline_end_deferred(id);
  }
}

bool put_off(const std::shared_ptr<Job>& job, std::function<void()> hurry) {
  {
    const std::scoped_lock lock(waiting().mutex);
    job->deferred_as_ = ++waiting().last_id;
    waiting().hurries[job->deferred_as_] = std::move(hurry);
  }
  Job::Operands& operands = job->operands_;
  if (tierline_defer(job->deferred_as_, operands.data(), operands.size(), hurry_job)) return true;
  forget(std::exchange(job->deferred_as_, 0));
  return false;
}

std::function<void()> once(std::function<void()> action) {
  return [action = std::move(action), started = std::make_shared<std::atomic_flag>()] {
    if (!started->test_and_set()) action();
  };
}

}  // namespace tierline::plugin::optim
