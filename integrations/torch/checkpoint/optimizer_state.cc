// The state of a torch::optim::Optimizer. Its `save` and `load` work on archives, which hold
// tensors by reference until they are written to a file. Here an archive becomes nested dicts
// instead.
#include <ATen/core/jit_type.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include <cstdint>
#include <string>
#include <utility>

#include "../optim/optim.h"
#include "checkpoint.h"
#include "tree.h"

namespace tierline::plugin::checkpoint {
namespace {

using c10::impl::GenericDict;
using c10::impl::GenericList;
using torch::serialize::InputArchive;
using torch::serialize::OutputArchive;

// An archive's contents are private, and its only public way in or out copies every tensor. An
// explicit instantiation may name a private member.
torch::jit::Module& contents_of(InputArchive& archive);
torch::jit::Module& contents_of(OutputArchive& archive);
template <typename Archive, torch::jit::Module Archive::* Member>
struct Opened {
  friend torch::jit::Module& contents_of(Archive& archive) { return archive.*Member; }
};
template struct Opened<InputArchive, &InputArchive::module_>;
template struct Opened<OutputArchive, &OutputArchive::module_>;

GenericDict from_archive(const c10::ivalue::Object& archive) {
  GenericDict made = tierline::dict({});
  for (std::size_t slot = 0; slot < archive.slots().size(); ++slot) {
    const std::string name = archive.type()->getAttributeName(slot);
    const c10::IValue& value = archive.getSlot(slot);
    if (value.isGenericDict()) {
      throw Error("the optimizer saves \"" + name +
                  "\" as a dict; write a nested archive instead.");
    }
    made.insert(name, value.isObject() ? from_archive(value.toObjectRef()) : value);
  }
  return made;
}

// A checkpoint keeps neither the type of an empty list nor that of an undefined tensor, and LBFGS
// has both. Any other value is returned as it is.
c10::IValue as_tensor_list(const c10::IValue& value) {
  if (!value.isList()) return value;
  c10::List<at::Tensor> tensors;
  for (const c10::IValue& item : value.toListRef()) {
    if (!item.isTensor() && !item.isNone()) return value;
    tensors.push_back(item.isNone() ? at::Tensor() : item.toTensor());
  }
  return tensors;
}

void to_archive(const GenericDict& given, OutputArchive& archive) {
  for (const auto& entry : given) {
    const std::string& name = entry.key().toStringRef();
    if (entry.value().isGenericDict()) {
      OutputArchive nested(archive.compilation_unit());
      to_archive(entry.value().toGenericDict(), nested);
      archive.write(name, nested);
    } else {
      archive.write(name, as_tensor_list(entry.value()));
    }
  }
}

// The layout of torch::optim::serialize, which names parameters by their addresses.
bool is_standard(const GenericDict& state) {
  return state.contains("pytorch_version") && state.contains("state") &&
         state.contains("param_groups");
}

std::string numbered(const char* prefix, std::size_t number) {
  return prefix + std::to_string(number);
}

void name_by_position(const GenericDict& state, const torch::optim::Optimizer& optimizer) {
  const GenericDict by_address = state.at("state").toGenericDict();
  const GenericDict saved_groups = state.at("param_groups").toGenericDict();
  const GenericDict by_position(c10::IntType::get(), c10::AnyType::get());
  const GenericList groups(c10::AnyType::get());
  std::int64_t position = 0;
  for (const torch::optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    const GenericDict saved =
        saved_groups.at(numbered("param_groups/", groups.size())).toGenericDict();
    const c10::List<std::int64_t> positions;
    for (std::size_t at = 0; at < group.params().size(); ++at, ++position) {
      const c10::IValue address = saved.at(numbered("params/", at));
      if (by_address.contains(address)) by_position.insert(position, by_address.at(address));
      positions.push_back(position);
    }
    const GenericDict options = saved.at("options").toGenericDict();
    options.insert("params", positions);
    groups.push_back(options);
  }
  state.insert_or_assign("state", by_position);
  state.insert_or_assign("param_groups", groups);
}

c10::IValue moved_to(const c10::IValue& given, c10::Device device) {
  if (given.isTensor()) return given.toTensor().defined() ? given.toTensor().to(device) : given;
  if (given.isGenericDict()) {
    const GenericDict made = tierline::dict({});
    for (const auto& entry : given.toGenericDict()) {
      made.insert(entry.key(), moved_to(entry.value(), device));
    }
    return made;
  }
  if (!given.isList()) return given;
  const GenericList made(given.toList().elementType());
  for (const c10::IValue& item : given.toListRef()) made.push_back(moved_to(item, device));
  return made;
}

void require_count(const char* what, std::size_t given, std::size_t own) {
  if (given == own) return;
  throw Error(c10::str("its number of ", what, " is ", given, ", not ", own, "."));
}

// libtorch would report a missing option as a fault of its own.
void require_options(const GenericDict& given, const GenericDict& own) {
  for (const auto& entry : own) {
    if (given.contains(entry.key())) continue;
    throw Error("it has no \"" + entry.key().toStringRef() + "\", so it is of another kind.");
  }
}

// The opposite of name_by_position. To `load`, any distinct numbers will do as addresses.
GenericDict name_by_address(const GenericDict& state, const GenericDict& own,
                            const torch::optim::Optimizer& optimizer) {
  if (!is_standard(state)) throw Error("it is not from tierline::state_dict of an optimizer.");
  const auto count = [](std::size_t size) {
    return at::scalar_tensor(static_cast<std::int64_t>(size), c10::kLong);
  };
  const GenericDict by_position = state.at("state").toGenericDict();
  const GenericList groups = state.at("param_groups").toList();
  require_count("parameter groups", groups.size(), optimizer.param_groups().size());
  const GenericDict by_address = tierline::dict({});
  const GenericDict saved_groups = tierline::dict({{"param_groups/size", count(groups.size())}});
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const std::vector<at::Tensor>& parameters = optimizer.param_groups()[group].params();
    const GenericDict options = groups.get(group).toGenericDict().copy();
    require_options(options, own.at("param_groups").toList().get(group).toGenericDict());
    const GenericList positions = options.at("params").toList();
    require_count("parameters in a group", positions.size(), parameters.size());
    static_cast<void>(options.erase("params"));
    const GenericDict saved =
        tierline::dict({{"params/size", count(parameters.size())}, {"options", options}});
    for (std::size_t at = 0; at < parameters.size(); ++at) {
      const c10::IValue& position = positions.get(at);
      const std::string address = std::to_string(position.toInt());
      saved.insert(numbered("params/", at), address);
      if (!by_position.contains(position)) continue;
      const bool on_host = dynamic_cast<const tierline::optim::Clipping*>(&optimizer) != nullptr;
      const c10::Device device = on_host ? at::kCPU : parameters[at].device();
      by_address.insert(address, moved_to(by_position.at(position), device));
    }
    saved_groups.insert(numbered("param_groups/", group), saved);
  }
  GenericDict made = state.copy();
  made.insert_or_assign("state", by_address);
  made.insert_or_assign("param_groups", saved_groups);
  return made;
}

GenericDict save_optimizer(const torch::optim::Optimizer& optimizer) {
  OutputArchive archive;
  optimizer.save(archive);
  GenericDict state = from_archive(*contents_of(archive)._ivalue());
  if (is_standard(state)) name_by_position(state, optimizer);
  return state;
}

void load_optimizer(torch::optim::Optimizer& optimizer, const GenericDict& state) {
  const GenericDict own = save_optimizer(optimizer);
  OutputArchive written;
  to_archive(is_standard(own) ? name_by_address(state, own, optimizer) : state, written);
  InputArchive archive;
  contents_of(archive) = contents_of(written);
  if (!is_standard(own)) return optimizer.load(archive);

  // `load` would leave the present state to a parameter that had none when it was saved.
  auto present = std::exchange(optimizer.state(), {});
  try {
    optimizer.load(archive);
  } catch (...) {
    optimizer.state() = std::move(present);
    throw;
  }
}

}  // namespace
}  // namespace tierline::plugin::checkpoint

namespace tierline {

c10::impl::GenericDict state_dict(const torch::optim::Optimizer& optimizer) {
  try {
    return plugin::checkpoint::save_optimizer(optimizer);
  } catch (const c10::Error& error) {
    throw Error("the optimizer cannot save its state: " + plugin::checkpoint::reason(error));
  }
}

void load_state_dict(torch::optim::Optimizer& optimizer, const c10::IValue& state) {
  try {
    if (!state.isGenericDict()) throw Error("it is of type " + state.tagKind() + ", and no dict.");
    plugin::checkpoint::load_optimizer(optimizer, state.toGenericDict());
  } catch (const std::exception& error) {
    throw Error("the state does not fit the optimizer: " + plugin::checkpoint::reason(error));
  }
}

}  // namespace tierline
