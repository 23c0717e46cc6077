// Checkpoints for a libtorch program, in the format that Python's tierline.save writes. Part of
// <tierline/torch.h>.
//
//   tierline::save(tierline::dict({{"model", tierline::state_dict(*model)}, {"step", 7}}), path);
//   tierline::load_state_dict(*model, tierline::load(path).toGenericDict().at("model"));
//
// All of it works without tierline::enable; `save` then copies the tensors. Any thread may call.
// Failures throw tierline::Error.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>

struct TierlineSave;

namespace torch::nn {
class Module;
}
namespace torch::optim {
class Optimizer;
}

namespace tierline {

// A save under way. It goes on when this is dropped, and the program's exit waits for it.
class Saving {
 public:
  explicit Saving(TierlineSave* save);

  // Waits until the checkpoint is durable, and returns the save's figures as JSON. A failure that
  // nobody collects here is thrown by the next save or load.
  std::string get() const;

 private:
  std::shared_ptr<TierlineSave> save_;
};

// Fixes the values of this moment and returns; training may go on. A state consists of None, bools,
// numbers, UTF-8 strings, devices, dense tensors, lists, tuples and dicts. An undefined tensor is
// saved as None.
Saving save(const c10::IValue& state, const std::filesystem::path& path);

// Tensors go to `device`, or else to the one that they were saved from. What only Python has
// becomes the nearest IValue: any mapping a dict, a set a list, a torch.Size a tuple, a NumPy
// scalar a number, and an array or bytes a CPU tensor.
c10::IValue load(const std::filesystem::path& path, std::optional<c10::Device> device = {});

// A folder of checkpoints by step, of which the last `keep` remain. With std::nullopt, all do.
class Checkpoints {
 public:
  explicit Checkpoints(const std::filesystem::path& folder, std::optional<std::int64_t> keep = 3);

  Saving save(const c10::IValue& state, std::int64_t step) const;
  // The last one that is whole, or nothing if the folder has no checkpoint.
  [[nodiscard]] std::optional<c10::IValue> latest(std::optional<c10::Device> device = {}) const;

 private:
  std::filesystem::path folder_;
  std::int64_t keep_;
};

// A dict with values of any type, which c10::Dict cannot be told to hold.
c10::impl::GenericDict dict(std::initializer_list<std::pair<std::string, c10::IValue>> entries);

// Parameters and buffers by their dotted names. The tensors share the module's memory.
c10::impl::GenericDict state_dict(const torch::nn::Module& module);
// Copies into the module's tensors. Changes nothing unless all names and shapes match.
void load_state_dict(torch::nn::Module& module, const c10::IValue& state);

// What the optimizer's `save` writes, without copying a tensor. For libtorch's own optimizers it is
// laid out as in Python: "state" by the parameter's position, and "param_groups".
c10::impl::GenericDict state_dict(const torch::optim::Optimizer& optimizer);
// Takes what the above returned. The optimizer keeps its tensors, on their parameters' devices.
void load_state_dict(torch::optim::Optimizer& optimizer, const c10::IValue& state);

}  // namespace tierline
