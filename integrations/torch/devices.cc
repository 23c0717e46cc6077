#include "devices.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "arming.h"

// Python reads this before it pays for a call.
extern "C" [[gnu::visibility("default")]] std::atomic<bool> tierline_torch_managing;
std::atomic<bool> tierline_torch_managing = false;

namespace tierline::plugin {
namespace {

using Owner = std::shared_ptr<Allocation>;

struct State {
  Backend backend;
  std::mutex mutex;
  std::vector<std::unique_ptr<DeviceMemory>> devices;
  std::unordered_map<const void*, Owner> by_context;
  std::multiset<c10::MempoolId_t> open_pools;
  bool graphs = false;

  std::atomic<bool> any_pool = false;
  std::atomic<bool> device_lost = false;
  std::atomic<bool> any_freed = false;
  std::mutex freed_mutex;
  std::vector<std::unique_ptr<Owner>> freed;
};

// Never destroyed: tensors are freed until the very end of the process.
State& state() {
  static auto* const only = new State;
  return *only;
}

thread_local bool has_lock = false;

// The owner may need Python's lock, as the allocator does while it records its history. Nor is that
// waited for with the mutex taken: its holder may be waiting for an update that needs the mutex.
void lock_without_the_gil(std::mutex& mutex) {
  static const auto kHasGil = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_Check"));
  if (kHasGil == nullptr || kHasGil() == 0) return mutex.lock();
  do {
    void* thread = reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "PyEval_SaveThread"))();
    mutex.lock();
    mutex.unlock();
    reinterpret_cast<void (*)(void*)>(dlsym(RTLD_DEFAULT, "PyEval_RestoreThread"))(thread);
  } while (!mutex.try_lock());
}

void settle_frees() {
  State& all = state();
  while (all.any_freed) {
    std::vector<std::unique_ptr<Owner>> freed;
    {
      const std::scoped_lock lock(all.freed_mutex);
      freed.swap(all.freed);
      all.any_freed = false;
    }
    for (const std::unique_ptr<Owner>& owner : freed) {
      Allocation& allocation = **owner;
      const auto listed = all.by_context.find(allocation.context);
      if (listed != all.by_context.end() && listed->second == *owner) all.by_context.erase(listed);
      allocation.device->remove(allocation);
    }
  }
}

void free_storage(void* owner) {
  State& all = state();
  if (all.device_lost) return;
  {
    const std::scoped_lock lock(all.freed_mutex);
    all.freed.emplace_back(static_cast<Owner*>(owner));
    all.any_freed = true;
  }
  if (has_lock || !all.mutex.try_lock()) return;
  has_lock = true;
  settle_frees();
  has_lock = false;
  all.mutex.unlock();
}

}  // namespace

DeviceLock::DeviceLock() {
  if (!state().mutex.try_lock()) lock_without_the_gil(state().mutex);
  has_lock = true;
  settle_frees();
}

DeviceLock::~DeviceLock() {
  settle_frees();
  has_lock = false;
  state().mutex.unlock();
}

bool DeviceLock::is_unusable() { return has_lock || state().device_lost; }
bool DeviceLock::must_stand_aside() { return is_unusable() || state().any_pool; }

bool device_is_lost() { return state().device_lost; }

const Backend& backend() { return state().backend; }
void set_backend(const Backend& taken) { state().backend = taken; }

bool managing_devices() { return tierline_torch_managing.load(std::memory_order_relaxed); }
void start_managing_devices() { tierline_torch_managing = true; }

DeviceMemory& device_memory(c10::DeviceIndex index) {
  auto& devices = state().devices;
  if (devices.empty()) {
    // Registered this late, it runs before the device's own libraries shut down.
    const auto lose_device = [] { state().device_lost = true; };
    std::atexit(lose_device);
    pthread_atfork(nullptr, nullptr, lose_device);
  }
  const auto at = static_cast<std::size_t>(static_cast<unsigned char>(index));
  if (at >= devices.size()) devices.resize(at + 1);
  if (!devices[at]) {
    devices[at] =
        std::make_unique<DeviceMemory>(backend(), c10::Device(backend().calls->type, index));
  }
  return *devices[at];
}

void for_each_device(const std::function<void(DeviceMemory&)>& visit) {
  for (const std::unique_ptr<DeviceMemory>& device : state().devices) {
    if (device) visit(*device);
  }
}

std::shared_ptr<Allocation> find_allocation(const c10::DataPtr& pointer) {
  const auto found = state().by_context.find(pointer.get_context());
  return found != state().by_context.end() && found->second->address == pointer.get()
             ? found->second
             : nullptr;
}

std::shared_ptr<Allocation> find_allocation(c10::StorageImpl& storage) {
  return find_allocation(storage._mutable_data_ptr_no_checks());
}

bool is_plain(c10::StorageImpl& storage) {
  const c10::DataPtr& pointer = storage._mutable_data_ptr_no_checks();
  return pointer.get() != nullptr && pointer.get() == pointer.get_context() &&
         pointer.get_deleter() == backend().allocator->raw_deleter() && !is_armed(storage);
}

bool graphs_exist() { return state().graphs; }

void take_on_storage(const std::shared_ptr<Allocation>& allocation, c10::StorageImpl& storage) {
  c10::DataPtr before =
      take_over(storage, allocation->address, new Owner(allocation), free_storage);
  if (allocation->part) allocation->memory = std::move(before);
  // Never a strong reference: to take or drop one may need Python's lock.
  allocation->storage = c10::weak_intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage);
  allocation->context = storage._mutable_data_ptr_no_checks().get_context();
  state().by_context[allocation->context] = allocation;
  arm(storage);
}

void let_go_of_storage(Allocation& allocation) {
  allocation.device->use(allocation, true);
  allocation.device->protect_other_streams(allocation);
  hand_back(*allocation.storage._unsafe_get_target(), std::move(allocation.memory));
  settle_frees();
}

void open_pool(c10::MempoolId_t pool) {
  if (DeviceLock::is_unusable()) return;
  const DeviceLock lock;
  // No device's operators are watched meanwhile.
  if (!state().any_pool) for_each_device([](DeviceMemory& device) { device.pin_all(); });
  state().open_pools.insert(pool);
  state().graphs = state().any_pool = true;
}

void close_pool(c10::MempoolId_t pool) {
  if (DeviceLock::is_unusable()) return;
  const DeviceLock lock;
  auto& pools = state().open_pools;
  if (const auto open = pools.find(pool); open != pools.end()) pools.erase(open);
  state().any_pool = !pools.empty();
}

}  // namespace tierline::plugin
