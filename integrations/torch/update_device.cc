#include "update_device.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <mutex>
#include <utility>

#include "device_attach.h"
#include "device_scopes.h"

namespace tierline::plugin::optim {
namespace {

using Run = c10::function_ref<void(std::size_t offset, void* bytes, std::size_t size)>;

void call_run(void* run, std::size_t offset, void* bytes, std::size_t size) {
  (*static_cast<Run*>(run))(offset, bytes, size);
}

c10::StorageImpl& storage_under(const at::Tensor& tensor) {
  return *tensor.storage().unsafeGetStorageImpl();
}

TierlineSpan span_of(const at::Tensor& dense) {
  return {.offset = dense.storage_offset() * dense.itemsize(), .size = dense.nbytes()};
}

// Null if someone may write to it unseen.
std::shared_ptr<Allocation> movable_allocation(const at::Tensor& tensor) {
  if (!tensor.is_non_overlapping_and_dense()) return nullptr;
  const std::shared_ptr<Allocation> allocation = manage_storage(storage_under(tensor));
  const DeviceLock lock;
  return allocation && allocation->part && !allocation->pinned ? allocation : nullptr;
}

// Gradients that are accumulated go only after as many passes as the last step had.
void on_accumulated(const at::Tensor& weight) {
  const at::Tensor& gradient = weight.grad();
  if (!gradient.defined() || !weight.has_storage() || !gradient.has_storage() ||
      DeviceLock::must_stand_aside()) {
    return;
  }
  const DeviceLock lock;
  const std::shared_ptr<Allocation> trained = find_allocation(storage_under(weight));
  if (!trained || ++trained->gradients != trained->gradients_per_update) return;
  if (const auto finished = find_allocation(storage_under(gradient))) {
    finished->device->write_ahead(*finished, false);
  }
}

void watch_gradients() {
  static std::once_flag once;
  std::call_once(once, [] {
    const auto end = [](const at::RecordFunction& /*call*/, at::ObserverContext* /*context*/) {
      const auto node = torch::autograd::get_current_node();
      const auto* accumulating = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
      if (accumulating != nullptr && accumulating->variable.defined()) {
        on_accumulated(accumulating->variable);
      }
    };
    at::addGlobalCallback(
        at::RecordFunctionCallback(nullptr, end).scopes({at::RecordScope::BACKWARD_FUNCTION}));
  });
}

}  // namespace

bool is_on_managed_device(const at::Tensor& tensor) {
  const DeviceCalls* calls = backend().calls;
  if (calls == nullptr || tensor.device().type() != calls->type || DeviceLock::must_stand_aside()) {
    return false;
  }
  start_managing();
  return true;
}

void send_to_host(const at::Tensor& tensor) {
  const std::shared_ptr<Allocation> allocation = movable_allocation(tensor);
  const DeviceLock lock;
  if (allocation) allocation->device->write_ahead(*allocation, true);
}

DeviceValues::DeviceValues(TierlineFrozen* frozen, std::size_t item_size)
    : frozen_(frozen, tierline_frozen_free), item_size_(item_size) {}

std::optional<DeviceValues> DeviceValues::freeze(const at::Tensor& tensor, bool aligned) {
  const bool in_place = (!aligned || tensor.storage_offset() == 0) && movable_allocation(tensor);
  const at::Tensor source = in_place ? tensor : tensor.clone();
  const std::shared_ptr<Allocation> allocation = movable_allocation(source);
  if (!allocation) return std::nullopt;
  const DeviceLock lock;
  allocation->device->write_ahead(*allocation, true);
  return DeviceValues(allocation->device->freeze(*allocation, span_of(source), true),
                      source.itemsize());
}

void DeviceValues::read(std::int64_t first, std::int64_t count, Use use) const {
  const auto in_elements = [&](std::size_t offset, void* bytes, std::size_t size) {
    use(bytes, static_cast<std::int64_t>(offset / item_size_),
        static_cast<std::int64_t>(size / item_size_));
  };
  Run run = in_elements;
  tierline_frozen_read(frozen_.get(), first * item_size_, count * item_size_, call_run, &run);
}

void finish_on_device(const at::Tensor& weight) {
  if (!is_on_managed_device(weight)) return;
  const DeviceLock lock;
  if (const auto allocation = find_allocation(storage_under(weight))) {
    allocation->device->catch_up(*allocation);
  }
}

bool can_update_on_device(const at::Tensor& weight) {
  return is_on_managed_device(weight) && movable_allocation(weight);
}

void update_on_device(const std::shared_ptr<Job>& job, const at::Tensor& weight,
                      const DeviceValues& gradient) {
  watch_gradients();
  const TierlineSpan span = span_of(weight);
  const std::size_t item_size = weight.itemsize();
  const std::shared_ptr<Allocation> allocation = movable_allocation(weight);
  const auto update = [=](Allocation& held) {
    const auto change = [&](std::size_t offset, void* weights, std::size_t size) {
      const auto start = static_cast<std::int64_t>((offset - span.offset) / item_size);
      gradient.read(start, static_cast<std::int64_t>(size / item_size),
                    [&](const void* run, std::int64_t first, std::int64_t count) {
                      job->run(first, count,
                               static_cast<std::byte*>(weights) + ((first - start) * item_size),
                               run);
                    });
    };
    Run run = change;
    held.device->rewrite(held, span, call_run, &run);
  };
  const auto hurry = [job, allocation] {
    if (device_is_lost()) return job->end();
    std::optional<DeviceLock> lock;
    if (!DeviceLock::is_unusable()) lock.emplace();
    allocation->device->catch_up(*allocation);
  };

  const DeviceLock lock;
  DeviceMemory& device = *allocation->device;
  if (allocation->gradients > 0) {
    allocation->gradients_per_update = std::exchange(allocation->gradients, 0);
  }
  device.write_ahead(*allocation, true);
  // Whoever holds it may have its address, and would not ask again.
  if (allocation->holds == 0 && put_off(job, hurry)) return device.put_off(*allocation, update);
  // Its state may share a part with that of an update that waits, and rewrites do not nest.
  job->reach();
  device.apply(*allocation, update);
}

}  // namespace tierline::plugin::optim
