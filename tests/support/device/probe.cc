#include "probe.h"

#include <ATen/CPUGeneratorImpl.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <sstream>

#include "streams.h"
#include "workers.h"

namespace sim {
namespace {

// Fresh pages, which take no memory while they are only read.
c10::DataPtr zeros(std::size_t size) {
  ++size;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  TORCH_CHECK(pages != MAP_FAILED, "sim: no memory for a probe of ", size, " bytes");
  using Pages = std::span<char>;
  const auto unmap = [](void* context) {
    const std::unique_ptr<Pages> owned(static_cast<Pages*>(context));
    munmap(owned->data(), owned->size());
  };
  return {pages, new Pages(static_cast<char*>(pages), size), unmap, c10::DeviceType::CPU};
}

at::Tensor shape_of(const at::Tensor& tensor) { return host_view(tensor, nullptr); }

Outcome try_out(const c10::OperatorHandle& op, const torch::jit::Stack& arguments, bool with_data) {
  const c10::FunctionSchema& schema = op.schema();
  if (with_data) workers::drain(current_stream());
  torch::jit::Stack stack;
  Outcome outcome;
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    const bool real = with_data && !is_written(schema, arguments, at);
    stack.push_back(map_tensors(arguments[at], [&](const at::Tensor& tensor) {
      if (tensor.is_cpu()) return tensor;
      void* address = real ? address_of(tensor, false) : nullptr;
      at::Tensor view = real && is_reachable(address, extent(tensor))
                            ? host_view(tensor, address)
                            : host_view(tensor, zeros(extent(tensor)));
      if (schema.arguments()[at].is_out()) outcome.outs.push_back(view);
      return view;
    }));
    if (schema.arguments()[at].name() == "generator") stack[at] = at::detail::createCPUGenerator();
    if (stack[at].isDevice()) stack[at] = c10::Device(c10::DeviceType::CPU);
  }
  run_on_cpu(op, stack);
  for (const c10::IValue& result : stack) outcome.results.push_back(map_tensors(result, shape_of));
  for (at::Tensor& out : outcome.outs) out = shape_of(out);
  return outcome;
}

// Floating-point values are left out where they cannot affect a shape: they change at every step.
void describe(std::ostream& key, const c10::IValue& value, bool with_reals) {
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    key << tensor.scalar_type() << tensor.sizes() << tensor.strides() << tensor.is_cpu()
        << tensor.unsafeGetTensorImpl()->is_wrapped_number();
  } else if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) describe(key, each, with_reals);
  } else if (value.isInt() || value.isBool() || value.isString() ||
             (value.isDouble() && with_reals)) {
    key << value;
  } else {
    key << value.tagKind();
  }
  key << ';';
}

}  // namespace

bool depends_on_data(const c10::OperatorHandle& op, const torch::jit::Stack& arguments) {
  if (op.schema().name() == "aten::index") {
    return std::ranges::any_of(arguments[1].toListRef(), [](const c10::IValue& index) {
      return index.isTensor() && index.toTensor().defined() && index.toTensor().itemsize() == 1;
    });
  }
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
}

bool is_written(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments,
                std::size_t at) {
  const c10::Argument& argument = schema.arguments()[at];
  if (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) return true;
  if (!argument.name().starts_with("running_")) return false;
  if (schema.name() == "aten::batch_norm_update_stats") return true;
  return schema.name() == "aten::native_batch_norm" &&
         arguments[*schema.argumentIndexWithName("training")].toBool();
}

Outcome probe(const c10::OperatorHandle& op, const torch::jit::Stack& arguments) {
  if (depends_on_data(op, arguments)) return try_out(op, arguments, /*with_data=*/true);

  std::ostringstream key;
  key << op.operator_name() << c10::get_default_dtype_as_scalartype();
  const bool with_reals = op.schema().name().ends_with("range");
  for (const c10::IValue& argument : arguments) describe(key, argument, with_reals);

  static std::mutex mutex;
  static auto& known = *new std::map<std::string, Outcome>;
  std::unique_lock lock(mutex);
  if (const auto found = known.find(key.str()); found != known.end()) return found->second;
  lock.unlock();
  Outcome outcome;
  try {
    // Zeros let the host stay ahead of the stream.
    outcome = try_out(op, arguments, /*with_data=*/false);
  } catch (const std::exception&) {
    outcome = try_out(op, arguments, /*with_data=*/true);
  }
  lock.lock();
  return known[key.str()] = outcome;
}

}  // namespace sim
