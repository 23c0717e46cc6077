// The state of a torch::nn::Module.
#include <ATen/core/jit_type.h>
#include <c10/core/GradMode.h>
#include <c10/util/StringUtil.h>
#include <torch/nn/module.h>

#include "checkpoint.h"
#include "tree.h"

namespace tierline {

c10::impl::GenericDict dict(std::initializer_list<std::pair<std::string, c10::IValue>> entries) {
  c10::impl::GenericDict made(c10::StringType::get(), c10::AnyType::get());
  for (const auto& [name, value] : entries) made.insert_or_assign(name, value);
  return made;
}

c10::impl::GenericDict state_dict(const torch::nn::Module& module) {
  c10::impl::GenericDict made(c10::StringType::get(), c10::TensorType::get());
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    // Unlike detach, variable_data is no operator, and so fetches nothing.
    for (const auto& each : tensors) made.insert(each.key(), each.value().variable_data());
  }
  return made;
}

void load_state_dict(torch::nn::Module& module, const c10::IValue& state) {
  const auto misfit = [](const auto&... words) {
    return Error(c10::str("the state does not fit the module: ", words..., "."));
  };
  if (!state.isGenericDict()) throw misfit("it is of type ", state.tagKind(), ", and no dict");
  const c10::impl::GenericDict given = state.toGenericDict();
  auto own = module.named_parameters();
  own.update(module.named_buffers());

  for (const auto& each : own) {
    const std::string place = plugin::checkpoint::describe({each.key()});
    if (!given.contains(each.key())) throw misfit(place, " is missing");
    const c10::IValue value = given.at(each.key());
    if (!value.isTensor() || !value.toTensor().defined()) throw misfit(place, " is no tensor");
    if (value.toTensor().sizes() != each.value().sizes()) {
      throw misfit(place, " has the shape ", value.toTensor().sizes(), ", not ",
                   each.value().sizes());
    }
  }
  for (const auto& entry : given) {
    if (!entry.key().isString() || !own.contains(entry.key().toStringRef())) {
      throw misfit("it has no place for ", plugin::checkpoint::describe({entry.key()}));
    }
  }
  const c10::NoGradGuard no_grad;
  for (const auto& each : own) each.value().copy_(given.at(each.key()).toTensor());
}

}  // namespace tierline
