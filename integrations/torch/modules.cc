// Tells a trace which torch.nn.Module each thread is in. tierline/_modules.py puts the function
// here into the call slot of the modules' classes, and supplies the names.
//
// Every caller holds Python's lock, which guards the tables. The plugin also serves programs
// without Python, so it knows Python's objects only as addresses.
#include <ATen/core/TensorBase.h>

#include <bit>
#include <cstdint>
#include <string>
#include <unordered_map>

#include "plugin.h"

namespace tierline::plugin {
namespace {

using Call = void* (*)(void* self, void* arguments, void* keywords);

struct Interpreter {
  Call call_module;                    // What the slots held.
  void* (*call)(void* function, ...);  // PyObject_CallFunctionObjArgs.
  const Call* base_slot;               // That of torch.nn.Module itself.
  // Python functions. They return None, whose references need no counting down.
  void* name_model;
  void* take_slots;
};

struct KnownModule {
  std::uint32_t name = 0;
  std::uint64_t outermost_calls = 0;
};

struct ModuleTables {
  Interpreter python{};
  std::unordered_map<const void*, KnownModule> modules;
  std::unordered_map<std::string, std::uint32_t> names;
};

ModuleTables& module_tables() {
  // Never destroyed: modules are called and freed until the very end of the process.
  static auto* const tables = new ModuleTables;
  return *tables;
}

std::uint32_t id_of_name(const char* name) {
  const auto [entry, added] = module_tables().names.try_emplace(name);
  if (added) entry->second = tierline_name_id(name);
  return entry->second;
}

}  // namespace
}  // namespace tierline::plugin

#pragma GCC visibility push(default)
extern "C" {

void tierline_torch_know_python(const tierline::plugin::Interpreter* python) noexcept {
  tierline::plugin::module_tables().python = *python;
}

// Not noexcept: Python ends a daemon thread by unwinding its stack.
void* tierline_torch_call_module(void* self, void* arguments, void* keywords) {
  auto& [python, modules, names] = tierline::plugin::module_tables();
  const std::uint32_t outer = tierline_set_module(0);
  auto known = modules.find(self);
  // A model may change, and its weights may be replaced, so it is looked at again ever more rarely.
  if (outer == 0 &&
      (known == modules.end() || std::has_single_bit(++known->second.outermost_calls))) {
    if (python.call(python.name_model, self, nullptr) == nullptr) return nullptr;
    known = modules.find(self);
  }
  tierline_set_module(known != modules.end() ? known->second.name : outer);
  void* result = python.call_module(self, arguments, keywords);
  tierline_set_module(outer);
  return result;
}

// For the garbage collector. Python refills the slots whenever torch.fx has patched
// Module.__call__.
void tierline_torch_check_slots(void* /*phase*/, void* /*figures*/) {
  const tierline::plugin::Interpreter& python = tierline::plugin::module_tables().python;
  if (*python.base_slot == python.call_module) python.call(python.take_slots, nullptr);
}

void tierline_torch_name_module(const void* module, const char* name) noexcept {
  tierline::plugin::module_tables().modules[module].name = tierline::plugin::id_of_name(name);
}

void tierline_torch_forget_module(const void* module, void* /*weak_reference*/) noexcept {
  tierline::plugin::module_tables().modules.erase(module);
}

void tierline_torch_name_tensor(c10::TensorImpl* tensor, const char* name) noexcept {
  const TierlineOperand memory = tierline::plugin::operand_of(at::TensorBase(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor)));
  if (memory.size > 0) {
    tierline_label(memory.address, memory.size, tierline::plugin::id_of_name(name));
  }
}

}  // extern "C"
#pragma GCC visibility pop
