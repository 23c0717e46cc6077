// Device tensors, and the CPU tensors that stand for them inside a kernel.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstddef>
#include <functional>

namespace sim {

// The bytes from a tensor's first element to its last.
std::size_t extent(const at::Tensor& tensor);
// Writing goes through the mutable accessor, by which Tierline learns what is dirty.
void* address_of(const at::Tensor& tensor, bool written);
// A CPU tensor with the shape of `like`, which holds no reference to it.
at::Tensor host_view(const at::Tensor& like, void* address);
at::Tensor host_view(const at::Tensor& like, c10::DataPtr data);

at::Tensor allocate_like(const at::Tensor& like);
void resize_storage(const c10::Storage& storage, std::size_t size);
void reshape_like(const at::Tensor& tensor, const at::Tensor& like);

// Replaces each defined tensor in `value`. Lists are copied, never changed.
c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change);

// Runs the CPU kernel, whatever modes this thread is in.
void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack& stack);
// The boxed kernel of every operator that computes.
void launch(const c10::OperatorHandle& op, torch::jit::Stack* stack);

void install_hooks();
void install_operators();

}  // namespace sim
