// What the plugin's files share.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include <functional>

#include "tierline/offload/api.h"

namespace tierline::plugin {

// Takes over the allocation of CPU tensors.
void install_allocator();

// Makes libtorch's private file mappings blocks, with the file as their clean copy.
void adopt_file_mappings();

// Announces every operator from now on. Cheap when there is none that is new.
void watch_operators();

// The outermost announced operator that this thread is running, or null.
TierlineScope* current_scope();
TierlinePhase current_phase();

// The memory of a dense CPU tensor that may move. Its size is 0 for any other tensor.
TierlineOperand operand_of(const at::TensorBase& tensor);

// Whether the operator does the same, independently, to each position of its lists.
bool is_splittable(const c10::FunctionSchema& schema);

// Runs such an operator through `call`, on a few positions at a time if its operands are large.
void call_in_groups(const c10::FunctionSchema& schema, torch::jit::Stack& stack,
                    const std::function<void(torch::jit::Stack&)>& call);

}  // namespace tierline::plugin
