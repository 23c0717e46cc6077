// A boxed kernel at BackendSelect, on every operator that has none there.

#include <ATen/core/dispatch/Dispatcher.h>
#include <pthread.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace {

constexpr auto kKey = c10::DispatchKey::BackendSelect;

std::atomic<bool> recording = false;
std::mutex mutex;
std::map<std::string, std::set<std::string>> seen;  // CUDA operators, by thread name.
std::string refused;

void Record(const c10::OperatorHandle& op) {
  char thread[16];
  pthread_getname_np(pthread_self(), thread, sizeof(thread));
  const std::string& name = op.operator_name().name;
  const std::lock_guard lock(mutex);
  seen[thread].insert(name);
  TORCH_CHECK(name != refused, "refused ", name, " on ", thread);
}

void Observe(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (recording && keys.has_backend(c10::BackendComponent::CUDABit)) Record(op);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey), stack);
}

auto& Registrations() {
  static auto* handles = new std::vector<c10::RegistrationHandleRAII>;
  return *handles;
}

size_t Install() {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || op->hasKernelForDispatchKey(kKey)) continue;
    Registrations().push_back(
        dispatcher.registerImpl(name, kKey, c10::KernelFunction::makeFromBoxedFunction<&Observe>(),
                                std::nullopt, nullptr, "probe"));
  }
  return Registrations().size();
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("install", Install);
  m.def("uninstall", [] { Registrations().clear(); });
  m.def("start_recording", [] { recording = true; });
  m.def("refuse", [](std::string name) {
    const std::lock_guard lock(mutex);
    refused = std::move(name);
  });
  m.def("take_seen", [] {
    const std::lock_guard lock(mutex);
    return std::exchange(seen, {});
  });
}
