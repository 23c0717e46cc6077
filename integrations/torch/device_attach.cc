#include "device_attach.h"

#include <ATen/record_function.h>
#include <dlfcn.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string_view>

#include "arming.h"
#include "device_collectives.h"
#include "device_scopes.h"
#include "plugin.h"
#include "virtual_slot.h"

namespace tierline::plugin {
namespace {

// With no budget given, a job is left alone until it has half of the device. That is looked at
// whenever it has allocated this much more.
constexpr std::size_t kBytesPerLook = std::size_t{64} << 20;

c10::DataPtr (*stock_allocate)(c10::Allocator*, std::size_t) = nullptr;
void (*stock_record_stream)(c10::DeviceAllocator*, const c10::DataPtr&, c10::Stream) = nullptr;
void (*stock_empty_cache)(c10::DeviceAllocator*, c10::MempoolId_t) = nullptr;

struct Entered final : at::ObserverContext {
  std::size_t depth = scope_depth();
};

void watch_scopes() {
  const auto start = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (call.scope() == at::RecordScope::USER_SCOPE &&
        !std::string_view(call.name()).starts_with("Optimizer.step#")) {
      return nullptr;
    }
    auto entered = std::make_unique<Entered>();
    enter_scope();
    return entered;
  };
  const auto end = [](const at::RecordFunction& call, at::ObserverContext* entered) {
    if (entered == nullptr) return;
    leave_scopes(static_cast<Entered*>(entered)->depth);
    if (call.scope() == at::RecordScope::USER_SCOPE) end_training_step();
  };
  at::addGlobalCallback(
      at::RecordFunctionCallback(start, end)
          .scopes({at::RecordScope::BACKWARD_FUNCTION, at::RecordScope::USER_SCOPE}));
}

bool is_managed(std::size_t size) {
  if (size == 0 || DeviceLock::must_stand_aside()) return false;
  if (managing_devices()) return true;
  static std::atomic<std::size_t> unseen = kBytesPerLook;
  if (unseen.fetch_add(size) + size < kBytesPerLook) return false;
  unseen = 0;
  const c10::DeviceIndex index =
      c10::impl::getDeviceGuardImpl(backend().calls->type)->getDevice().index();
  if (const DeviceLock lock; !device_memory(index).is_half_full(size)) return false;
  start_managing();
  return true;
}

c10::DataPtr allocate(c10::Allocator* self, std::size_t size) {
  if (self != backend().allocator || !is_managed(size)) return stock_allocate(self, size);
  watch_operators();
  return allocate_in_scope(size, [&] { return stock_allocate(self, size); });
}

void record_stream(c10::DeviceAllocator* self, const c10::DataPtr& pointer, c10::Stream stream) {
  if (!note_stream(pointer, stream)) stock_record_stream(self, pointer, stream);
}

// A tensor that was freed during its copy keeps its memory until the copy is known to have ended.
void empty_cache(c10::DeviceAllocator* self, c10::MempoolId_t pool) {
  release_finished_collectives(true);
  if (!DeviceLock::must_stand_aside()) {
    const DeviceLock lock;
    for_each_device([](DeviceMemory& device) { tierline_device_drain(device.runtime()); });
  }
  stock_empty_cache(self, pool);
}

const DeviceCalls* find_accelerator(bool requested) {
  using Offer = const DeviceCalls* (*)();
  if (const auto offer = reinterpret_cast<Offer>(dlsym(RTLD_DEFAULT, "tierline_device_calls"))) {
    return offer();
  }
  try {
    return attach_cuda != nullptr ? attach_cuda() : nullptr;
  } catch (const Error&) {
    if (requested) throw;
    return nullptr;
  }
}

void take_on(const DeviceCalls& calls) {
  c10::DeviceAllocator& allocator = *c10::getDeviceAllocator(calls.type);
  set_backend({.calls = &calls, .allocator = &allocator, .allocate = &stock_allocate});
  listen_for_access(on_access);
  replace_virtual(allocator, &c10::DeviceAllocator::recordStream, record_stream,
                  stock_record_stream);
  replace_virtual(allocator, &c10::DeviceAllocator::emptyCache, empty_cache, stock_empty_cache);
  replace_virtual<c10::Allocator>(allocator, &c10::Allocator::allocate, allocate, stock_allocate);
  watch_empty_tensors();
  watch_collectives();
}

}  // namespace

void start_managing() {
  static std::once_flag once;
  std::call_once(once, [] {
    watch_scopes();
    watch_operators();
    start_managing_devices();
  });
}

void attach_devices() {
  static std::mutex attaching;
  const std::scoped_lock one_at_a_time(attaching);
  const bool requested = tierline_vram_requested();
  if (backend().calls == nullptr) {
    if (const DeviceCalls* calls = find_accelerator(requested)) take_on(*calls);
  }
  if (backend().calls == nullptr && requested) {
    throw Error(attach_cuda != nullptr
                    ? "--vram was given, but this machine has no GPU; leave it out, or check that "
                      "nvidia-smi shows one"
                    : "--vram was given, but this torch has no GPU that Tierline can use; leave it "
                      "out, or install a CUDA build of torch and set CUDA_HOME to CUDA's headers");
  }
  if (backend().calls == nullptr || DeviceLock::must_stand_aside()) return;
  if (requested) start_managing();
  const DeviceLock lock;
  for_each_device([](DeviceMemory& device) { device.configure(); });
}

void* allocate_raw(std::size_t size, const std::function<void*()>& allocate) {
  if (!is_managed(size)) return allocate();
  void* address = nullptr;
  allocate_in_scope(size, [&] {
    address = allocate();
    return c10::DataPtr();
  });
  return address;
}

bool note_stream(const c10::DataPtr& pointer, c10::Stream stream) {
  if (backend().allocator == nullptr ||
      pointer.get_deleter() == backend().allocator->raw_deleter() || DeviceLock::is_unusable()) {
    return false;
  }
  const DeviceLock lock;
  const std::shared_ptr<Allocation> allocation = find_allocation(pointer);
  if (allocation) allocation->ordering.note(stream);
  return allocation != nullptr;
}

}  // namespace tierline::plugin
