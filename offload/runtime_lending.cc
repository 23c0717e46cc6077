// What the runtime lends to devices.
#include <algorithm>

#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

// The host's own tensors keep what they need, up to half of what the two could have together.
Bytes kept_by_host(Bytes live, Bytes both) {
  both = std::max(both, Bytes());
  return std::clamp(live, both / 8, both / 2);
}

}  // namespace

Bytes Runtime::budget() {
  const Lock lock = enter();
  return allowance_.budget();
}

bool Runtime::lend(Bytes held, Bytes more, const std::function<void()>& take) {
  Lock lock = enter();
  allowance_.renew();
  const Bytes room = allowance_.balance().room;
  const Bytes kept = kept_by_host(scheduler_.parts().live(), room + held);
  if (held > Bytes() && (room - more < kept || allowance_.missing() + (more * 2) > Bytes() ||
                         allowance_.lends_unfairly(more))) {
    allowance_.note_refused_loan(more);
    return false;
  }
  allowance_.set_aside(more, std::chrono::seconds(1));
  settle();
  wait(lock,
       [this] { return scheduler_.parts().used() <= allowance_.capacity() || scheduler_.idle(); });
  lock.unlock();
  take();
  lock.lock();
  allowance_.end_aside();
  return true;
}

bool Runtime::recalls(Bytes held, bool spare) {
  const Lock lock = enter();
  const Bytes room = allowance_.balance().room;
  const Bytes live = scheduler_.parts().live();
  // Less than `lend` leaves, so that the two do not take turns.
  const Bytes least = kept_by_host(live, room + held) * 4 / 5;
  return room < least || (spare && room < live + least) || allowance_.missing() > Bytes() ||
         allowance_.lends_unfairly({});
}

void Runtime::count_recallable(Bytes change) {
  const Lock lock = enter();
  allowance_.count_loan(change);
}

Duration Runtime::pause() {
  const Lock lock = enter();
  return allowance_.pause();
}

std::shared_ptr<Extent> Runtime::reserve_copy(Bytes size, bool after_refusal) {
  const Lock lock = enter();
  if (after_refusal) memory_.stop_growing();
  memory_.count_lent(size);
  std::shared_ptr<Extent> extent = memory_.reserve(size).extent;
  Extent* borrowed = extent.get();
  return {borrowed, [this, size, owned = std::move(extent)](Extent*) mutable {
            const Lock releasing(mutex_);
            memory_.count_lent(Bytes() - size);
            owned.reset();
          }};
}

Options Runtime::options() {
  const Lock lock = enter();
  return options_;
}

void Runtime::add_device(std::function<DeviceFigures()> figures) {
  const Lock lock = enter();
  reporter_.claim(allowance_.ledger(), true, memory_.blocks());
  devices_.push_back(std::move(figures));
}

}  // namespace tierline
