// What tierline/_devices.py calls, with tensors and storages by their `_cdata`. A result that is a
// message is null on success, and otherwise valid until this thread's next call.
#include <cstddef>
#include <span>
#include <string>

#include "device_scopes.h"

namespace tierline::plugin {
namespace {

struct Reference {
  void* data;
  bool is_storage;
};

using Action = void (*)(const DeviceOperands&, const std::string&);

const char* act(Action action, std::span<const Reference> references, const char* who) noexcept {
  thread_local std::string message;
  try {
    DeviceOperands operands;
    for (const Reference& each : references) {
      if (!each.is_storage) {
        collect_storages(*static_cast<c10::TensorImpl*>(each.data), {}, operands);
      } else if (auto* storage = static_cast<c10::StorageImpl*>(each.data);
                 storage->device_type() == backend().calls->type) {
        operands.push_back({storage});
      }
    }
    action(operands, who);
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.msg();
    return message.c_str();
  }
}

}  // namespace
}  // namespace tierline::plugin

namespace plugin = tierline::plugin;

#pragma GCC visibility push(default)
extern "C" {

bool tierline_torch_has_device() noexcept { return plugin::backend().calls != nullptr; }

int tierline_torch_depth() noexcept { return static_cast<int>(plugin::scope_depth()); }
void tierline_torch_enter() noexcept { plugin::enter_scope(); }
void tierline_torch_leave(int depth) noexcept { plugin::leave_scopes(depth); }
void tierline_torch_listen() noexcept { plugin::listen_again(); }

const char* tierline_torch_hold(const plugin::Reference* references, std::size_t count,
                                const char* who) noexcept {
  return plugin::act(plugin::hold_in_scope, {references, count}, who);
}

const char* tierline_torch_pin(const plugin::Reference* references, std::size_t count,
                               const char* who) noexcept {
  return plugin::act(plugin::pin_storages, {references, count}, who);
}

// An address that this storage alone has, wherever it is. Null if its own address will do.
void* tierline_torch_identity(c10::StorageImpl* storage) noexcept {
  if (storage->device_type() != plugin::backend().calls->type) return nullptr;
  if (plugin::DeviceLock::is_unusable()) return nullptr;
  const plugin::DeviceLock lock;
  const std::shared_ptr<plugin::Allocation> allocation = plugin::find_allocation(*storage);
  if (!allocation || allocation->pinned || !allocation->device->may_move()) return nullptr;
  return allocation->device->stand_in(*allocation);
}

// Where it is now.
void* tierline_torch_address(c10::StorageImpl* storage) noexcept {
  return storage->_mutable_data_ptr_no_checks().get();
}

}  // extern "C"
#pragma GCC visibility pop
