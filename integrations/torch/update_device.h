// Updates a managed device's parameters from the host. Gradients are read, and weights rewritten,
// in the copies that the device's tier keeps, so neither has a buffer of its own.
#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>
#include <optional>

#include "tierline/offload/device_api.h"
#include "update_host.h"

namespace tierline::plugin::optim {

// If it is on the accelerator that Tierline has taken on, that is managed from now on.
bool is_on_managed_device(const at::Tensor& tensor);

// Queues the copy of a tensor on such a device, for DeviceValues to find.
void send_to_host(const at::Tensor& tensor);

// The values that a tensor on such a device had at some moment.
class DeviceValues {
 public:
  // `aligned` has runs end only at multiples of 512 KiB. Nothing if no storage can be managed.
  static std::optional<DeviceValues> freeze(const at::Tensor& tensor, bool aligned);

  using Use = c10::function_ref<void(const void* run, std::int64_t first, std::int64_t count)>;
  // In elements, in the order that they have in memory.
  void read(std::int64_t first, std::int64_t count, Use use) const;

 private:
  DeviceValues(TierlineFrozen* frozen, std::size_t item_size);

  std::shared_ptr<TierlineFrozen> frozen_;
  std::size_t item_size_;
};

// Runs what has been put off for the tensor's storage, if anything.
void finish_on_device(const at::Tensor& weight);

bool can_update_on_device(const at::Tensor& weight);
// From now on, the weight's gradients leave the device as the backward pass finishes them.
void update_on_device(const std::shared_ptr<Job>& job, const at::Tensor& weight,
                      const DeviceValues& gradient);

}  // namespace tierline::plugin::optim
