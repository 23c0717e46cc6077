// Announces operators to the runtime, through a boxed kernel at BackendSelect. That key is below
// autograd and autocast, so it sees what really runs, and it is active on every thread.
//
// On the host an announcement is only a hint, and a fault puts right whatever is left out. A device
// has no faults: its kernels find what is announced here, and what they ask to write to.
#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "plugin.h"

namespace tierline::plugin {
namespace {

constexpr c10::DispatchKey kKey = c10::DispatchKey::BackendSelect;

thread_local TierlineScope* running_scope = nullptr;

class HostScope {
 public:
  HostScope() { running_scope = &scope_; }
  HostScope(const HostScope&) = delete;
  HostScope& operator=(const HostScope&) = delete;
  ~HostScope() {
    running_scope = nullptr;
    if (scope_.id != 0) tierline_end_operator(&scope_);
  }

  TierlineScope* get() { return &scope_; }

 private:
  TierlineScope scope_{};
};

// A lookup of a few rows, as for one token, costs less in faults than the whole table in reads.
bool looks_up_few_rows(c10::ArrayRef<c10::IValue> arguments) {
  constexpr std::size_t kBytesPerFault = std::size_t{8} << 20;
  const std::size_t faults = operand_of(arguments[0].toTensor()).size / kBytesPerFault;
  return faults > 0 && std::cmp_less(arguments[1].toTensor().numel(), faults);
}

class Announcer final : public c10::OperatorKernel {
 public:
  Announcer(const c10::OperatorName& name, bool on_host)
      : name_(c10::toString(name)), on_host_(on_host), lookup_(name_ == "aten::embedding") {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const bool host =
        on_host_ && running_scope == nullptr && keys.has_backend(c10::BackendComponent::CPUBit);
    const bool device = has_managed_device(keys);
    // The Python dispatcher is above every key, and is asked again at each redispatch.
    keys = keys & (c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kKey) |
                   c10::DispatchKeySet(c10::DispatchKey::PythonDispatcher));
    if (!host && !device) return op.redispatchBoxed(keys, stack);
    std::call_once(described_, [&] {
      id_ = tierline_operator_id(name_.c_str());
      splittable_ = is_splittable(op.schema());
    });
    const auto call = [&](torch::jit::Stack& group) {
      const auto run = [&] {
        return host ? announce(op, keys, group) : op.redispatchBoxed(keys, &group);
      };
      return device ? call_on_device(op, keys, name_, id_, group, run) : run();
    };
    return splittable_ ? call_in_groups(op.schema(), *stack, call) : call(*stack);
  }

 private:
  void announce(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                torch::jit::Stack& stack) const {
    c10::SmallVector<TierlineOperand, 8> operands;
    bool written = false;
    const auto add = [&](const c10::IValue& value) {
      if (!value.isTensor()) return;
      TierlineOperand operand = operand_of(value.toTensor());
      operand.written = written;
      if (operand.size > 0) operands.push_back(operand);
    };
    const std::vector<c10::Argument>& arguments = op.schema().arguments();
    const bool skip_table = lookup_ && looks_up_few_rows(torch::jit::last(stack, arguments.size()));
    for (std::size_t at = skip_table ? 1 : 0; at < arguments.size(); ++at) {
      const c10::IValue& value = torch::jit::peek(stack, at, arguments.size());
      written = is_written(arguments[at]);
      add(value);
      if (value.isTensorList() || value.isOptionalTensorList()) {
        std::ranges::for_each(value.toListRef(), add);
      }
    }
    HostScope scope;
    if (!operands.empty()) {
      tierline_begin_operator(scope.get(), id_, current_phase(), operands.data(), operands.size());
    }
    op.redispatchBoxed(keys, &stack);
  }

  std::string name_;
  bool on_host_;
  bool lookup_;
  std::once_flag described_;
  std::uint32_t id_ = 0;
  bool splittable_ = false;
};

bool mentions_tensor(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::TensorType ||
         std::ranges::any_of(type->containedTypes(), mentions_tensor);
}

bool is_tensor(const c10::Argument& argument) { return mentions_tensor(argument.type()); }

// Whether the operator may read or write the elements of its operands itself. One that may return
// a view, such as `contiguous`, copies through another operator when it has to.
bool may_touch_elements(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const std::string_view name = schema.name();
  if (std::ranges::none_of(schema.arguments(), is_tensor)) return false;
  if (!name.starts_with("aten::") || name.starts_with("aten::resize") ||
      name == "aten::_lazy_clone" || schema.overload_name() == "source_Storage_storage_offset") {
    return true;
  }
  const auto is_view = [](const c10::Argument& each) {
    return each.alias_info() != nullptr && !is_written(each);
  };
  const bool shape_only = name.ends_with("_like") || name.starts_with("aten::new_") ||
                          name.starts_with("aten::is_") || name == "aten::_unsafe_view" ||
                          name == "aten::record_stream";
  return !shape_only && std::ranges::none_of(schema.returns(), is_view) &&
         !op.hasTag(at::Tag::inplace_view);
}

// Those that only resize, or that give a number, read too little to be worth a hint.
bool is_worth_a_hint(const c10::FunctionSchema& schema) {
  const std::string_view name = schema.name();
  return !name.starts_with("aten::") ||
         (!name.starts_with("aten::resize") &&
          (schema.is_mutable() || std::ranges::any_of(schema.returns(), is_tensor)));
}

// Composites without a kernel of their own are made of operators that are announced.
bool has_own_kernel(const c10::OperatorHandle& op) {
  using Key = c10::DispatchKey;
  return !op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd) ||
         std::ranges::any_of(std::array{Key::CPU, Key::CUDA, Key::PrivateUse1},
                             [&](Key key) { return op.hasKernelForDispatchKey(key); });
}

// The dispatcher calls this under its own lock, so kernels are registered later.
class Watcher final : public c10::OpRegistrationListener {
 public:
  void onOperatorRegistered(const c10::OperatorHandle& op) override {
    const std::scoped_lock lock(news_mutex_);
    news_.push_back(op.operator_name());
    has_news_ = true;
  }
  void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override {}

  void catch_up() {
    if (!has_news_.load(std::memory_order_relaxed)) return;
    const std::unique_lock busy(kernels_mutex_, std::try_to_lock);
    if (!busy) return;
    std::vector<c10::OperatorName> names;
    {
      const std::scoped_lock lock(news_mutex_);
      names.swap(news_);
      has_news_ = false;
    }
    for (const c10::OperatorName& name : names) watch(name);
  }

 private:
  // Safe while other threads dispatch: they skip this key until its kernel is in place.
  void watch(const c10::OperatorName& name) {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || op->hasKernelForDispatchKey(kKey) || !has_own_kernel(*op) ||
        !may_touch_elements(*op)) {
      return;
    }
    kernels_.push_back(dispatcher.registerImpl(
        name, kKey,
        c10::KernelFunction::makeFromBoxedKernel(c10::BoxedKernel::makeFromFunctor(
            std::make_unique<Announcer>(name, is_worth_a_hint(op->schema())))),
        std::nullopt, nullptr, "tierline"));
  }

  std::atomic<bool> has_news_ = false;
  std::mutex news_mutex_;
  std::vector<c10::OperatorName> news_;
  std::mutex kernels_mutex_;
  std::vector<c10::RegistrationHandleRAII> kernels_;
};

}  // namespace

void watch_operators() {
  static Watcher* const watcher = [] {
    auto owned = std::make_unique<Watcher>();
    Watcher* borrowed = owned.get();
    // Never destroyed: operators run until the very end of the process.
    [[maybe_unused]] static const auto* const registration = new c10::RegistrationHandleRAII(
        c10::Dispatcher::singleton().addRegistrationListener(std::move(owned)));
    return borrowed;
  }();
  watcher->catch_up();
}

TierlineScope* current_scope() { return running_scope; }

bool is_trainable(const at::TensorBase& tensor) {
  if (!tensor.requires_grad()) return false;
  const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
  return base.requires_grad() && base.is_leaf();
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

TierlineOperand operand_of(const at::TensorBase& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  // Subclasses and symbolic shapes have no plain memory, and their accessors may call Python.
  constexpr c10::DispatchKeySet kOpaque(
      {c10::DispatchKey::Python, c10::DispatchKey::Functionalize, c10::DispatchKey::NestedTensor});
  if (!impl.key_set().has(c10::DispatchKey::CPU) || impl.key_set().has_any(kOpaque) ||
      !impl.has_storage() || impl.has_symbolic_sizes_strides()) {
    return {};
  }
  const auto* base = static_cast<const char*>(
      impl.unsafe_storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get());
  if (!tierline_movable(base) || impl.numel() == 0) return {};

  std::int64_t last = 0;
  for (std::size_t dim = 0; dim < impl.sizes().size(); ++dim) {
    last += (impl.sizes()[dim] - 1) * impl.strides()[dim];
  }
  return {.address = base + (static_cast<std::size_t>(impl.storage_offset()) * impl.itemsize()),
          .size = static_cast<std::size_t>(last + 1) * impl.itemsize(),
          .trainable = is_trainable(tensor)};
}

}  // namespace tierline::plugin
