#include "tensors.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "allocator.h"

namespace sim {
namespace {

constexpr std::array<std::string_view, 5> kProducts{
    "aten::mm", "aten::addmm", "aten::bmm", "aten::convolution", "aten::convolution_backward"};

}  // namespace

std::size_t extent(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
}

void* address_of(const at::Tensor& tensor, bool written) {
  return written ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
}

at::Tensor host_view(const at::Tensor& like, void* address) {
  return host_view(like, c10::DataPtr(address, c10::DeviceType::CPU));
}

at::Tensor host_view(const at::Tensor& like, c10::DataPtr data) {
  // Memory that the view does not own is the device's, and a kernel must not move away from it.
  const bool owned = data.get_context() != nullptr;
  c10::Storage storage(c10::Storage::use_byte_size_t(), extent(like), std::move(data),
                       c10::GetDefaultCPUAllocator(), /*resizable=*/owned);
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), like.dtype());
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(like.sizes(), like.strides());
  impl._set_conj(like.is_conj());
  impl._set_neg(like.is_neg());
  if (like.unsafeGetTensorImpl()->is_wrapped_number()) impl.set_wrapped_number(true);
  return view;
}

at::Tensor allocate_like(const at::Tensor& like) {
  return at::detail::empty_strided_generic(
      like.sizes(), like.strides(), c10::GetAllocator(kDevice.type()),
      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), like.scalar_type());
}

// The same accessors in the same order as CUDA's version, since Tierline has to cope with that.
void resize_storage(const c10::Storage& storage, std::size_t size) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr data(nullptr, kDevice);
  if (size > 0) data = storage.allocator()->allocate(size);
  if (const std::size_t kept = std::min(size, storage.nbytes()); kept > 0) {
    c10::GetAllocator(kDevice.type())->copy_data(data.get(), storage.data(), kept);
  }
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(size);
}

void reshape_like(const at::Tensor& tensor, const at::Tensor& like) {
  if (tensor.sizes() == like.sizes() && tensor.strides() == like.strides()) return;
  const std::size_t needed = extent(like) + (tensor.storage_offset() * tensor.itemsize());
  if (like.numel() > 0 && needed > tensor.storage().nbytes()) {
    resize_storage(tensor.storage(), needed);
  }
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides());
}

c10::IValue map_tensors(const c10::IValue& value,
                        const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& each : value.toListRef()) list.push_back(map_tensors(each, change));
  return list;
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::impl::ForceDispatchKeyGuard plain(
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  const c10::AutoGradMode no_grad(false);
  // Most processors multiply matrices of bfloat16 fifty times slower than those of float.
  const bool widened = std::ranges::count(kProducts, op.schema().name()) != 0 &&
                       !op.schema().is_mutable() &&
                       stack.front().toTensor().scalar_type() == at::kBFloat16;
  const auto cast = [&](at::ScalarType type) {
    for (c10::IValue& each : stack) {
      each = map_tensors(each, [&](const at::Tensor& tensor) { return tensor.to(type); });
    }
  };
  if (widened) cast(at::kFloat);
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  if (widened) cast(at::kBFloat16);
}

}  // namespace sim
