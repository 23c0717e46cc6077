#include "device_recipe.h"

#include <ATen/ops/empty.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "devices.h"
#include "plugin.h"

namespace tierline::plugin {
namespace {

// Only the first result is made again. `copy_` stands for every cast. On CUDA, torch runs
// `_fused_rms_norm` in Python, which cannot be called from here.
constexpr auto kRepeatable = std::to_array<std::string_view>(
    {"aten::copy_", "aten::clone", "aten::add.Tensor", "aten::sub.Tensor", "aten::mul.Tensor",
     "aten::div.Tensor", "aten::neg", "aten::pow.Tensor_Scalar", "aten::relu", "aten::gelu",
     "aten::silu", "aten::sigmoid", "aten::tanh", "aten::native_layer_norm"});

// A GPU's memory is some fifty times as fast as its link, which the result would cross twice.
constexpr std::size_t kMostWorkPerByte = 16;
constexpr int kMostCalls = 6;
// The work bounds the memory that it takes, which has to fit beside whatever is held.
constexpr std::size_t kBudgetPerWork = 6;
// Smaller results are not worth the host's time.
constexpr std::size_t kBudgetPerResult = 1024;
constexpr std::size_t kBudgetPerCopies = 64;
constexpr std::size_t kSmallestAllocation = 512;

// Whatever modes the thread is in, the calls here are the backend's alone.
c10::impl::ForceDispatchKeyGuard below_all_modes() {
  return {c10::default_included_set,
          c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
}

c10::Storage borrow(void* memory, std::size_t size, c10::Device device) {
  return {c10::Storage::use_byte_size_t(), size, c10::DataPtr(memory, device)};
}

at::Tensor new_bytes(std::size_t size, c10::Device device) {
  return at::empty({static_cast<std::int64_t>(size)}, at::TensorOptions(device).dtype(at::kByte));
}

c10::Storage copy_of(const c10::Storage& storage) {
  const at::Tensor copy = new_bytes(storage.nbytes(), storage.device());
  void* memory = storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
  copy.copy_(Layout(copy).over(borrow(memory, storage.nbytes(), storage.device())));
  return copy.storage();
}

bool has_plain_values(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_nested() &&
         !tensor.is_quantized() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor();
}

// Null unless the running operator alone has it. Another holder could write through a pointer.
Allocation* sole_allocation(const at::Tensor& tensor) {
  Allocation* found = find_allocation(*tensor.storage().unsafeGetStorageImpl()).get();
  return found != nullptr && found->part && !found->pinned && found->holds == 1 ? found : nullptr;
}

bool fills_its_storage(const at::Tensor& tensor, const Allocation& allocation) {
  return tensor.is_non_overlapping_and_dense() && tensor.storage_offset() == 0 &&
         tensor.nbytes() == allocation.size;
}

bool add_input(Recipe& recipe, std::size_t at, const at::Tensor& tensor, const Allocation& made) {
  if (!has_plain_values(tensor) || tensor.device() != recipe.device) return false;
  Recipe::Input& input = recipe.inputs.emplace_back(Recipe::Input{at, Layout(tensor)});
  const c10::Storage& storage = tensor.storage();
  recipe.work += storage.nbytes();
  if (!find_allocation(*storage.unsafeGetStorageImpl())) {
    return storage.nbytes() < made.device->smallest();
  }
  Allocation* source = sole_allocation(tensor);
  // A weight would have to be fetched for this alone, while an activation is soon needed anyway.
  const bool is_weight = is_trainable(tensor) && storage.nbytes() * 16 > made.size;
  if (source == nullptr || source == &made || is_weight) return false;
  input.contents = contents_of(*source);
  if (const std::optional<Recipe>& earlier = input.contents->recipe) {
    recipe.work += earlier->work;
    recipe.calls += earlier->calls;
  }
  return true;
}

// Copies cannot move, so all of them together are kept within `most`. Null if they would not be.
std::shared_ptr<void> claim_for_copy(std::size_t size, std::size_t most) {
  static std::atomic<std::size_t> claimed = 0;
  size = std::max(size, kSmallestAllocation);
  if (claimed + size > most) return nullptr;
  claimed += size;
  return {&claimed, [size](void*) { claimed -= size; }};
}

at::Tensor copy_of_number(const at::Tensor& number) {
  at::Tensor copy = number.clone();
  copy.unsafeGetTensorImpl()->set_wrapped_number(number.unsafeGetTensorImpl()->is_wrapped_number());
  return copy;
}

}  // namespace

Layout::Layout(const at::Tensor& tensor)
    : sizes(tensor.sizes()),
      strides(tensor.strides()),
      offset(tensor.storage_offset()),
      type(tensor.scalar_type()) {}

at::Tensor Layout::over(c10::Storage storage) const {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(type, at::kStrided, storage.device()));
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys,
                                                               c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

bool Recipe::suits(std::string_view name) { return std::ranges::count(kRepeatable, name) > 0; }

std::optional<Recipe> Recipe::of(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                 const torch::jit::Stack& arguments, const at::Tensor& result) {
  const Allocation* made = has_plain_values(result) ? sole_allocation(result) : nullptr;
  if (made == nullptr || !fills_its_storage(result, *made)) return std::nullopt;
  const DeviceMemory& device = *made->device;
  if (made->size * kBudgetPerResult < device.budget() || made->ordering.streams.size() > 1 ||
      made->ordering.streams.front() != device.current_stream()) {
    return std::nullopt;
  }

  const auto guard = below_all_modes();
  Recipe recipe{.op = op,
                .keys = keys.remove(c10::DispatchKey::PythonDispatcher),
                .device = result.device(),
                .layout = Layout(result),
                .work = made->size};
  recipe.arguments.resize(arguments.size());
  for (std::size_t at = op.schema().is_mutable() ? 1 : 0; at < arguments.size(); ++at) {
    if (!arguments[at].isTensor()) {
      recipe.arguments[at] = arguments[at];
    } else if (const at::Tensor& tensor = arguments[at].toTensor(); !tensor.defined()) {
      recipe.arguments[at] = at::Tensor();
    } else if (tensor.is_cpu() && tensor.dim() == 0 && !op.schema().is_mutable()) {
      recipe.arguments[at] = copy_of_number(tensor);
    } else if (!add_input(recipe, at, tensor, *made)) {
      return std::nullopt;
    }
  }
  // Integers are promoted to the default type, which may change.
  const auto is_floating = [](const Input& each) { return c10::isFloatingType(each.layout.type); };
  if (std::ranges::none_of(recipe.inputs, is_floating) && !op.schema().is_mutable()) {
    return std::nullopt;
  }
  if (recipe.calls > kMostCalls ||
      recipe.work > std::min(made->size * kMostWorkPerByte, device.budget() / kBudgetPerWork)) {
    return std::nullopt;
  }
  for (Input& input : recipe.inputs) {
    if (input.contents) continue;
    const c10::Storage& small = arguments[input.argument].toTensor().storage();
    input.claim = claim_for_copy(small.nbytes(), device.budget() / kBudgetPerCopies);
    if (!input.claim || !DeviceMemory::succeeds([&] { input.copy = copy_of(small); })) {
      return std::nullopt;
    }
  }
  return recipe;
}

c10::DataPtr Recipe::follow(c10::function_ref<void*(const Contents&)> memory_of) const {
  const auto guard = below_all_modes();
  torch::jit::Stack stack = arguments;
  for (const Input& input : inputs) {
    if (input.copy) {
      backend().allocator->recordStream(
          input.copy.data_ptr(), c10::impl::getDeviceGuardImpl(device.type())->getStream(device));
    }
    stack[input.argument] = input.layout.over(
        input.contents ? borrow(memory_of(*input.contents), input.contents->size, device)
                       : input.copy);
  }
  if (op.schema().is_mutable()) {
    const std::size_t size = c10::multiply_integers(layout.sizes) * c10::elementSize(layout.type);
    stack.front() = layout.over(new_bytes(size, device).storage());
  }
  op.redispatchBoxed(keys, &stack);
  const at::Tensor& result = stack.front().toTensor();
  TORCH_INTERNAL_ASSERT(result.scalar_type() == layout.type &&
                        result.strides() == c10::IntArrayRef(layout.strides));
  return result.storage().set_data_ptr(c10::DataPtr(nullptr, device));
}

const std::shared_ptr<Contents>& contents_of(Allocation& allocation) {
  if (!allocation.contents) {
    allocation.contents =
        std::make_shared<Contents>(Contents{.size = allocation.size, .home = &allocation});
  }
  return allocation.contents;
}

}  // namespace tierline::plugin
