// The events of generating from a stack of equal layers, whose weights lie side by side in a mapped
// file. As in a real model, a token's activations are too small to be seen, and a prompt's are not.
#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "tierline/allocator/id_pool.h"
#include "tierline/profiler/event.h"

namespace tierline {

class ToyGenerator {
 public:
  static constexpr std::size_t kLayers = 40;
  static constexpr std::size_t kWeightsPerLayer = 4;
  // Each weight ends inside one more part, in which the next begins.
  static constexpr std::size_t kPartsPerWeight = 3;
  static constexpr std::size_t kParts = (kLayers * kWeightsPerLayer * kPartsPerWeight) + 1;
  static constexpr Bytes kPart = MiB(4);
  static constexpr Bytes kWeights = kPart * kParts;
  static constexpr Duration kOperatorTime = std::chrono::milliseconds(4);

  explicit ToyGenerator(std::function<void(const Event&)> play) : play_(std::move(play)) {
    for (Item& item : file_) item = {.part = ids_.take(), .size = kPart};
    emit({.kind = Event::Kind::kAllocate, .origin = Origin::kFile}, file_);
  }

  void prompt() { pass(allocate(MiB(1))); }

  // The caches of the first `seen` layers have become large enough to be blocks.
  void token(std::size_t seen = 0) {
    seen_ = seen;
    cache_size_ += KiB(64);
    pass(std::nullopt);
  }

  [[nodiscard]] Duration time() const { return time_; }

 private:
  static constexpr OperatorId kMultiply{0};
  static constexpr OperatorId kAppend{1};
  static constexpr OperatorId kAttend{2};
  static constexpr ScopeId kScope{1};

  void pass(std::optional<PartId> flow) {
    for (std::size_t layer = 0; layer < kLayers; ++layer) {
      // Not in the order of the file.
      for (const std::size_t weight : {2, 1, 3, 0}) {
        multiply(flow, (layer * kWeightsPerLayer) + weight);
        if (weight == 1 && flow) call(kAttend, {{.part = *flow}});
        if (weight == 1 && layer < seen_) attend(caches_[layer]);
      }
    }
    if (flow) free(*flow);
  }

  void multiply(std::optional<PartId> flow, std::size_t weight) {
    std::vector<Item> items;
    if (flow) items.push_back({.part = *flow});
    for (std::size_t at = 0; at <= kPartsPerWeight; ++at) {
      items.push_back({.part = file_[(weight * kPartsPerWeight) + at].part,
                       .operand = static_cast<std::uint16_t>(flow.has_value())});
    }
    call(kMultiply, items, kOperatorTime);
  }

  void attend(std::optional<PartId>& cache) {
    if (cache) call(kAppend, {{.part = *cache}});
    if (const std::optional<PartId> old = std::exchange(cache, allocate(cache_size_))) free(*old);
    call(kAttend, {{.part = *cache}});
  }

  void emit(Event event, const std::vector<Item>& items) {
    event.time = time_;
    event.phase = Phase::kNoGrad;
    event.items = items;
    play_(event);
  }

  PartId allocate(Bytes size) {
    const PartId part = ids_.take();
    emit({.kind = Event::Kind::kAllocate}, {{.part = part, .size = size}});
    return part;
  }

  void free(PartId part) {
    emit({.kind = Event::Kind::kFree}, {{.part = part}});
    ids_.give(part);
  }

  void call(OperatorId op, const std::vector<Item>& items, Duration takes = kOperatorTime / 20) {
    emit({.kind = Event::Kind::kBegin, .scope = kScope, .op = op}, items);
    time_ += takes;
    emit({.kind = Event::Kind::kEnd, .scope = kScope}, {});
  }

  std::function<void(const Event&)> play_;
  IdPool<PartId> ids_;
  std::vector<Item> file_{kParts};
  std::vector<std::optional<PartId>> caches_{kLayers};
  std::size_t seen_ = 0;
  Bytes cache_size_ = KiB(256);
  Duration time_{};
};

}  // namespace tierline
