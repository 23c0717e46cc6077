// Turns a state into the contents that offload/checkpoint_api.h describes, and back. Neither
// direction reads a CPU tensor's bytes or asks for a device tensor's address, so what is evicted
// stays evicted. Both throw Error, naming the place in the state.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "json.h"

namespace tierline::plugin::checkpoint {

struct Encoded {
  std::string contents;
  // They own the memory that `contents` names.
  std::vector<at::Tensor> tensors;
};

Encoded encode(const c10::IValue& state);

// `buffers` holds the checkpoint's bytes, on the CPU.
c10::IValue decode(const Json& contents, const std::vector<c10::Storage>& buffers,
                   std::optional<c10::Device> device);

// The keys and positions that lead from a state to one of its values.
using Place = std::vector<c10::IValue>;

// For messages: state["model"]["0.weight"]
std::string describe(const Place& place);
// For the shards: model.0.weight
std::string dotted(const Place& place);

// Made without the dispatcher, which would fetch the storage. `offset` counts items.
at::Tensor view_of(c10::Storage storage, c10::ScalarType type, std::int64_t offset,
                   c10::IntArrayRef shape, c10::IntArrayRef strides);

// Without libtorch's backtrace.
std::string reason(const std::exception& error);

}  // namespace tierline::plugin::checkpoint
