// A small network that exists only as the events that it shows to a profiler, a millisecond apart.
// After every call it asks for each live part's next use, and scores the answer when that use
// comes.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <ranges>
#include <vector>

#include "tierline/profiler/profiler.h"

namespace tierline {

class ScriptedJob {
 public:
  struct Tensor {
    std::vector<PartId> parts;
    bool trainable = false;
  };
  struct Layer {
    Tensor weight;
    Tensor input;
    Tensor gradient;
    Tensor moment;
  };
  struct Score {
    int exact = 0;
    int wrong = 0;
    int unanswered = 0;
  };

  explicit ScriptedJob(std::size_t depth = 6, Bytes memory = MiB(1))
      : profiler(memory), layers(depth) {
    for (Layer& layer : layers) layer.weight = {make(2, Phase::kNoGrad).parts, true};
    mask = make(1, Phase::kNoGrad);
  }

  Tensor make(std::size_t parts, Phase phase, Origin origin = Origin::kTensor) {
    std::vector<Item> items;
    Tensor tensor;
    // Ids are reused, as in the runtime, so that an id says nothing about a role.
    for (std::uint32_t id = 0; items.size() < parts; ++id) {
      if (!guesses_.try_emplace(PartId{id}).second) continue;
      items.push_back({.part = PartId{id}, .size = MiB(2)});
      tensor.parts.push_back(PartId{id});
    }
    emit({.kind = Event::Kind::kAllocate, .phase = phase, .origin = origin, .items = items});
    return tensor;
  }

  void free(Tensor& tensor) {
    std::vector<Item> items;
    items.reserve(tensor.parts.size());
    for (const PartId part : tensor.parts) items.push_back({.part = part});
    emit({.kind = Event::Kind::kFree, .items = items});
    for (const PartId part : tensor.parts) guesses_.erase(part);
    tensor = {};
  }

  void call(std::uint32_t op, Phase phase, const std::vector<Tensor>& operands) {
    std::vector<Item> items;
    for (std::size_t at = 0; at < operands.size(); ++at) {
      for (const PartId part : operands[at].parts) {
        items.push_back({.part = part,
                         .operand = static_cast<std::uint16_t>(at),
                         .trainable = operands[at].trainable});
      }
    }
    emit({.kind = Event::Kind::kBegin, .phase = phase, .op = OperatorId{op}, .items = items});
    for (auto& [part, guesses] : guesses_) guesses.push_back(guess(part));
  }

  // Without gradients, each layer's input is freed at once.
  Tensor forward(Phase phase = Phase::kForward) {
    Tensor value = make(width, phase);
    for (Layer& layer : layers) {
      layer.input = value;
      call(kMultiply, phase, {layer.input, layer.weight});
      Tensor product = make(width, phase);
      call(kMask, phase, {product, mask});
      value = make(width, phase);
      free(product);
      if (phase == Phase::kNoGrad) free(layer.input);
    }
    return value;
  }

  void backward(Tensor flowing) {
    for (Layer& layer : std::views::reverse(layers)) {
      call(kDerive, Phase::kBackward, {flowing, layer.input, layer.weight});
      const Tensor next = make(width, Phase::kBackward);
      Tensor gradient = make(2, Phase::kBackward);
      free(flowing);
      free(layer.input);
      flowing = next;
      if (layer.gradient.parts.empty()) {
        layer.gradient = gradient;
      } else {
        call(kAdd, Phase::kBackward, {layer.gradient, gradient});
        free(gradient);
      }
    }
    free(flowing);
  }

  void update() {
    for (Layer& layer : layers) {
      if (layer.moment.parts.empty()) layer.moment = make(2, Phase::kNoGrad);
      call(kAdd, Phase::kNoGrad, {layer.moment, layer.gradient});
      call(kAdd, Phase::kNoGrad, {layer.weight, layer.moment});
    }
    for (Layer& layer : layers) free(layer.gradient);
  }

  void train(int steps, int micro_batches = 1) {
    for (int step = 0; step < steps; ++step) {
      for (int batch = 0; batch < micro_batches; ++batch) backward(forward());
      update();
    }
  }

  void infer(int batches) {
    for (int batch = 0; batch < batches; ++batch) {
      Tensor output = forward(Phase::kNoGrad);
      free(output);
    }
  }

  // From here on, only answers that are yet to be given count.
  void reset_score() {
    score = {};
    for (auto& [part, guesses] : guesses_) guesses.clear();
  }

  [[nodiscard]] Lifetime lifetime(const Tensor& tensor) const {
    return profiler.lifetime(tensor.parts.back());
  }

  Profiler profiler;
  std::vector<Layer> layers;
  Tensor mask;
  std::size_t width = 1;  // Parts per activation.
  Duration now{};
  Score score;

 private:
  static constexpr std::uint32_t kMultiply = 0;
  static constexpr std::uint32_t kMask = 1;
  static constexpr std::uint32_t kDerive = 2;
  static constexpr std::uint32_t kAdd = 3;

  // With its time on the job's clock.
  [[nodiscard]] std::optional<Forecast::Use> guess(PartId part) const {
    const Forecast& forecast = profiler.forecast();
    std::optional<Forecast::Use> use = forecast.next_use(part);
    if (!use) return use;
    const Duration cursor = forecast.history().entries()[*forecast.cursor()].time;
    use->time = now + std::chrono::round<std::chrono::milliseconds>(use->time - cursor);
    return use;
  }

  void emit(Event event) {
    event.time = now += std::chrono::milliseconds(1);
    const bool is_free = event.kind == Event::Kind::kFree;
    for (const Item& item : event.items) {
      for (const std::optional<Forecast::Use>& use : guesses_[item.part]) {
        if (!use) {
          ++score.unanswered;
        } else {
          ++(use->time == now && use->is_free == is_free ? score.exact : score.wrong);
        }
      }
      guesses_[item.part].clear();
    }
    profiler.observe(event);
  }

  std::map<PartId, std::vector<std::optional<Forecast::Use>>> guesses_;  // For every live part.
};

}  // namespace tierline
