// The one parser behind the command line, TIERLINE_* variables and the keywords of enable.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tierline/allocator/units.h"
#include "tierline/policy/kind.h"

namespace tierline {

struct SpillFolder {
  std::filesystem::path path;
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
  PolicyKind policy = PolicyKind::kAuto;
  bool host_optimizer = false;
  std::filesystem::path trace;  // Absolute, or empty for none. So is `stats`.
  std::filesystem::path stats;
  bool quiet = false;  // No closing summary.
};

struct Setting {
  std::string name;
  std::string value;
};

// Takes each option from `settings`, else from its variable, else its default. Throws Error.
Options resolve_options(std::span<const Setting> settings);

}  // namespace tierline
