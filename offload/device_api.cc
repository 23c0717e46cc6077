#include "tierline/offload/device_api.h"

#include <memory>
#include <mutex>

#include "tierline/allocator/os/seam.h"
#include "tierline/offload/checkpoint/capture.h"
#include "tierline/offload/churn.h"
#include "tierline/offload/device/device_tier.h"
#include "tierline/offload/instance.h"

struct TierlineDevice {
  TierlineDevice(tierline::Runtime& runtime, const TierlineDeviceFacts& facts,
                 const TierlineLink& link)
      : tier(runtime, facts, link) {
    free_addresses.give({}, tierline::Bytes::of(addresses.size()));
  }

  tierline::DeviceTier tier;
  tierline::Range addresses = tierline::os::reserve(tierline::GiB(4096));
  tierline::FreeRanges free_addresses;
};

namespace tierline {
namespace {

template <typename Call>
auto on(TierlineDevice* device, Call call) noexcept {
  return or_stop([&](Runtime&) {
    const auto locked = device->tier.lock();
    return call(device->tier);
  });
}

constexpr Bytes kMostReadFromDisk = MiB(4);

PartId part_id(std::uint32_t part) { return static_cast<PartId>(part); }

// A page more, so that a pointer to the end of one storage is not the start of another.
Bytes span_of(std::size_t size) { return Bytes::of(size).round_up(kPage) + kPage; }

}  // namespace
}  // namespace tierline

using tierline::Bytes;
using tierline::DeviceTier;
using tierline::on;
using tierline::or_stop;
using tierline::part_id;
using tierline::Phase;
using tierline::Runtime;
using tierline::ScopeId;

bool tierline_vram_requested() noexcept {
  return or_stop([](Runtime& runtime) { return !runtime.options().vram.empty(); });
}

bool tierline_churning() noexcept { return tierline::churning(); }

TierlineDevice* tierline_device_open(const TierlineDeviceFacts* facts,
                                     const TierlineLink* link) noexcept {
  return or_stop([&](Runtime& runtime) {
    TierlineDevice* device = std::make_unique<TierlineDevice>(runtime, *facts, *link).release();
    runtime.add_device(
        [device] { return on(device, [](DeviceTier& tier) { return tier.figures(); }); });
    return device;
  });
}

std::size_t tierline_device_configure(TierlineDevice* device) noexcept {
  const tierline::Options options = or_stop([](Runtime& runtime) { return runtime.options(); });
  return on(device, [&](DeviceTier& tier) { return tier.configure(options).size(); });
}

bool tierline_device_make_room(TierlineDevice* device, std::size_t size, bool refused) noexcept {
  return on(device, [&](DeviceTier& tier) { return tier.make_room(Bytes::of(size), refused); });
}

std::uint32_t tierline_device_add(TierlineDevice* device, std::size_t size, TierlineScope* scope,
                                  TierlinePhase phase) noexcept {
  return on(device, [&](DeviceTier& tier) {
    auto id = static_cast<ScopeId>(scope != nullptr ? scope->id : 0);
    const tierline::PartId part =
        tier.add(Bytes::of(size), scope != nullptr ? &id : nullptr, static_cast<Phase>(phase));
    if (scope != nullptr) scope->id = tierline::index(id);
    return static_cast<std::uint32_t>(part);
  });
}

void tierline_device_remove(TierlineDevice* device, std::uint32_t part) noexcept {
  on(device, [&](DeviceTier& tier) { tier.remove(part_id(part)); });
}

bool tierline_device_acquire(TierlineDevice* device, const std::uint32_t* parts,
                             std::size_t count) noexcept {
  return on(device, [&](DeviceTier& tier) { return tier.acquire({parts, count}); });
}

void tierline_device_release(TierlineDevice* device, std::uint32_t part) noexcept {
  on(device, [&](DeviceTier& tier) { tier.release(part_id(part)); });
}

void tierline_device_modify(TierlineDevice* device, std::uint32_t part) noexcept {
  on(device, [&](DeviceTier& tier) { tier.modify(part_id(part)); });
}

void tierline_device_set_computable(TierlineDevice* device, std::uint32_t part,
                                    bool computable) noexcept {
  on(device, [&](DeviceTier& tier) { tier.set_computable(part_id(part), computable); });
}

bool tierline_device_is_dropped(TierlineDevice* device, std::uint32_t part) noexcept {
  return on(device, [&](DeviceTier& tier) {
    return tier.scheduler().state(part_id(part)) == tierline::PartState::kDropped;
  });
}

void tierline_device_recomputed(TierlineDevice* device, std::uint32_t part) noexcept {
  on(device, [&](DeviceTier& tier) { tier.recomputed(part_id(part)); });
}

TierlineFrozen* tierline_device_freeze(TierlineDevice* device, std::uint32_t part,
                                       std::size_t offset, std::size_t size,
                                       bool at_once) noexcept {
  return on(device, [&](DeviceTier& tier) {
    auto snapshot = tier.freeze(part_id(part), Bytes::of(offset), Bytes::of(size), at_once);
    return std::make_unique<TierlineFrozen>(std::move(snapshot)).release();
  });
}

void tierline_frozen_read(TierlineFrozen* frozen, std::size_t offset, std::size_t size,
                          TierlineRun use, void* context) noexcept {
  or_stop([&](Runtime&) {
    // For what has gone to disk. Its pages count only once they are used.
    static std::mutex turn;
    static const tierline::Range kScratch =
        tierline::os::map_table(tierline::kMostReadFromDisk + (tierline::kPage * 2));
    const std::scoped_lock lock(turn);
    for (const std::size_t end = offset + size; offset < end;) {
      frozen->snapshot->visit(Bytes::of(offset), Bytes::of(end - offset), kScratch,
                              [&](const auto& run) {
                                use(context, offset, run.bytes.data(), run.bytes.size());
                                offset += run.bytes.size();
                              });
    }
  });
}

void tierline_frozen_free(TierlineFrozen* frozen) noexcept {
  or_stop([&](Runtime&) { delete frozen; });
}

void tierline_device_write_ahead(TierlineDevice* device, std::uint32_t part, bool now) noexcept {
  on(device, [&](DeviceTier& tier) { tier.write_ahead(part_id(part), now); });
}

void tierline_device_rewrite(TierlineDevice* device, std::uint32_t part, std::size_t offset,
                             std::size_t size, TierlineRun change, void* context) noexcept {
  on(device, [&](DeviceTier& tier) {
    tier.rewrite(part_id(part), Bytes::of(offset), Bytes::of(size),
                 [&](Bytes at, tierline::Range bytes) {
                   change(context, at.size(), bytes.data(), bytes.size());
                 });
  });
}

void tierline_device_begin(TierlineDevice* device, TierlineScope* scope, std::uint32_t id,
                           TierlinePhase phase, const TierlineDeviceOperand* operands,
                           std::size_t count) noexcept {
  scope->id = on(device, [&](DeviceTier& tier) {
    return tierline::index(tier.begin(static_cast<tierline::OperatorId>(id),
                                      static_cast<Phase>(phase), {operands, count}));
  });
}

void tierline_device_end(TierlineDevice* device, TierlineScope* scope, double seconds) noexcept {
  const auto time =
      std::chrono::duration_cast<tierline::Duration>(std::chrono::duration<double>(seconds));
  on(device, [&](DeviceTier& tier) { tier.end(static_cast<ScopeId>(scope->id), time); });
}

void tierline_device_drain(TierlineDevice* device) noexcept {
  on(device, [](DeviceTier& tier) { tier.drain(); });
}

bool tierline_device_pressed(TierlineDevice* device) noexcept {
  return device->tier.scheduler().pressed();
}

const char* tierline_device_shortfall(TierlineDevice* device, const char* who,
                                      std::size_t more) noexcept {
  return on(device, [&](DeviceTier& tier) {
    return tierline::keep_text(tier.shortfall(who, Bytes::of(more)));
  });
}

void* tierline_device_take_addresses(TierlineDevice* device, std::size_t size) noexcept {
  const std::optional<Bytes> offset = device->free_addresses.take(tierline::span_of(size));
  if (offset) return &device->addresses[offset->size()];
  tierline_stop("the job has run out of address space. Raise the limit of `ulimit -v`.");
}

void tierline_device_give_addresses(TierlineDevice* device, void* address,
                                    std::size_t size) noexcept {
  device->free_addresses.give(Bytes(static_cast<std::byte*>(address) - device->addresses.data()),
                              tierline::span_of(size));
}

void tierline_stop(const char* message) noexcept { tierline::os::stop(message); }
