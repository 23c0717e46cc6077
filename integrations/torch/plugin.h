// What the plugin's files share.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>
#include <c10/util/FunctionRef.h>

#include <functional>
#include <string>

#include "phase.h"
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

bool is_trainable(const at::TensorBase& tensor);
bool is_written(const c10::Argument& argument);

// The memory of a dense CPU tensor that may move. Its size is 0 for any other tensor.
TierlineOperand operand_of(const at::TensorBase& tensor);

// Whether operators on such a device, or with such keys, are to go through call_on_device.
bool is_managed_device(c10::DeviceType type);
bool has_managed_device(c10::DispatchKeySet keys);

// `run` calls the operator on `stack`, with `keys`. `name` must last.
void call_on_device(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    const std::string& name, std::uint32_t id, torch::jit::Stack& stack,
                    c10::function_ref<void()> run);

// How much of its device's budget the tensor's storage takes. 0 if it is on no managed device.
double device_share(const at::TensorBase& tensor);

// Takes on device storages that `empty` makes, which no other operator may ever name.
void watch_empty_tensors();

// Whether the operator does the same, independently, to each position of its lists.
bool is_splittable(const c10::FunctionSchema& schema);

// Runs such an operator through `call`, on a few positions at a time if its operands are large.
void call_in_groups(const c10::FunctionSchema& schema, torch::jit::Stack& stack,
                    const std::function<void(torch::jit::Stack&)>& call);

}  // namespace tierline::plugin
