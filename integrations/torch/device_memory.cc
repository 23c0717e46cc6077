#include "device_memory.h"

#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <utility>

#include "arming.h"
#include "devices.h"
#include "phase.h"
#include "tierline/allocator/units.h"

namespace tierline::plugin {
namespace {

constexpr auto kAllPools = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);

}  // namespace

DeviceMemory::DeviceMemory(const Backend& backend, c10::Device device)
    : backend_(backend),
      device_(device),
      total_(backend.allocator->getMemoryInfo(device.index()).second) {
  const std::string name = device.str();
  const TierlineDeviceFacts facts{.name = name.c_str(),
                                  .total = total_,
                                  .available = available(),
                                  .page = backend.calls->page_size(),
                                  .nearest_node = backend.calls->nearest_node(device.index())};
  const TierlineLink link = callbacks();
  runtime_ = tierline_device_open(&facts, &link);
  configure();
}

void DeviceMemory::configure() {
  // What a recipe reads might not fit the new budget.
  try {
    for (const std::shared_ptr<Allocation>& each : Held(parts_)) {
      if (each) keep_bytes(*each);
    }
  } catch (const Shortage&) {  // NOLINT(bugprone-empty-catch): the new budget may be the cure.
  }
  latest_budget_ = budget_ = tierline_device_configure(runtime_);
  smallest_ = tierline_churning() ? 1 : std::clamp(budget_ / 16384, kPage.size(), KiB(256).size());
  limited_ = tierline_vram_requested();
  if (limited_ || allocator_told_) tell_allocator();
  if (reserved() <= budget_) return;
  tierline_device_make_room(runtime_, 0, false);
  // The tensors that stay may lie scattered over more pages than the budget has.
  do {
    tierline_device_drain(runtime_);
    backend_.allocator->emptyCache();
  } while (reserved() > budget_ && tierline_device_make_room(runtime_, 0, true));
}

void DeviceMemory::tell_allocator() {
  allocator_told_ = true;
  backend_.calls->limit_reserved(device_.index(), limited_ ? budget_ : total_);
}

std::size_t DeviceMemory::reserved() const {
  const auto stats = backend_.allocator->getDeviceStats(device_.index());
  return static_cast<std::size_t>(stats.reserved_bytes[kAllPools].current);
}

std::size_t DeviceMemory::available() const {
  return std::min(backend_.allocator->getMemoryInfo(device_.index()).first + reserved(), total_);
}

std::size_t DeviceMemory::allocated() const {
  const auto stats = backend_.allocator->getDeviceStats(device_.index());
  return static_cast<std::size_t>(stats.allocated_bytes[kAllPools].current);
}

bool DeviceMemory::succeeds(const std::function<void()>& allocate) {
  try {
    allocate();
    return true;
  } catch (const c10::OutOfMemoryError&) {
    return false;
  } catch (const c10::Error& error) {
    // On a MIG slice, torch 2.11 fails while it words that error.
    if (error.msg().find("NVML_SUCCESS") == std::string::npos) throw;
    return false;
  }
}

DeviceLink& DeviceMemory::link() {
  return link_ ? *link_ : link_.emplace(*backend_.calls, device_);
}

c10::Stream DeviceMemory::current_stream() const {
  return c10::impl::getDeviceGuardImpl(device_.type())->getStream(device_);
}

void DeviceMemory::provide(std::size_t size, const std::string& who,
                           const std::function<void()>& allocate) {
  // With no limit set, only the allocator can tell that the device is full.
  if (!tierline_device_make_room(runtime_, size, false) && limited_) fail(who, size);
  while (!succeeds(allocate)) {
    if (!allocator_told_) tell_allocator();
    if (!tierline_device_make_room(runtime_, size, true)) fail(who, size);
  }
}

void DeviceMemory::fail(const std::string& who, std::size_t more) const {
  throw Shortage(tierline_device_shortfall(runtime_, who.c_str(), more), this, more);
}

std::shared_ptr<Allocation> DeviceMemory::add(std::size_t size, void* address,
                                              TierlineScope* scope) {
  auto allocation = std::make_shared<Allocation>();
  allocation->device = this;
  allocation->size = size;
  allocation->address = address;
  allocation->ordering.note(current_stream());
  if (address != nullptr) enter(allocation, scope);
  return allocation;
}

std::shared_ptr<Allocation> DeviceMemory::promise(std::size_t size) {
  std::shared_ptr<Allocation> allocation = add(size, nullptr, nullptr);
  allocation->address = stand_in(*allocation);
  return allocation;
}

void DeviceMemory::enter(const std::shared_ptr<Allocation>& allocation, TierlineScope* scope) {
  const std::uint32_t part =
      tierline_device_add(runtime_, allocation->size, scope, current_phase());
  if (part >= parts_.size()) parts_.resize(part + 1);
  parts_[part] = allocation;
  allocation->part = part;
  allocation->holds = 1;
}

void DeviceMemory::remove(Allocation& allocation) {
  if (std::exchange(allocation.gone, true)) return;
  allocation.storage.reset();
  // Its optimizer's state may live on.
  catch_up_or_stop(allocation);
  if (allocation.stand_in != nullptr) {
    tierline_device_give_addresses(runtime_, allocation.stand_in, allocation.size);
  }
  if (!allocation.part) return;
  if (stays_behind(allocation)) {
    for (; allocation.holds > 0; --allocation.holds) {
      tierline_device_release(runtime_, *allocation.part);
    }
    return left_behind_.push_back(&allocation);
  }
  const std::uint32_t part = *std::exchange(allocation.part, std::nullopt);
  const bool had_needs = !left_behind_.empty() && tierline_device_is_dropped(runtime_, part);
  tierline_device_remove(runtime_, part);
  if (had_needs) remove_unneeded();
}

void DeviceMemory::dispose(std::uint32_t part) { give_back(*std::exchange(parts_[part], nullptr)); }

void DeviceMemory::hold(std::span<const std::shared_ptr<Allocation>> allocations,
                        const std::string& who) {
  Acquired computed;
  recompute_dropped(allocations, who, computed);
  c10::SmallVector<std::uint32_t, 8> parts;
  for (const std::shared_ptr<Allocation>& each : allocations) {
    if (each->part) parts.push_back(*each->part);
  }
  const auto fail_for_all = [&] {
    std::vector<const Allocation*> counted;
    std::size_t more = 0;
    for (const std::shared_ptr<Allocation>& each : allocations) {
      if (each->holds > 0 || std::ranges::count(counted, each.get()) > 0) continue;
      counted.push_back(each.get());
      more += each->size;
    }
    fail(who, more);
  };
  if (!tierline_device_acquire(runtime_, parts.data(), parts.size())) fail_for_all();

  c10::SmallVector<Allocation*, 8> held;
  c10::SmallVector<const std::shared_ptr<Allocation>*, 1> promised;
  for (const std::shared_ptr<Allocation>& each : allocations) {
    if (!each->part) {
      promised.push_back(&each);
      continue;
    }
    ++each->holds;
    held.push_back(each.get());
  }
  try {
    for (const std::shared_ptr<Allocation>* each : promised) {
      Allocation& allocation = **each;
      if (allocation.part) {
        hold({each, 1}, who);
      } else {
        provide(allocation.size, who, [&] { allocation.memory = allocate_for(allocation); });
        point(allocation, true);
        enter(*each, nullptr);
      }
      held.push_back(&allocation);
    }
  } catch (const c10::OutOfMemoryError&) {
    for (Allocation* each : held) release(*each);
    throw;
  }
  for (Allocation* each : held) run_awaited(*each);
}

bool DeviceMemory::arm(Allocation& allocation) {
  if (allocation.gone) return false;
  c10::StorageImpl& storage = *allocation.storage._unsafe_get_target();
  if (storage._mutable_data_ptr_no_checks().get_context() != allocation.context) return false;
  plugin::arm(storage);
  return true;
}

void DeviceMemory::release(Allocation& allocation) {
  if (!allocation.part || allocation.gone) return;
  // Its pointer has gone to another owner, such as IPC, who would not hear of a move.
  if (!arm(allocation)) {
    allocation.pinned = true;
    return;
  }
  --allocation.holds;
  tierline_device_release(runtime_, *allocation.part);
}

void DeviceMemory::use(Allocation& allocation, bool writes) {
  if (!allocation.part) return;
  if (writes) {
    before_change(allocation);
    tierline_device_modify(runtime_, *allocation.part);
  }
  allocation.ordering.use(current_stream(), writes);
}

TierlineFrozen* DeviceMemory::freeze(Allocation& allocation, const TierlineSpan& span,
                                     bool at_once) {
  // Whoever has a pinned one's address may write to it at any time, on any stream.
  if (!allocation.part || allocation.pinned) return nullptr;
  catch_up(allocation);
  keep_bytes(allocation);
  // Whoever holds it may have taken its address, and would write without a word.
  const bool held = allocation.holds > 0;
  if (!held && allocation.memory) link().follow(allocation.ordering);
  TierlineFrozen* frozen =
      tierline_device_freeze(runtime_, *allocation.part, span.offset, span.size, held || at_once);
  if (!held) return frozen;
  allocation.ordering.note(current_stream());
  for (const c10::Stream stream : allocation.ordering.streams) {
    allocation.ordering.departure.precede(stream);
  }
  return frozen;
}

void DeviceMemory::precede_other_streams() const {
  const c10::Stream current = current_stream();
  Ordering::Copy queued{std::make_shared<c10::Event>(device_.type()), {current}};
  queued.end->record(current);
  for (const std::shared_ptr<Allocation>& each : parts_) {
    if (!each) continue;
    for (const c10::Stream stream : each->ordering.streams) queued.precede(stream);
  }
}

void DeviceMemory::pin(const std::shared_ptr<Allocation>& allocation, const std::string& who) {
  if (allocation->pinned) return;
  hold({&allocation, 1}, who);
  prepare_change(*allocation);
  allocation->pinned = true;
  use(*allocation, true);
  allocation->ordering.settle();
}

void DeviceMemory::pin_all() {
  Held all;
  std::ranges::copy_if(parts_, std::back_inserter(all), [](const auto& allocation) {
    return allocation && allocation->context != nullptr && !allocation->gone;
  });
  const std::string who = "a CUDA graph or memory pool, whose tensors cannot move,";
  hold(all, who);
  for (const std::shared_ptr<Allocation>& each : all) {
    pin(each, who);
    release(*each);
  }
  tierline_device_drain(runtime_);
  link().await_all();
}

void* DeviceMemory::stand_in(Allocation& allocation) {
  if (allocation.stand_in == nullptr) {
    allocation.stand_in = tierline_device_take_addresses(runtime_, allocation.size);
  }
  return allocation.stand_in;
}

c10::DataPtr DeviceMemory::allocate_for(const Allocation& allocation) {
  const c10::StreamGuard guard(allocation.ordering.streams.front());
  return (*backend_.allocate)(backend_.allocator, allocation.size);
}

void DeviceMemory::point(Allocation& allocation, bool resident) {
  if (allocation.gone) return;
  void* address =
      resident && allocation.awaited.empty() ? allocation.memory.get() : stand_in(allocation);
  void* before = std::exchange(allocation.address, address);
  rebind(*allocation.storage._unsafe_get_target(), before, address);
}

void DeviceMemory::protect_other_streams(Allocation& allocation) const {
  const auto& streams = allocation.ordering.streams;
  const bool guessed = std::exchange(allocation.first_stream_is_guessed, false);
  for (std::size_t at = guessed ? 0 : 1; at < streams.size(); ++at) {
    backend_.allocator->recordStream(allocation.memory, streams[at]);
  }
}

void DeviceMemory::give_back(Allocation& allocation) const {
  if (!allocation.memory) return;
  allocation.ordering.join();
  protect_other_streams(allocation);
  allocation.memory.clear();
}

}  // namespace tierline::plugin
