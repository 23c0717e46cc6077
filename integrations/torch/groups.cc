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

// Where each group ends, or nothing if the call is to run whole.
std::vector<std::size_t> group_ends(c10::ArrayRef<c10::IValue> arguments) {
  std::vector<std::size_t> sizes;
  for (const c10::IValue& argument : arguments) {
    // An empty list is state that is not in use, such as that of AMSGrad.
    if (!argument.isList() || argument.toListRef().empty()) continue;
    const c10::ArrayRef<c10::IValue> list = argument.toListRef();
    if (sizes.empty()) sizes.resize(list.size());
    // The operator reports that itself.
    if (list.size() != sizes.size()) return {};
    for (std::size_t at = 0; at < list.size(); ++at) {
      if (list[at].isTensor()) sizes[at] += operand_of(list[at].toTensor()).size;
    }
  }
  std::vector<std::size_t> ends;
  const std::size_t most = tierline_group_size();
  std::size_t group = 0;
  for (std::size_t at = 0; at < sizes.size(); ++at) {
    if (group > 0 && group + sizes[at] > most) {
      ends.push_back(at);
      group = 0;
    }
    group += sizes[at];
  }
  if (!ends.empty()) ends.push_back(sizes.size());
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
  if (!name.starts_with("aten::_foreach_") && !name.starts_with("aten::_fused_")) return false;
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
