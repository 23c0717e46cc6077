// Queues an operator's CPU kernel on the current stream. Like a real kernel it gets bare addresses,
// and keeps nothing on the device alive.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>

#include "probe.h"
#include "streams.h"
#include "tensors.h"

namespace sim {
namespace {

double flops_of(std::string_view name, const torch::jit::Stack& arguments,
                const torch::jit::Stack& results) {
  const auto count = [](const c10::IValue& each) { return double(each.toTensor().numel()); };
  const auto size = [&](int at, int dim) { return double(arguments[at].toTensor().size(dim)); };
  const auto filter = [&](int at) { return count(arguments[at]) / std::max(size(at, 0), 1.0); };
  name.remove_prefix(std::string_view("aten::").size());
  if (name.ends_with('_')) name.remove_suffix(1);
  if (name == "mm" || name == "bmm") return 2 * count(results[0]) * size(0, -1);
  if (name == "addmm" || name == "baddbmm") return 2 * count(results[0]) * size(1, -1);
  if (name.starts_with("_scaled_dot_product_flash_attention_for_cpu")) {
    const bool backward = name.ends_with("_backward");
    const bool causal = arguments[backward ? 7 : 4].toBool();
    const int query = backward ? 1 : 0;
    return (backward ? 10 : 4) * count(arguments[query]) * size(query + 1, -2) / (causal ? 2 : 1);
  }
  if (name == "convolution") {
    const bool transposed = arguments[6].toBool();
    return 2 * count(transposed ? arguments[0] : results[0]) * filter(1);
  }
  if (name == "convolution_backward") {
    const bool transposed = arguments[7].toBool();
    const c10::ArrayRef<c10::IValue> wanted = arguments[10].toListRef();
    const int products = int{wanted[0].toBool()} + int{wanted[1].toBool()};
    return 2 * count(arguments[transposed ? 1 : 0]) * filter(2) * products;
  }
  return 0;
}

// A generator for this call alone, so that its numbers do not depend on when it runs.
at::Generator split_off(const c10::IValue& given) {
  at::Generator parent =
      given.isNone() ? at::detail::getDefaultCPUGenerator() : given.toGenerator();
  const std::scoped_lock lock(parent.mutex());
  return at::detail::createCPUGenerator(
      at::check_generator<at::CPUGeneratorImpl>(parent)->random64());
}

// Scalars and indices may be on the host, which is free to change them once the call returns.
at::Tensor snapshot(const at::Tensor& tensor) {
  c10::DataPtr data = c10::GetDefaultCPUAllocator()->allocate(extent(tensor));
  if (tensor.numel() > 0) std::memcpy(data.get(), tensor.const_data_ptr(), extent(tensor));
  return host_view(tensor, std::move(data));
}

void require_device(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments) {
  for (std::size_t at = 0; at < arguments.size(); ++at) {
    if (arguments[at].isOptionalTensorList()) continue;
    map_tensors(arguments[at], [&](const at::Tensor& tensor) {
      const bool scalar = tensor.dim() == 0 && !is_written(schema, arguments, at);
      TORCH_CHECK(!tensor.is_cpu() || scalar, "Expected all tensors to be on the same device, but ",
                  schema.arguments()[at].name(), " of ", schema.name(), " is on the CPU");
      return tensor;
    });
  }
}

// Resizes the `out` arguments and allocates the new results.
torch::jit::Stack prepare_results(const c10::OperatorHandle& op,
                                  const torch::jit::Stack& arguments) {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const std::vector<c10::Argument>& returns = op.schema().returns();
  const auto is_new = [](const c10::Argument& each) { return each.alias_info() == nullptr; };
  Outcome outcome;
  if (std::ranges::any_of(returns, is_new) ||
      std::ranges::any_of(parameters, &c10::Argument::is_out)) {
    outcome = probe(op, arguments);
  }
  auto shape = outcome.outs.begin();
  for (std::size_t at = 0; at < parameters.size(); ++at) {
    if (!parameters[at].is_out()) continue;
    map_tensors(arguments[at], [&](const at::Tensor& out) {
      reshape_like(out, *shape++);
      return out;
    });
  }
  torch::jit::Stack results;
  for (const c10::Argument& each : returns) {
    const auto is_alias = [&](const c10::Argument& parameter) {
      return parameter.alias_info() != nullptr && *parameter.alias_info() == *each.alias_info();
    };
    results.push_back(
        is_new(each) ? map_tensors(outcome.results[results.size()], allocate_like)
                     : arguments[std::ranges::find_if(parameters, is_alias) - parameters.begin()]);
  }
  return results;
}

void compute(const c10::OperatorHandle& op, torch::jit::Stack stack,
             const std::vector<at::Tensor>& targets) {
  at::internal::lazy_init_num_threads();
  run_on_cpu(op, stack);
  auto target = targets.begin();
  for (std::size_t at = 0; at < stack.size(); ++at) {
    if (op.schema().returns()[at].alias_info() != nullptr) continue;
    map_tensors(stack[at], [&](const at::Tensor& result) {
      TORCH_CHECK(target != targets.end() && result.sizes() == target->sizes() &&
                      result.strides() == target->strides() && result.dtype() == target->dtype(),
                  "a result differs in shape from that of the probe");
      copy_bytes(target->mutable_data_ptr(), result.const_data_ptr(), extent(result));
      ++target;
      return result;
    });
  }
}

}  // namespace

void launch(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const torch::jit::Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  require_device(schema, arguments);
  // Addresses are taken last, because an allocation may move other tensors.
  const torch::jit::Stack results = prepare_results(op, arguments);

  Work work{.name = schema.name().c_str(), .flops = flops_of(schema.name(), arguments, results)};
  const auto use = [&](const at::Tensor& tensor, bool written) {
    if (tensor.is_cpu()) return snapshot(tensor);
    void* address = address_of(tensor, written);
    work.accesses.push_back({address, extent(tensor), written});
    work.bytes += std::min(extent(tensor), tensor.nbytes());
    return host_view(tensor, address);
  };
  torch::jit::Stack views(arguments.size());
  // What is written goes first: mutable access may move a storage that is also read.
  for (const bool written : {true, false}) {
    for (std::size_t at = 0; at < arguments.size(); ++at) {
      if (is_written(schema, arguments, at) != written) continue;
      views[at] = map_tensors(arguments[at], [&](const auto& each) { return use(each, written); });
      if (schema.arguments()[at].name() == "generator") views[at] = split_off(arguments[at]);
      if (views[at].isDevice()) views[at] = c10::Device(c10::DeviceType::CPU);
    }
  }
  std::vector<at::Tensor> targets;
  for (std::size_t at = 0; at < results.size(); ++at) {
    if (schema.returns()[at].alias_info() != nullptr) continue;
    map_tensors(results[at],
                [&](const auto& each) { return targets.emplace_back(use(each, true)); });
  }

  work.body = [op, views = std::move(views), targets = std::move(targets)] {
    compute(op, views, targets);
  };
  submit(current_stream(), std::move(work));
  if (depends_on_data(op, arguments)) synchronize(mark(current_stream()));
  stack->insert(stack->end(), results.begin(), results.end());
}

}  // namespace sim
