// Learns the shapes of an operator's results before it is queued, by running its CPU kernel on the
// calling thread with scratch outputs. Any thread may call.
#pragma once

#include <string>
#include <vector>

#include "tensors.h"

namespace sim {

// The tensors in it have shapes, but no memory.
struct Outcome {
  torch::jit::Stack results;
  std::vector<at::Tensor> outs;  // Of the `out` arguments, in order.
};

// Whether the host cannot know the results, or their shapes, until the operands are computed.
bool depends_on_data(const c10::OperatorHandle& op, const torch::jit::Stack& arguments);
// Includes what the schema leaves out.
bool is_written(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments,
                std::size_t at);

// Runs each signature once, unless it depends on data. Throws what the kernel throws.
Outcome probe(const c10::OperatorHandle& op, const torch::jit::Stack& arguments);

}  // namespace sim
