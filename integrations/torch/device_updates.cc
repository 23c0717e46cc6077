// What a device's memory does for updates that are made on the host.
#include <c10/core/DeviceGuard.h>

#include <utility>

#include "device_memory.h"

namespace tierline::plugin {

void DeviceMemory::put_off(Allocation& allocation, std::function<void(Allocation&)> update) {
  keep_bytes(allocation);
  before_change(allocation);
  allocation.awaited.push_back(std::move(update));
  point(allocation, false);
}

void DeviceMemory::catch_up(Allocation& allocation) {
  if (!allocation.awaited.empty()) apply(allocation, [](Allocation&) {});
}

void DeviceMemory::apply(Allocation& allocation, const std::function<void(Allocation&)>& update) {
  static const auto* const who = new std::string("the optimizer's update of a parameter");
  const c10::DeviceGuard guard(device_);
  const std::shared_ptr<Allocation> shared = parts_[*allocation.part];
  hold({&shared, 1}, *who);
  prepare_change(allocation);
  update(allocation);
  // Its holder may go on to use it without a word.
  if (allocation.holds > 1) use(allocation, false);
  release(allocation);
}

void DeviceMemory::run_awaited(Allocation& allocation) {
  if (allocation.awaited.empty()) return;
  for (const auto& update : std::exchange(allocation.awaited, {})) update(allocation);
  point(allocation, true);
}

void DeviceMemory::write_ahead(Allocation& allocation, bool now) {
  if (!allocation.part) return;
  // The job has put the current stream after whatever wrote to it.
  if (now) allocation.ordering.note(current_stream());
  tierline_device_write_ahead(runtime_, *allocation.part, now);
}

void DeviceMemory::rewrite(Allocation& allocation, const TierlineSpan& span, TierlineRun change,
                           void* context) {
  link().precede_rewrite(allocation.ordering);
  tierline_device_rewrite(runtime_, *allocation.part, span.offset, span.size, change, context);
}

}  // namespace tierline::plugin
