// The one parser behind the command line, TIERLINE_* variables and the keywords of enable.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tierline/allocator/units.h"
#include "tierline/policy/kind.h"

namespace tierline {

struct SpillFolder {
  std::filesystem::path path;
  std::optional<Bytes> limit;
};

struct FarNode {
  int number = 0;
  std::optional<Bytes> limit;
};

struct Options {
  Bytes ram;
  // Nobody asked for `ram`: it is what the machine can spare.
  bool ram_is_default = false;
  // Checked, or empty for none. It stays text, since a share is of each device's own memory.
  std::string vram;
  // Checked and absolute. Empty if none was given and the machine has no usable default.
  std::vector<SpillFolder> spill;
  // Per second, for each of those folders and each process, reads and writes together.
  std::optional<Bytes> spill_rate;
  std::vector<SpillFolder> pmem;
  std::vector<FarNode> far_nodes;
  // Nobody named any: they are the machine's nodes without CPUs.
  bool far_nodes_are_default = true;
  PolicyChoice policy;
  std::filesystem::path model;  // That the policy has, or empty for the shipped one.
  bool host_optimizer = false;
  std::filesystem::path trace;  // Absolute, or empty for none. So is `stats`.
  std::filesystem::path stats;
  bool quiet = false;  // No closing summary.
};

struct Setting {
  std::string name;
  std::string value;
};

// A size with room for a frame at least, or a share of `whole`. Throws Error.
Bytes read_capacity(std::string_view text, Bytes whole);

// In a form that reads back the same from any working folder.
std::string folder_list(std::span<const SpillFolder> folders);

// Bytes per second, as people type them: 500M, or 500M/s. Throws Error.
Bytes read_rate(std::string_view text);

// Absolute. Throws Error if it could not be written.
std::filesystem::path read_output_path(std::string_view value);

// Throws Error, which names the file.
std::shared_ptr<const Model> read_model(const std::filesystem::path& path);

// Sets the variables, so that this process's children read the same options in any working folder.
void export_options(const Options& options);

// Takes each option from `settings`, else from its variable, else its default. Throws Error.
Options resolve_options(std::span<const Setting> settings);

}  // namespace tierline
