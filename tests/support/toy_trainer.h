// The events of training a stack of equal layers with an Adam-like optimizer. Every tensor is one
// part, and every operator takes the same time.
#pragma once

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

#include "tierline/allocator/id_pool.h"
#include "tierline/profiler/event.h"

namespace tierline {

class ToyTrainer {
 public:
  static constexpr Bytes kWeight = MiB(2);
  static constexpr Duration kOperatorTime = std::chrono::milliseconds(10);

  ToyTrainer(std::size_t layers, std::function<void(const Event&)> play)
      : play_(std::move(play)), layers_(layers) {
    for (Layer& layer : layers_) layer.weight = allocate(kWeight, ScopeId::kNone);
  }

  // Later steps leave out the layers for which `skips` is true, asking anew each time.
  void drop_layers(std::function<bool()> skips) { skips_ = std::move(skips); }

  void step(Bytes activation = MiB(8)) {
    std::vector<std::reference_wrapper<Layer>> active;
    for (Layer& layer : layers_) {
      if (steps_ == 0 || !skips_ || !skips_()) active.emplace_back(layer);
    }
    phase_ = Phase::kForward;
    PartId flow = allocate(activation, ScopeId::kNone);
    for (Layer& layer : active) {
      layer.input = std::exchange(flow, run(kLayer, {flow, layer.weight}, activation));
    }
    phase_ = Phase::kBackward;
    for (Layer& layer : std::views::reverse(active)) {
      layer.gradient = run(kWeightGradient, {flow, layer.input}, kWeight);
      free(std::exchange(flow, run(kInputGradient, {flow, layer.weight}, activation)));
      free(layer.input);
    }
    free(flow);
    phase_ = Phase::kNoGrad;
    for (Layer& layer : active) {
      if (steps_ == 0) layer.moment = allocate(kWeight, ScopeId::kNone);
      call(kUpdate, {layer.weight, layer.moment, layer.gradient}, 2);
      end();
      free(layer.gradient);
    }
    ++steps_;
  }

  void evaluate() {
    phase_ = Phase::kNoGrad;
    PartId flow = allocate(MiB(4), ScopeId::kNone);
    for (const Layer& layer : layers_) {
      free(std::exchange(flow, run(kLayer, {flow, layer.weight}, MiB(4))));
    }
    free(flow);
  }

  [[nodiscard]] Duration time() const { return time_; }

 private:
  static constexpr OperatorId kLayer{0};
  static constexpr OperatorId kWeightGradient{1};
  static constexpr OperatorId kInputGradient{2};
  static constexpr OperatorId kUpdate{3};
  static constexpr ScopeId kScope{1};

  struct Layer {
    PartId weight{};
    PartId moment{};
    PartId gradient{};
    PartId input{};
  };

  void emit(Event event, const std::vector<Item>& items) {
    event.time = time_;
    event.phase = phase_;
    event.items = items;
    play_(event);
  }

  PartId allocate(Bytes size, ScopeId scope) {
    const PartId part = ids_.take();
    emit({.kind = Event::Kind::kAllocate, .scope = scope}, {{.part = part, .size = size}});
    return part;
  }

  void free(PartId part) {
    emit({.kind = Event::Kind::kFree}, {{.part = part}});
    ids_.give(part);
  }

  // The first `written` operands are updated in place.
  void call(OperatorId op, const std::vector<PartId>& operands, std::size_t written) {
    std::vector<Item> items;
    items.reserve(operands.size());
    for (const PartId part : operands) {
      items.push_back({.part = part,
                       .operand = static_cast<std::uint16_t>(items.size()),
                       .trainable = std::ranges::contains(layers_, part, &Layer::weight),
                       .written = items.size() < written});
    }
    emit({.kind = Event::Kind::kBegin, .scope = kScope, .op = op}, items);
  }

  void end() {
    time_ += kOperatorTime;
    emit({.kind = Event::Kind::kEnd, .scope = kScope}, {});
  }

  PartId run(OperatorId op, const std::vector<PartId>& operands, Bytes result) {
    call(op, operands, 0);
    const PartId part = allocate(result, kScope);
    end();
    return part;
  }

  std::function<void(const Event&)> play_;
  std::function<bool()> skips_;
  std::vector<Layer> layers_;
  IdPool<PartId> ids_;
  Phase phase_ = Phase::kForward;
  Duration time_{};
  int steps_ = 0;
};

}  // namespace tierline
