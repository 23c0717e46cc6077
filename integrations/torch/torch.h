// Tierline for a C++ libtorch program: find_package(Tierline), and link Tierline::torch.
//
//   tierline::enable({.ram = tierline::Bytes::parse("2G")});
//
// checkpoint/checkpoint.h has save and load, and <tierline/optim.h> the optimizers. Any thread may
// call. Failures throw tierline::Error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "tierline/allocator/units.h"

namespace tierline {

// The options of `tierline run`, but for --host-optimizer, which is for Python. One that is left
// out comes from its TIERLINE_* variable, or else has its default.
struct Settings {
  std::optional<Bytes> ram{};
  std::vector<std::string> spill{};  // Each is DIR or DIR:SIZE.
  std::string policy{};
  std::string trace{};
  std::string stats{};
  bool quiet = false;
  std::optional<Bytes> vram{};
  std::optional<Bytes> spill_rate{};  // Per second.
  std::string model{};
  std::vector<std::string> pmem{};  // Each is DIR or DIR:SIZE.
  std::string far_node{};
};

// Call before the model is built: tensors that exist already stay where they are.
void enable(const Settings& settings = {});

// The figures so far, as JSON.
std::string stats();

// The tensor's storage stays in memory, at the same physical pages, until it is freed.
void pin(const at::TensorBase& tensor);

}  // namespace tierline
