// Gives every ATen operator that has a CPU kernel one for the device.
#include <ATen/EmptyTensor.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "allocator.h"
#include "streams.h"
#include "tensors.h"

namespace sim {
namespace {

constexpr c10::DispatchKey kKey = c10::DispatchKey::PrivateUse1;

// Composites that would look for a convolution library of the device's own.
constexpr std::array<std::string_view, 2> kAlsoLaunched{"aten::convolution",
                                                        "aten::convolution_backward"};
// Their CPU kernels touch no elements, except through other operators. Nor do those of views.
constexpr std::array<std::string_view, 4> kDeviceNeutral{
    "aten::set_", "aten::is_set_to", "aten::native_dropout", "aten::_efficientzerotensor"};

void call_cpu_kernel(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<c10::ScalarType> dtype,
                 std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                 std::optional<bool> /*pin*/, std::optional<c10::MemoryFormat> format) {
  TORCH_CHECK(!device || device->index() <= 0, "there is no device ", *device);
  return at::detail::empty_generic(sizes, c10::GetAllocator(kDevice.type()),
                                   c10::DispatchKeySet(kKey), c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout> /*layout*/, std::optional<c10::Device> device,
                         std::optional<bool> /*pin*/) {
  TORCH_CHECK(!device || device->index() <= 0, "there is no device ", *device);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kDevice.type()),
                                           c10::DispatchKeySet(kKey), c10::dtype_or_default(dtype));
}

const at::Tensor& resize(const at::Tensor& self, c10::IntArrayRef sizes,
                         std::optional<c10::MemoryFormat> format) {
  if (self.sizes() != sizes || format) {
    reshape_like(self, at::detail::empty_meta(sizes, self.scalar_type(), format));
  }
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the operator's signature.
}

at::Tensor& set_to_nothing(at::Tensor& self) {
  return self.set_(empty({0}, self.scalar_type(), {}, {}, {}, {}));
}

// The CPU's kernel would grow a storage that is too short with a plain memcpy.
at::Tensor& set_storage(at::Tensor& self, c10::Storage storage, std::int64_t offset,
                        c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  TORCH_CHECK(storage.device_type() == kDevice.type(), "the storage is on ", storage.device());
  c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  impl.set_storage_keep_dtype(std::move(storage));
  impl.set_storage_offset(offset);
  impl.set_sizes_contiguous({0});
  if (strides.empty()) {
    resize(self, sizes, std::nullopt);
  } else {
    reshape_like(self, at::detail::empty_strided_meta(sizes, strides, self.scalar_type()));
  }
  return self;
}

void record_stream(at::Tensor& self, c10::Stream stream) {
  c10::impl::getDeviceGuardImpl(kDevice.type())
      ->recordDataPtrOnStream(self.storage().data_ptr(), stream);
}

// Lets Module.to keep its Parameter objects, and so tied weights, as it does for CUDA.
bool can_share_impl(const at::Tensor& self, const at::Tensor& other) {
  const auto is_plain = [](const at::Tensor& each) {
    return each.layout() == c10::kStrided && (each.is_cpu() || each.is_privateuseone());
  };
  return is_plain(self) && is_plain(other);
}

void copy(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const at::Tensor to = torch::jit::peek(*stack, 0, 3).toTensor();
  const at::Tensor from = torch::jit::peek(*stack, 1, 3).toTensor();
  // Throws here, rather than on the stream, if the sizes do not broadcast.
  if (from.sizes() != to.sizes()) host_view(from, nullptr).expand(to.sizes());
  if (!to.is_cpu() && !from.is_cpu()) return launch(op, stack);
  const bool non_blocking = stack->back().toBool();
  torch::jit::drop(*stack, 2);
  if (to.numel() == 0) return;

  const Access target{address_of(to, true), extent(to), true};
  const Access source{address_of(from, false), extent(from), false};
  const Access& on_host = to.is_cpu() ? target : source;
  Work work{.name = "aten::copy_",
            .kind = to.is_cpu() ? Kind::kToHost : Kind::kToDevice,
            .accesses = {to.is_cpu() ? source : target},
            .bytes = to.nbytes(),
            .on_caller = !is_reachable(on_host.address, on_host.size)};
  if (!work.on_caller) work.accesses.push_back(on_host);
  work.body = [op, to = host_view(to, const_cast<void*>(target.address)),
               from = host_view(from, const_cast<void*>(source.address))] {
    if (to.is_contiguous() && from.is_contiguous() && to.sizes() == from.sizes() &&
        to.dtype() == from.dtype() && to.key_set() == from.key_set()) {
      return copy_bytes(to.mutable_data_ptr(), from.const_data_ptr(), to.nbytes());
    }
    torch::jit::Stack views{to, from, false};
    run_on_cpu(op, views);
  };
  const bool waits = !non_blocking || (work.on_caller && to.is_cpu());
  submit(current_stream(), std::move(work));
  if (waits) synchronize(mark(current_stream()));
}

}  // namespace

void install_operators() {
  // Never destroyed: operators run until the very end of the process.
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", kKey, __FILE__, __LINE__);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("set_", set_to_nothing);
  library.impl("set_.source_Storage_storage_offset", set_storage);
  library.impl("record_stream", record_stream);
  library.impl("_has_compatible_shallow_copy_type", can_share_impl);
  library.impl("copy_", torch::CppFunction::makeFromBoxedFunction<&copy>());

  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::") || op->hasKernelForDispatchKey(kKey)) continue;
    if (!op->hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
        (std::ranges::count(kAlsoLaunched, name.name) == 0 || !name.overload_name.empty())) {
      continue;
    }
    const bool is_view = std::ranges::any_of(op->schema().returns(), [](const auto& each) {
      return each.alias_info() != nullptr && !each.alias_info()->isWrite();
    });
    library.impl(c10::toString(name).c_str(),
                 is_view || std::ranges::count(kDeviceNeutral, name.name) != 0
                     ? torch::CppFunction::makeFromBoxedFunction<&call_cpu_kernel>()
                     : torch::CppFunction::makeFromBoxedFunction<&launch>());
  }
}

}  // namespace sim
