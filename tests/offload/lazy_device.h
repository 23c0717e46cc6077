// A device for the real DeviceTier. It runs its queue as late as it may, so a wait that the host
// leaves out shows as wrong bytes. Its allocator has one range, which fragments, and can be
// remapped.
#pragma once

#include <atomic>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "offload/fixed_runtime.h"
#include "tierline/offload/device/device_tier.h"

namespace tierline {

// Lends up to `most`, and stores through the real runtime.
class LimitedHost final : public Host {
 public:
  explicit LimitedHost(Host& disks) : disks_(disks) {}

  Bytes budget() override { return MiB(256); }
  bool lend(Bytes held, Bytes more, const std::function<void()>& take) override {
    if (held + more > most.load()) return false;
    take();
    return true;
  }
  bool recalls(Bytes held, bool spare) override {
    return held > most.load() || (spare && wants_spare);
  }
  Duration pause() override { return std::chrono::milliseconds(1); }
  std::shared_ptr<Extent> reserve_copy(Bytes size, bool after_refusal) override {
    return disks_.reserve_copy(size, after_refusal);
  }

  std::atomic<Bytes> most{MiB(64)};
  std::atomic<bool> wants_spare = false;

 private:
  Host& disks_;
};

class LazyDevice {
 public:
  static constexpr Bytes kBudget = MiB(8);
  static constexpr double kLinkSpeed = 1e9;

  explicit LazyDevice(Host& host)
      : tier_(host, {"lazy", GiB(1).size(), GiB(1).size(), 0, -1}, link()) {
    free_.give({}, kBudget);
    const auto locked = tier_.lock();
    tier_.configure({.vram = "8M"});
  }

  // A tensor that holds the pattern of `seed`, or nothing if it does not fit.
  std::optional<PartId> make(Bytes size, std::uint64_t seed) {
    const auto locked = tier_.lock();
    if (!tier_.make_room(size, false)) return std::nullopt;
    Tensor tensor{.size = size};
    while (!place(tensor)) {
      if (!tier_.make_room(size, true)) return std::nullopt;
    }
    const PartId id = tier_.add(size, nullptr, Phase::kForward);
    queue([bytes = tensor.bytes, seed] { fill(*bytes, seed); });
    tensors_[id] = tensor;
    tier_.release(id);
    return id;
  }

  void free(PartId id) {
    const auto locked = tier_.lock();
    tier_.remove(id);
  }

  // An operator that checks the tensor for one pattern, and then leaves it with another.
  void use(PartId id, std::uint64_t found, std::uint64_t left, Duration time = {}) {
    const auto locked = tier_.lock();
    const TierlineDeviceOperand operand{.part = static_cast<std::uint32_t>(id),
                                        .written = found != left};
    const ScopeId scope = tier_.begin({}, Phase::kForward, {&operand, 1});
    if (!tier_.acquire({&operand.part, 1})) throw Error(tier_.shortfall("use", {}));
    if (found != left) tier_.modify(id);
    queue([this, bytes = tensors_.at(id).bytes, found, left] {
      if (!holds(*bytes, found)) ++wrong_;
      fill(*bytes, left);
    });
    tier_.release(id);
    tier_.end(scope, time);
  }

  std::unique_ptr<Snapshot> freeze(PartId id, Bytes offset, Bytes size) {
    const auto locked = tier_.lock();
    return tier_.freeze(id, offset, size, false);
  }

  // Runs the whole queue. Returns how many operators have found the wrong bytes.
  int wrong() {
    const std::scoped_lock lock(mutex_);
    run_until(done_ + queue_.size());
    return wrong_;
  }

  DeviceFigures figures() {
    const auto locked = tier_.lock();
    return tier_.figures();
  }
  DeviceTier& tier() { return tier_; }
  [[nodiscard]] Bytes registered() const { return Bytes(registered_); }
  [[nodiscard]] int remappings() const { return remappings_; }

 private:
  struct Tensor {
    Bytes size;
    Bytes offset;
    std::shared_ptr<std::vector<std::byte>> bytes;
  };

  static LazyDevice& self(void* context) { return *static_cast<LazyDevice*>(context); }
  static Tensor& tensor(void* context, std::uint32_t part) {
    return self(context).tensors_.at(static_cast<PartId>(part));
  }

  TierlineLink link() {
    return {
        .context = this,
        .usage = [](void* it) { return TierlineDeviceUsage{self(it).used_.size(), kLinkSpeed}; },
        .outside = [](void*) { return MiB(3).size(); },
        .fits =
            [](void* it, std::size_t size, std::size_t) {
              return FreeRanges(self(it).free_).take(Bytes::of(size)).has_value();
            },
        .release_cache = [](void* it) { self(it).remap(); },
        .attach = [](void* it, std::uint32_t part) { return self(it).place(tensor(it, part)); },
        .detach = [](void* it, std::uint32_t part) { self(it).vacate(tensor(it, part)); },
        .dispose = [](void* it, std::uint32_t part) { self(it).vacate(tensor(it, part)); },
        .copy =
            [](void* it, std::uint32_t part, std::size_t at, void* host, std::size_t size, bool out,
               bool) {
              return self(it).queue([=, bytes = tensor(it, part).bytes] {
                std::memcpy(out ? host : &(*bytes)[at], out ? &(*bytes)[at] : host, size);
              });
            },
        .await =
            [](void* it, std::uint64_t ticket, bool block) {
              const std::scoped_lock lock(self(it).mutex_);
              if (block) self(it).run_until(ticket);
              return self(it).done_ >= ticket;
            },
        .register_host = [](void* it, void*, std::size_t) { self(it).registered_ += kChunk; },
        .unregister_host = [](void* it, void*) { self(it).registered_ -= kChunk; },
        .locked = [](void*, void (*call)(void*), void* argument) { call(argument); },
    };
  }

  bool place(Tensor& tensor) {
    const std::optional<Bytes> offset = free_.take(tensor.size);
    if (!offset) return false;
    tensor.offset = *offset;
    tensor.bytes = std::make_shared<std::vector<std::byte>>(tensor.size.size());
    used_ += tensor.size;
    return true;
  }

  void vacate(Tensor& tensor) {
    if (!std::exchange(tensor.bytes, nullptr)) return;
    free_.give(tensor.offset, tensor.size);
    used_ -= tensor.size;
  }

  void remap() {
    ++remappings_;
    Bytes end;
    for (auto& [id, tensor] : tensors_) {
      if (tensor.bytes) tensor.offset = std::exchange(end, end + tensor.size);
    }
    free_ = {};
    if (end < kBudget) free_.give(end, kBudget - end);
  }

  std::uint64_t queue(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    return done_ + queue_.size();
  }

  void run_until(std::uint64_t ticket) {
    for (; done_ < ticket; ++done_, queue_.pop_front()) queue_.front()();
  }

  static constexpr std::int64_t kChunk = kHugePage.count();

  std::mutex mutex_;
  std::deque<std::function<void()>> queue_;
  std::uint64_t done_ = 0;
  int wrong_ = 0;
  std::map<PartId, Tensor> tensors_;
  FreeRanges free_;
  Bytes used_;
  int remappings_ = 0;
  std::atomic<std::int64_t> registered_ = 0;
  DeviceTier tier_;
};

}  // namespace tierline
