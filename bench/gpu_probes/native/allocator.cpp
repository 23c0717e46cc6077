// A forwarding wrapper around the CUDA caching allocator that counts calls and retries after an
// out-of-memory error. The overrides follow torch 2.11's interface.

#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/csrc/utils/pybind.h>

#include <atomic>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

class Wrapper final : public caching::CUDAAllocator {
 public:
  std::atomic<int> allocations = 0;
  std::atomic<int> recorded_streams = 0;
  std::vector<c10::Storage> victims;

  c10::DataPtr allocate(size_t size) override {
    ++allocations;
    while (true) {
      try {
        return inner_->allocate(size);
      } catch (const c10::OutOfMemoryError&) {
        if (victims.empty()) throw;
        victims.pop_back();
      }
    }
  }
  void* raw_alloc(size_t size) override {
    ++allocations;
    return inner_->raw_alloc(size);
  }
  void* raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    ++allocations;
    return inner_->raw_alloc_with_stream(size, stream);
  }
  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& pointer, c10::cuda::CUDAStream stream) override {
    ++recorded_streams;
    inner_->recordStream(pointer, stream);
  }

#define FORWARD(Return, method, parameters, ...) \
  Return method parameters override { return inner_->method(__VA_ARGS__); }

  // clang-format off
  FORWARD(c10::DeleterFnPtr, raw_deleter, () const)
  FORWARD(void, copy_data, (void* to, const void* from, size_t size) const, to, from, size)
  FORWARD(void, raw_delete, (void* pointer), pointer)
  FORWARD(void, init, (int devices), devices)
  FORWARD(bool, initialized, ())
  FORWARD(std::string, name, ())
  FORWARD(void, enable, (bool value), value)
  FORWARD(bool, isEnabled, () const)
  FORWARD(void, emptyCache, (MempoolId_t pool), pool)
  FORWARD(double, getMemoryFraction, (DeviceIndex d), d)
  FORWARD(void, setMemoryFraction, (double fraction, DeviceIndex d), fraction, d)
  FORWARD(std::vector<caching::StreamSegmentSize>, getExpandableSegmentSizes, (DeviceIndex d), d)
  FORWARD(void, cacheInfo, (DeviceIndex d, size_t* largest), d, largest)
  FORWARD(void*, getBaseAllocation, (void* pointer, size_t* size), pointer, size)
  FORWARD(caching::DeviceStats, getDeviceStats, (DeviceIndex d), d)
  FORWARD(void, resetAccumulatedStats, (DeviceIndex d), d)
  FORWARD(void, resetPeakStats, (DeviceIndex d), d)
  FORWARD(caching::SnapshotInfo, snapshot, (MempoolId_t pool, bool traces), pool, traces)
  FORWARD(void, beginAllocateToPool,
          (DeviceIndex d, MempoolId_t pool, std::function<bool(cudaStream_t)> filter),
          d, pool, std::move(filter))
  FORWARD(void, endAllocateToPool, (DeviceIndex d, MempoolId_t pool), d, pool)
  FORWARD(void, releasePool, (DeviceIndex d, MempoolId_t pool), d, pool)
  FORWARD(int, getPoolUseCount, (DeviceIndex d, MempoolId_t pool), d, pool)
  FORWARD(void, createOrIncrefPool,
          (DeviceIndex d, MempoolId_t pool, std::shared_ptr<CUDAAllocator> source),
          d, pool, std::move(source))
  FORWARD(void, setUseOnOOM, (DeviceIndex d, MempoolId_t pool, bool use), d, pool, use)
  FORWARD(void, setNoSplit, (DeviceIndex d, MempoolId_t pool), d, pool)
  FORWARD(bool, checkPoolLiveAllocations,
          (DeviceIndex d, MempoolId_t pool, const std::unordered_set<void*>& live), d, pool, live)
  FORWARD(caching::ShareableHandle, shareIpcHandle, (void* pointer), pointer)
  FORWARD(std::shared_ptr<void>, getIpcDevPtr, (std::string handle), std::move(handle))
  FORWARD(bool, isHistoryEnabled, ())
  FORWARD(void, recordHistory,
          (bool on, caching::CreateContextFn recorder, size_t entries, caching::RecordContext when,
           bool clear, const std::vector<std::string>& skip),
          on, recorder, entries, when, clear, skip)
  FORWARD(void, attachOutOfMemoryObserver, (caching::OutOfMemoryObserver f), std::move(f))
  FORWARD(void, attachAllocatorTraceTracker, (caching::AllocatorTraceTracker f), std::move(f))
  FORWARD(void, enablePeerAccess, (DeviceIndex d, DeviceIndex peer), d, peer)
  FORWARD(cudaError_t, memcpyAsync,
          (void* to, int to_device, const void* from, int from_device, size_t size,
           cudaStream_t stream, bool peer),
          to, to_device, from, from_device, size, stream, peer)
  FORWARD(std::shared_ptr<caching::AllocatorState>, getCheckpointState,
          (DeviceIndex d, MempoolId_t pool), d, pool)
  FORWARD(caching::CheckpointDelta, setCheckpointPoolState,
          (DeviceIndex d, std::shared_ptr<caching::AllocatorState> state), d, std::move(state))
  // clang-format on
#undef FORWARD

 private:
  caching::CUDAAllocator* inner_ = caching::get();
};

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  static auto* wrapper = new Wrapper;  // Storages may point to it until the process ends.
  m.def("replace_caching", [] { caching::allocator.store(wrapper); });
  m.def("replace_registered", [] { c10::SetAllocator(c10::kCUDA, wrapper); });
  m.def("allocations", [] { return wrapper->allocations.load(); });
  m.def("recorded_streams", [] { return wrapper->recorded_streams.load(); });
  m.def("add_victim", [](const at::Tensor& t) { wrapper->victims.push_back(t.storage()); });
}
