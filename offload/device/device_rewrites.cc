// For work that the host does on a device's parts. It is done in their copies, which stay clean, so
// in a steady job a parameter crosses the link once a step, and only towards the device.
#include "tierline/offload/device/device_tier.h"

namespace tierline {

void DeviceTier::write_ahead(PartId part, bool now) {
  const auto is_dirty = [&] { return is_writable(scheduler_.state(part)); };
  if (!is_dirty() || scheduler_.is_locked(part) || !staging_.can_claim(part, size_of(part))) return;
  scheduler_.flush(part, false);
  settle();
  // Until memory runs short, operators are not timed, and nothing else would advance the clock.
  if (now || !scheduler_.pressed()) wait([&] { return !is_dirty(); });
}

void DeviceTier::rewrite(PartId part, Bytes offset, Bytes size, const Staging::Change& change) {
  secure_snapshots(part);
  if (staging_.is_claimed(part)) scheduler_.modify(part);
  const bool borrowed = !staging_.has_copy(part);
  start_watching_host();
  if (borrowed) staging_.save(part, size_of(part));
  staging_.rewrite(part, offset, size, change);
  if (borrowed) staging_.drop(part);
}

}  // namespace tierline
