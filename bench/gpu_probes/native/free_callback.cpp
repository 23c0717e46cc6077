// A FreeMemoryCallback that tests whether the allocator is locked, and frees a block from inside.

#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/csrc/utils/pybind.h>

#include <chrono>
#include <future>

namespace {

int calls = 0;
bool other_thread_blocked = false;
c10::Storage victim;
std::future<void> other_thread;

class Callback final : public c10::FreeMemoryCallback {
 public:
  bool Execute() override {
    ++calls;
    if (!victim) return false;
    other_thread =
        std::async(std::launch::async, [] { c10::cuda::CUDACachingAllocator::getDeviceStats(0); });
    other_thread_blocked =
        other_thread.wait_for(std::chrono::seconds(1)) == std::future_status::timeout;
    victim = c10::Storage();
    return true;
  }
};

}  // namespace

namespace c10 {
REGISTER_FREE_MEMORY_CALLBACK(probe, Callback)
}  // namespace c10

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("set_victim", [](const at::Tensor& tensor) { victim = tensor.storage(); });
  m.def("calls", [] { return calls; });
  m.def("other_thread_blocked", [] { return other_thread_blocked; });
  m.def("join", [] { other_thread.get(); });
}
