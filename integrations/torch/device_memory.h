// One device's storages, as the runtime's parts. A storage moves by having its address changed.
// All calls are made under a DeviceLock.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device_link.h"
#include "device_timer.h"
#include "tierline/offload/device_api.h"

namespace tierline::plugin {

class DeviceMemory;
struct Contents;
struct Recipe;

// An allocation that the runtime knows.
struct Allocation {
  DeviceMemory* device = nullptr;
  std::size_t size = 0;
  // Nothing once it is gone, or while it is only promised: it has addresses, but never had memory.
  std::optional<std::uint32_t> part;
  void* address = nullptr;   // What its storage points at.
  void* stand_in = nullptr;  // For when it has no memory.
  // Null until an operator has shown which storage it belongs to, and `memory` is not ours till
  // then.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage{c10::intrusive_ptr<c10::StorageImpl>()};
  void* context = nullptr;  // Of the storage's pointer.
  c10::DataPtr memory;
  Ordering ordering;
  std::shared_ptr<Contents> contents;  // Null unless it has a recipe, or one needs it.
  bool first_stream_is_guessed = false;
  int holds = 0;
  std::uint64_t scope = 0;        // The last one that took a hold.
  std::uint64_t loose_scope = 0;  // The last such that was outside all others.
  // Updates that have been put off. Meanwhile its storage has the stand-in, and a hold runs them.
  std::vector<std::function<void(Allocation&)>> awaited;
  // Of a parameter that the host updates.
  int gradients = 0;
  int gradients_per_update = 0;
  bool pinned = false;
  bool gone = false;
};

using Held = std::vector<std::shared_ptr<Allocation>>;

// The out-of-memory error, with what it takes to tell of it again.
class Shortage final : public c10::OutOfMemoryError {
 public:
  Shortage(const char* message, const DeviceMemory* on, std::size_t wanted)
      : c10::OutOfMemoryError(std::string(message), nullptr), device(on), more(wanted) {}

  const DeviceMemory* device;
  std::size_t more;  // Than was held.
};

// The device's allocator, and what it did before Tierline came between.
struct Backend {
  const DeviceCalls* calls = nullptr;
  c10::DeviceAllocator* allocator = nullptr;
  c10::DataPtr (**allocate)(c10::Allocator*, std::size_t) = nullptr;
};

class DeviceMemory {
 public:
  DeviceMemory(const Backend& backend, c10::Device device);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory() = default;

  // Takes up the runtime's present options.
  void configure();

  // Runs `allocate`, evicting first and whenever it fails. `who` is for the out-of-memory error.
  void provide(std::size_t size, const std::string& who, const std::function<void()>& allocate);

  // The result is held once, unless it is only promised.
  std::shared_ptr<Allocation> add(std::size_t size, void* address, TierlineScope* scope);
  std::shared_ptr<Allocation> promise(std::size_t size);
  void remove(Allocation& allocation);

  // Makes them resident until each is released. Throws Shortage, and then holds none.
  void hold(std::span<const std::shared_ptr<Allocation>> allocations, const std::string& who);
  void release(Allocation& allocation);
  // Has its next access heard. False if its storage no longer points at it.
  static bool arm(Allocation& allocation);
  // A kernel on the current stream is about to use a held allocation. Throws Shortage.
  void use(Allocation& allocation, bool writes);
  // Lets the runtime drop an operator's result instead of moving it.
  void offer(Allocation& allocation, Recipe recipe);
  // The allocations that computing these contents again may read.
  static void for_each_source(const Contents& contents,
                              c10::function_ref<void(const Allocation&)> visit);
  // Null if the span has to be copied instead.
  TierlineFrozen* freeze(Allocation& allocation, const TierlineSpan& span, bool at_once = false);
  // These two are described in device_api.h.
  void write_ahead(Allocation& allocation, bool now);
  void rewrite(Allocation& allocation, const TierlineSpan& span, TierlineRun change, void* context);
  // `update` gets the allocation held: before anyone else does, or now.
  void put_off(Allocation& allocation, std::function<void(Allocation&)> update);
  void apply(Allocation& allocation, const std::function<void(Allocation&)>& update);
  // Runs what has been put off. This and `apply` throw Shortage.
  void catch_up(Allocation& allocation);
  // Every stream that is known to use the device waits for what the current one has queued.
  void precede_other_streams() const;
  void pin(const std::shared_ptr<Allocation>& allocation, const std::string& who);
  // For a graph, which keeps addresses: pins every storage, and leaves no copy under way.
  void pin_all();

  // Has the allocator wait for the allocation's other streams before it reuses the memory.
  void protect_other_streams(Allocation& allocation) const;

  // False if the allocator has no memory.
  static bool succeeds(const std::function<void()>& allocate);
  [[noreturn]] void fail(const std::string& who, std::size_t more) const;

  [[nodiscard]] c10::Stream current_stream() const;
  [[nodiscard]] TierlineDevice* runtime() const { return runtime_; }
  [[nodiscard]] std::size_t budget() const { return budget_; }
  // Of whichever device was last given one. It needs no lock.
  [[nodiscard]] static std::size_t latest_budget() { return latest_budget_; }
  // Whether any has had to give up a tensor. It needs no lock.
  [[nodiscard]] static bool any_pressed() { return any_pressed_; }
  [[nodiscard]] std::size_t total() const { return total_; }
  // Smaller allocations never move.
  [[nodiscard]] std::size_t smallest() const { return smallest_; }
  [[nodiscard]] bool pressed() const { return tierline_device_pressed(runtime_); }
  [[nodiscard]] bool may_move() const { return limited_ || pressed(); }
  [[nodiscard]] bool is_half_full(std::size_t more) const {
    return allocated() + more > budget_ / 2;
  }
  void* stand_in(Allocation& allocation);
  OperatorTimer& timer() { return timer_; }

 private:
  // Releases them in the end. Unlike a hold, this needs no storage.
  struct Acquired {
    Acquired() = default;
    Acquired(const Acquired&) = delete;
    Acquired& operator=(const Acquired&) = delete;
    ~Acquired();

    c10::SmallVector<Allocation*, 4> allocations;
  };

  TierlineLink callbacks();
  void catch_up_or_stop(Allocation& allocation);
  DeviceLink& link();
  void tell_allocator();
  [[nodiscard]] std::size_t allocated() const;
  [[nodiscard]] std::size_t reserved() const;
  // Free, or reserved by the allocator.
  [[nodiscard]] std::size_t available() const;
  void enter(const std::shared_ptr<Allocation>& allocation, TierlineScope* scope);
  c10::DataPtr allocate_for(const Allocation& allocation);
  // At its memory, if that may be used.
  void point(Allocation& allocation, bool resident);
  void run_awaited(Allocation& allocation);
  void give_back(Allocation& allocation) const;
  void dispose(std::uint32_t part);

  // These six throw Shortage.
  void recompute_dropped(std::span<const std::shared_ptr<Allocation>> allocations,
                         const std::string& who, Acquired& acquired);
  void acquire(Allocation& allocation, const std::string& who, Acquired& acquired);
  c10::DataPtr compute(const Contents& contents, const std::string& who);
  // Makes sure that its bytes exist somewhere, from now on.
  void keep_bytes(Allocation& allocation);
  // For one that is not dropped.
  void before_change(Allocation& allocation);
  // The same, and a shortage releases it.
  void prepare_change(Allocation& held);
  // For one that the job has freed: whether a dropped allocation still needs it.
  static bool stays_behind(Allocation& allocation);
  void remove_unneeded();

  static inline std::atomic<std::size_t> latest_budget_ = SIZE_MAX;
  static inline std::atomic<bool> any_pressed_ = false;

  const Backend& backend_;
  c10::Device device_;
  std::size_t total_ = 0;
  std::size_t budget_ = 0;
  std::size_t smallest_ = 0;
  bool limited_ = false;
  bool allocator_told_ = false;
  std::optional<DeviceLink> link_;
  OperatorTimer timer_;
  Held parts_;
  std::vector<Allocation*> left_behind_;
  TierlineDevice* runtime_ = nullptr;
};

}  // namespace tierline::plugin
