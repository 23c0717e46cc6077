// How a storage's bytes were made, so that they can be made again instead of being moved. The same
// kernel on the same bytes in the same layout gives the same bits. All calls need a DeviceLock.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace tierline::plugin {

struct Allocation;
struct Contents;

struct Layout {
  explicit Layout(const at::Tensor& tensor);
  [[nodiscard]] at::Tensor over(c10::Storage storage) const;

  c10::DimVector sizes;
  c10::DimVector strides;
  std::int64_t offset;
  c10::ScalarType type;
};

struct Recipe {
  struct Input {
    std::size_t argument;
    Layout layout;
    // One of these. Nothing reports a write to a small storage, so that is copied.
    std::shared_ptr<Contents> contents{};
    c10::Storage copy{};
    std::shared_ptr<void> claim{};  // On the room for copies.
  };

  // Whether the operator costs about as much as reading its operands, and always gives the same.
  static bool suits(std::string_view name);
  // For a call that has just made `result` on the current stream, and still holds its operands.
  // Nothing if it cannot be repeated, or would cost too much.
  static std::optional<Recipe> of(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                  const torch::jit::Stack& arguments, const at::Tensor& result);

  // Queues the operator on the current stream, and returns the new memory. `memory_of` is asked for
  // each input that is not a copy.
  [[nodiscard]] c10::DataPtr follow(c10::function_ref<void*(const Contents&)> memory_of) const;

  c10::OperatorHandle op;
  c10::DispatchKeySet keys;
  c10::Device device;
  Layout layout;
  torch::jit::Stack arguments{};  // None in the place of a device's tensor.
  std::vector<Input> inputs{};
  // If every input that has a recipe has to be made too: the bytes read and written, and the calls.
  std::size_t work = 0;
  int calls = 1;
};

// What an allocation holds until it is written to or freed. It lasts for as long as a recipe needs
// it, and then has a home, a recipe, or both.
struct Contents {
  std::size_t size = 0;
  Allocation* home = nullptr;
  std::optional<Recipe> recipe{};
  std::vector<std::weak_ptr<Contents>> dependents{};
};

const std::shared_ptr<Contents>& contents_of(Allocation& allocation);

}  // namespace tierline::plugin
