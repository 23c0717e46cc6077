// One _foreach_* or _fused_* call names every parameter and its state at once. Run in groups, it
// gives the same bits, and the runtime can fetch one group while the one before is computed.
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "plugin.h"

namespace tierline::plugin {
namespace {

bool is_list(const c10::Argument& argument) {
  return argument.type()->kind() == c10::TypeKind::ListType;
}

constexpr double kGroupsPerDeviceBudget = 16;

// A device takes a faster way, which may round differently, if all positions are alike in this.
bool is_alike(const at::Tensor& tensor, const at::Tensor& first_in_list,
              const at::Tensor& first_at_position) {
  return tensor.dtype() == first_in_list.dtype() && tensor.device() == first_in_list.device() &&
         tensor.is_non_overlapping_and_dense() &&
         (tensor.numel() == 1 || (tensor.is_contiguous() && first_at_position.is_contiguous()) ||
          tensor.strides() == first_at_position.strides());
}

// Where each group ends, or nothing if the call is to run whole.
std::vector<std::size_t> group_ends(c10::ArrayRef<c10::IValue> arguments) {
  if (arguments.front().toListRef().empty()) return {};
  const c10::ArrayRef<c10::IValue> leading = arguments.front().toListRef();
  const auto host_group = static_cast<double>(tierline_group_size());
  std::vector<double> shares(leading.size());  // Of a group.
  for (const c10::IValue& argument : arguments) {
    // An empty list is state that is not in use, such as that of AMSGrad.
    if (!argument.isList() || argument.toListRef().empty()) continue;
    const c10::ArrayRef<c10::IValue> list = argument.toListRef();
    // The operator reports that itself.
    if (list.size() != shares.size()) return {};
    for (std::size_t at = 0; at < list.size() && list[at].isTensor(); ++at) {
      const at::Tensor& tensor = list[at].toTensor();
      const double on_device = device_share(tensor) * kGroupsPerDeviceBudget;
      if (on_device > 0 && !is_alike(tensor, list[0].toTensor(), leading[at].toTensor())) return {};
      shares[at] += on_device + (static_cast<double>(operand_of(tensor).size) / host_group);
    }
  }
  std::vector<std::size_t> ends;
  double group = 0;
  for (std::size_t at = 0; at < shares.size(); ++at) {
    if (group > 0 && group + shares[at] > 1) {
      ends.push_back(at);
      group = 0;
    }
    group += shares[at];
  }
  if (!ends.empty()) ends.push_back(shares.size());
  return ends;
}

c10::IValue slice(const c10::IValue& argument, std::size_t begin, std::size_t end) {
  if (!argument.isList() || argument.toListRef().empty()) return argument;
  c10::impl::GenericList list(argument.toList().elementType());
  for (const c10::IValue& each : argument.toListRef().slice(begin, end - begin))
    list.push_back(each);
  return list;
}

}  // namespace

bool is_splittable(const c10::FunctionSchema& schema) {
  const std::string_view name = schema.name();
  if (!name.starts_with("aten::_foreach_") && !name.starts_with("aten::_fused_") &&
      name != "aten::_amp_foreach_non_finite_check_and_unscale_") {
    return false;
  }
  // Some overloads take one tensor that holds a scalar for each position.
  const auto has_positions = [](const c10::Argument& each) {
    return each.name() == "scalars" && !is_list(each);
  };
  return is_list(schema.arguments().front()) && std::ranges::all_of(schema.returns(), is_list) &&
         std::ranges::none_of(schema.arguments(), has_positions) &&
         std::ranges::none_of(schema.arguments(), [](const c10::Argument& each) {
           return is_list(each) && each.type()->containedType(0)->kind() == c10::TypeKind::IntType;
         });
}

void call_in_groups(const c10::FunctionSchema& schema, torch::jit::Stack& stack,
                    const std::function<void(torch::jit::Stack&)>& call) {
  const std::size_t count = schema.arguments().size();
  const std::vector<std::size_t> ends = group_ends(torch::jit::last(stack, count));
  if (ends.empty()) return call(stack);

  const std::vector<c10::IValue> arguments = torch::jit::pop(stack, count);
  torch::jit::Stack results;
  std::size_t begin = 0;
  for (const std::size_t end : ends) {
    torch::jit::Stack group;
    for (const c10::IValue& argument : arguments) group.push_back(slice(argument, begin, end));
    call(group);
    if (begin == 0)
      results = std::move(group);
    else {
      for (std::size_t at = 0; at < group.size(); ++at)
        results[at].toList().append(group[at].toList());
    }
    begin = end;
  }
  stack.insert(stack.end(), results.begin(), results.end());
}

}  // namespace tierline::plugin
