// The part of libtierline.so's interface that serves an accelerator. The adapter owns the device's
// memory, streams and events. The runtime decides what moves, and keeps the copies.
//
// The rules of api.h hold, but the calls for one device must come one at a time. A part is one
// whole allocation here. The device runs behind the host, so "resident" and "evicted" describe the
// end of its queue.
#pragma once

#include "tierline/offload/checkpoint_api.h"

#pragma GCC visibility push(default)
extern "C" {

struct TierlineDevice;

struct TierlineDeviceUsage {
  std::size_t allocated;  // By everyone who uses the device's allocator.
  double link_speed;      // Bytes per second in one direction.
};

// What the runtime asks of the adapter, which gets `context` back. None of these may throw. All
// but `await`, `unregister_host` and `locked` are called within a call from the adapter, or
// `locked`.
struct TierlineLink {
  void* context;
  TierlineDeviceUsage (*usage)(void*);
  // Memory in use that the allocator has not reserved. It asks the driver.
  std::size_t (*outside)(void*);
  // Whether the allocator has this much in one range, or can get it by reserving up to `most`.
  bool (*fits)(void*, std::size_t size, std::size_t most);
  // Has the allocator return its free memory to the driver.
  void (*release_cache)(void*);
  // Gives an evicted part memory on the device. False if the allocator has none.
  bool (*attach)(void*, std::uint32_t part);
  void (*detach)(void*, std::uint32_t part);
  // A removed part's last transfer has ended, and its number may be given out again.
  void (*dispose)(void*, std::uint32_t part);
  // Queues the copy of some of a part, out to the host or back in. `first` is false if it follows
  // another piece of the same transfer. Returns a ticket above 0.
  std::uint64_t (*copy)(void*, std::uint32_t part, std::size_t offset, void* host, std::size_t size,
                        bool out, bool first);
  // Whether that copy has ended, after waiting for it if `block`. Any thread may call.
  bool (*await)(void*, std::uint64_t ticket, bool block);
  void (*register_host)(void*, void* address, std::size_t size);
  void (*unregister_host)(void*, void* address);
  // For a save's thread: makes the call while the adapter makes none of its own.
  void (*locked)(void*, void (*call)(void*), void* argument);
};

struct TierlineDeviceFacts {
  const char* name;
  std::size_t total;
  std::size_t available;  // Free, or reserved by this process already.
  std::size_t page;       // The allocator reserves in steps of up to this.
  int nearest_node;       // -1 if unknown.
};

struct TierlineDeviceOperand {
  std::uint32_t part;
  bool trainable;
  bool written;
};

// Whether the options name a budget for devices.
bool tierline_vram_requested() noexcept;

// Whether a test wants even the smallest tensors to move.
bool tierline_churning() noexcept;

// The device lives as long as the process.
TierlineDevice* tierline_device_open(const TierlineDeviceFacts* facts,
                                     const TierlineLink* link) noexcept;

// Takes up the present options, and returns the budget.
std::size_t tierline_device_configure(TierlineDevice* device) noexcept;

// Evicts so that `size` more can be allocated. `refused` says that the allocator has just failed
// in spite of that. False if nothing more can be done.
bool tierline_device_make_room(TierlineDevice* device, std::size_t size, bool refused) noexcept;

// An allocation becomes a part, which starts out acquired. `scope` is its operator, or null.
std::uint32_t tierline_device_add(TierlineDevice* device, std::size_t size, TierlineScope* scope,
                                  TierlinePhase phase) noexcept;
// Whether or not it is acquired.
void tierline_device_remove(TierlineDevice* device, std::uint32_t part) noexcept;

// Makes the parts resident until each is released. If they do not fit, returns false and acquires
// none. Nests.
bool tierline_device_acquire(TierlineDevice* device, const std::uint32_t* parts,
                             std::size_t count) noexcept;
void tierline_device_release(TierlineDevice* device, std::uint32_t part) noexcept;
// An acquired part is about to be written to. This may queue a copy that the write has to follow.
void tierline_device_modify(TierlineDevice* device, std::uint32_t part) noexcept;

// Says whether the adapter can compute a part again, for less than a transfer. If so, the part may
// be detached without a copy. It cannot be acquired or frozen then.
void tierline_device_set_computable(TierlineDevice* device, std::uint32_t part,
                                    bool computable) noexcept;
bool tierline_device_is_dropped(TierlineDevice* device, std::uint32_t part) noexcept;
// The adapter has made room for such a part, and given it memory. It starts out acquired.
void tierline_device_recomputed(TierlineDevice* device, std::uint32_t part) noexcept;

// Keeps the present values of some of a part for a save, which takes the result. They are copied
// out when the save gets to them or before the part changes, or else now, if `at_once`.
TierlineFrozen* tierline_device_freeze(TierlineDevice* device, std::uint32_t part,
                                       std::size_t offset, std::size_t size, bool at_once) noexcept;

// Calls `use` with runs of a frozen range, in order, with offsets in that range. It must have been
// frozen at once. If it starts its part, runs end only at multiples of 512 KiB, and at the end.
using TierlineRun = void (*)(void* context, std::size_t offset, void* bytes, std::size_t size);
void tierline_frozen_read(TierlineFrozen* frozen, std::size_t offset, std::size_t size,
                          TierlineRun use, void* context) noexcept;
// For one that no save takes.
void tierline_frozen_free(TierlineFrozen* frozen) noexcept;

// The host is going to need a part's present values, so its copy out is queued: `now`, or else
// when the link has time. Does nothing to an acquired part, or if a disk would have to take it.
void tierline_device_write_ahead(TierlineDevice* device, std::uint32_t part, bool now) noexcept;

// Has `change` alter some of an acquired part on the host, run by run, with offsets in the part.
// Returns once the new values are queued for the device. `change` may read what is frozen.
void tierline_device_rewrite(TierlineDevice* device, std::uint32_t part, std::size_t offset,
                             std::size_t size, TierlineRun change, void* context) noexcept;

// As tierline_begin_operator. `seconds` is the time that the device will take for the operator.
void tierline_device_begin(TierlineDevice* device, TierlineScope* scope, std::uint32_t id,
                           TierlinePhase phase, const TierlineDeviceOperand* operands,
                           std::size_t count) noexcept;
void tierline_device_end(TierlineDevice* device, TierlineScope* scope, double seconds) noexcept;

// Waits until no transfer is under way, on any link.
void tierline_device_drain(TierlineDevice* device) noexcept;

// Whether anything has had to move yet.
bool tierline_device_pressed(TierlineDevice* device) noexcept;

// Why `who` cannot have `more` beside what is acquired. Valid until this thread's next call.
const char* tierline_device_shortfall(TierlineDevice* device, const char* who,
                                      std::size_t more) noexcept;

// Addresses that nothing else has, and that no access can use: they stand in for absent memory.
void* tierline_device_take_addresses(TierlineDevice* device, std::size_t size) noexcept;
void tierline_device_give_addresses(TierlineDevice* device, void* address,
                                    std::size_t size) noexcept;

// Prints the message, and ends the job.
[[noreturn]] void tierline_stop(const char* message) noexcept;

}  // extern "C"
#pragma GCC visibility pop
