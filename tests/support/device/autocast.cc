// The part of CUDA's autocast rules that transformers and convolutional nets meet.
#include <torch/library.h>

#include "allocator.h"
#include "tensors.h"

// From ATen/autocast_mode.h, which includes every operator's header.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace sim {
namespace {

template <bool kLower>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(c10::DispatchKey::AutocastPrivateUse1);
  const c10::ScalarType dtype =
      kLower ? at::autocast::get_autocast_dtype(kDevice.type()) : c10::kFloat;
  for (std::size_t at = stack->size() - op.schema().arguments().size(); at < stack->size(); ++at) {
    (*stack)[at] = map_tensors((*stack)[at], [&](const at::Tensor& tensor) {
      return at::autocast::cached_cast(dtype, tensor, kDevice.type());
    });
  }
  op.callBoxed(stack);
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  for (const char* name : {"addmm", "baddbmm", "bmm", "conv1d", "conv2d", "convolution", "einsum",
                           "linear", "matmul", "mm", "scaled_dot_product_attention"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&cast_and_call<true>>());
  }
  for (const char* name : {"cross_entropy_loss", "exp", "group_norm", "layer_norm", "log",
                           "log_softmax.int", "mse_loss", "nll_loss", "pow.Tensor_Scalar", "rsqrt",
                           "softmax.int", "sum", "sum.dim_IntList"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&cast_and_call<false>>());
  }
}

}  // namespace
}  // namespace sim
