// Runs an operator with its device operands resident, and takes on the storages that it makes.
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "device_recipe.h"
#include "device_scopes.h"
#include "plugin.h"

namespace tierline::plugin {
namespace {

void collect(const c10::IValue& value, bool written, DeviceOperands& into) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return;
    collect_storages(*tensor.unsafeGetTensorImpl(), {nullptr, is_trainable(tensor), written}, into);
  } else if (value.isStorage()) {
    c10::StorageImpl* storage = value.toStorage().unsafeGetStorageImpl();
    if (storage->device_type() == backend().calls->type) into.push_back({storage});
  } else if (value.isList() && !value.isIntList()) {
    for (const c10::IValue& each : value.toListRef()) collect(each, written, into);
  }
}

bool are_large(const DeviceOperands& operands) {
  constexpr std::size_t kLargeShare = 16;
  std::size_t sum = 0;
  for (const DeviceOperand& each : operands) sum += each.storage->nbytes();
  return sum > DeviceMemory::latest_budget() / kLargeShare;
}

c10::IValue as_meta(const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    return at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kMeta));
  }
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& each : value.toListRef()) list.push_back(as_meta(each));
  return list;
}

std::size_t bytes_in(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() ? value.toTensor().nbytes() : 0;
  std::size_t sum = 0;
  if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) sum += bytes_in(each);
  }
  return sum;
}

// Zero if that cannot be told without running it.
std::size_t size_of_results(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (!std::string_view(schema.name()).starts_with("aten::")) return 0;
  try {
    torch::jit::Stack shapes;
    for (const c10::IValue& each : torch::jit::last(stack, schema.arguments().size())) {
      shapes.push_back(as_meta(each));
    }
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &shapes);
    std::size_t sum = 0;
    for (std::size_t at = 0; at < shapes.size(); ++at) {
      if (schema.returns()[at].alias_info() == nullptr) sum += bytes_in(shapes[at]);
    }
    return sum;
  } catch (const std::exception&) {
    return 0;
  }
}

template <typename Op, typename... Arguments>
at::Tensor make_empty(std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                      std::optional<at::Device> device, Arguments... arguments) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(type, layout, device));
  if (!device || !is_managed_device(device->type())) return Op::redispatch(keys, arguments...);
  static const auto* const name = new std::string("aten::empty");
  const DeviceCall call(*name, DeviceCall::Kind::kEmpty);
  at::Tensor made = Op::redispatch(keys, arguments...);
  DeviceOperands results;
  if (DeviceCall::has_allocated()) collect_storages(*made.unsafeGetTensorImpl(), {}, results);
  DeviceCall::adopt(results);
  return made;
}

at::Tensor empty(c10::SymIntArrayRef size, std::optional<at::ScalarType> type,
                 std::optional<at::Layout> layout, std::optional<at::Device> device,
                 std::optional<bool> pinned, std::optional<at::MemoryFormat> format) {
  return make_empty<at::_ops::empty_memory_format>(type, layout, device, size, type, layout, device,
                                                   pinned, format);
}

at::Tensor empty_strided(c10::SymIntArrayRef size, c10::SymIntArrayRef stride,
                         std::optional<at::ScalarType> type, std::optional<at::Layout> layout,
                         std::optional<at::Device> device, std::optional<bool> pinned) {
  return make_empty<at::_ops::empty_strided>(type, layout, device, size, stride, type, layout,
                                             device, pinned);
}

void offer_recipe(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  const torch::jit::Stack& arguments, const at::Tensor& result) {
  const DeviceLock lock;
  if (std::optional<Recipe> recipe = Recipe::of(op, keys, arguments, result)) {
    Allocation& made = *find_allocation(*result.storage().unsafeGetStorageImpl());
    made.device->offer(made, std::move(*recipe));
  }
}

DeviceCall::Kind kind_of(std::string_view name) {
  if (name.starts_with("c10d::")) return DeviceCall::Kind::kCollective;
  if (name.starts_with("symm_mem::")) return DeviceCall::Kind::kPinning;
  return name == "aten::_lazy_clone" ? DeviceCall::Kind::kSharing : DeviceCall::Kind::kPlain;
}

}  // namespace

bool is_managed_device(c10::DeviceType type) {
  return managing_devices() && type == backend().calls->type && !DeviceLock::must_stand_aside();
}

bool has_managed_device(c10::DispatchKeySet keys) {
  if (!managing_devices()) return false;
  static const c10::BackendComponent kBit =
      c10::toBackendComponent(c10::computeDispatchKey({}, {}, backend().calls->type));
  return keys.has_backend(kBit) && !DeviceLock::must_stand_aside();
}

void call_on_device(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    const std::string& name, std::uint32_t id, torch::jit::Stack& stack,
                    c10::function_ref<void()> run) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  // Deterministic mode fills what `empty` returns.
  if (DeviceCall::has_promised()) return torch::jit::drop(stack, arguments.size() - 1);

  DeviceOperands operands;
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    collect(torch::jit::peek(stack, at, arguments.size()), is_written(arguments[at]), operands);
  }
  // Two that each fit need not fit together. The limit is for one that waits for another thread.
  static auto* const turn = new std::timed_mutex;
  std::unique_lock alone(*turn, std::defer_lock);
  DeviceCall call(name, kind_of(name));
  const bool large = call.is_outermost() && are_large(operands);
  const bool repeatable = call.is_outermost() && DeviceMemory::any_pressed() &&
                          current_phase() == kTierlineForward && Recipe::suits(name);
  // A kernel consumes its arguments, which a recipe or the account of a shortage needs.
  torch::jit::Stack kept;
  if (large || repeatable) kept = torch::jit::last(stack, arguments.size()).vec();
  if (large) std::ignore = alone.try_lock_for(std::chrono::seconds(1));
  bool began = false;
  try {
    call.begin(id, operands);
    began = true;
    run();
  } catch (const Shortage& shortage) {
    if (!call.is_outermost()) throw;
    const std::size_t results = kept.empty() ? 0 : size_of_results(op, kept);
    const std::size_t to_come = results - std::min(results, DeviceCall::allocated_bytes());
    const DeviceLock lock;
    shortage.device->fail(name, began ? std::max(shortage.more, to_come) : shortage.more + to_come);
  }
  const c10::ArrayRef<c10::IValue> results = torch::jit::last(stack, op.schema().returns().size());
  call.end(results);
  if (DeviceCall::has_allocated()) {
    operands.clear();
    for (const c10::IValue& result : results) collect(result, false, operands);
    DeviceCall::adopt(operands);
  }
  if (repeatable) offer_recipe(op, keys, kept, results.front().toTensor());
}

double device_share(const at::TensorBase& tensor) {
  if (!tensor.defined() || !is_managed_device(tensor.device().type()) || !tensor.has_storage()) {
    return 0;
  }
  const DeviceLock lock;
  const std::size_t budget = device_memory(tensor.device().index()).budget();
  return static_cast<double>(tensor.storage().nbytes()) / static_cast<double>(budget);
}

void watch_empty_tensors() {
  // Their kernels at this key only choose the backend. Torch warns that they are being replaced.
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  // Never destroyed: operators run until the very end of the process.
  static auto* const library = new torch::Library(
      torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
  library->impl("empty.memory_format", TORCH_FN(empty));
  library->impl("empty_strided", TORCH_FN(empty_strided));
}

}  // namespace tierline::plugin
