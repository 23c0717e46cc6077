#include "tierline/offload/options.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <format>
#include <ranges>
#include <string_view>
#include <system_error>

#include "tierline/allocator/folder.h"
#include "tierline/allocator/machine.h"
#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"
#include "tierline/offload/far_options.h"
#include "tierline/policy/model.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kLeastRate(1'000'000);

void set_ram(Options& options, std::string_view value) {
  options.ram = read_capacity(value, machine_memory().limit);
}

void set_vram(Options& options, std::string_view value) {
  read_capacity(value, GiB(16));
  options.vram = value;
}

void add_spill(Options& options, std::string_view value) {
  for (const NamedFolder& named : read_folder_list(value)) {
    const FolderFacts facts = inspect_folder(named.path);
    if (const auto objection = spill_objection(named.path, facts)) throw Error(*objection);
    SpillFolder folder{.path = fs::canonical(named.path)};
    if (!named.size.empty()) folder.limit = read_capacity(named.size, facts.free);
    if (std::ranges::count(options.spill, folder.path, &SpillFolder::path) > 0) {
      throw Error(
          std::format("the spill folder '{}' is named twice; name it once", folder.path.native()));
    }
    options.spill.push_back(std::move(folder));
  }
}

void set_spill_rate(Options& options, std::string_view value) {
  options.spill_rate = read_rate(value);
}

void set_policy(Options& options, std::string_view value) {
  const auto* found = std::ranges::find(kPolicyNames, detail::lower(detail::trim(value)));
  if (found == kPolicyNames.end()) {
    throw Error(std::format("'{}' is not a policy; choose auto, plan, learned or lru", value));
  }
  options.policy.kind = static_cast<PolicyKind>(found - kPolicyNames.begin());
}

void set_model(Options& options, std::string_view value) {
  if (value.empty()) throw Error("the file name is empty; name a file");
  options.model = absolute_user_path(value);
  options.policy.model = read_model(options.model);
}

void set_trace(Options& options, std::string_view value) {
  options.trace = read_output_path(value);
}
void set_stats(Options& options, std::string_view value) {
  options.stats = read_output_path(value);
}

bool read_switch(std::string_view value) {
  const std::string word = detail::lower(detail::trim(value));
  if (word == "1" || word == "true" || word == "yes" || word == "on") return true;
  if (word == "0" || word == "false" || word == "no" || word == "off") return false;
  throw Error(std::format("'{}' is neither on nor off; write 1 or 0", value));
}

void set_quiet(Options& options, std::string_view value) { options.quiet = read_switch(value); }
void set_host_optimizer(Options& options, std::string_view value) {
  options.host_optimizer = read_switch(value);
}

void set_pmem(Options& options, std::string_view value) { add_pmem(options, value); }
void set_far_node(Options& options, std::string_view value) { add_far_nodes(options, value); }

std::string size_text(std::optional<Bytes> size) {
  return size ? std::to_string(size->count()) : "";
}
std::string switch_text(bool on) { return on ? "1" : ""; }

struct Option {
  std::string_view keyword;
  const char* variable;
  void (*apply)(Options&, std::string_view);
  // What every process of the job reads back the same, or nothing for the default.
  std::string (*text)(const Options&);
};

constexpr std::array<Option, 12> kOptions = {{
    {"ram", "TIERLINE_RAM", set_ram,
     [](const Options& all) { return all.ram_is_default ? "" : size_text(all.ram); }},
    {"vram", "TIERLINE_VRAM", set_vram, [](const Options& all) { return all.vram; }},
    {"spill", "TIERLINE_SPILL", add_spill,
     [](const Options& all) { return folder_list(all.spill); }},
    {"spill_rate", "TIERLINE_SPILL_RATE", set_spill_rate,
     [](const Options& all) { return size_text(all.spill_rate); }},
    {"policy", "TIERLINE_POLICY", set_policy,
     [](const Options& all) { return std::string(kPolicyNames.at(index(all.policy.kind))); }},
    {"host_optimizer", "TIERLINE_HOST_OPTIMIZER", set_host_optimizer,
     [](const Options& all) { return switch_text(all.host_optimizer); }},
    {"trace", "TIERLINE_TRACE", set_trace, [](const Options& all) { return all.trace.string(); }},
    {"stats", "TIERLINE_STATS", set_stats, [](const Options& all) { return all.stats.string(); }},
    {"quiet", "TIERLINE_QUIET", set_quiet,
     [](const Options& all) { return switch_text(all.quiet); }},
    {"pmem", "TIERLINE_PMEM", set_pmem, [](const Options& all) { return folder_list(all.pmem); }},
    {"far_node", "TIERLINE_FAR_NODE", set_far_node, far_node_list},
    {"model", "TIERLINE_MODEL", set_model, [](const Options& all) { return all.model.string(); }},
}};

// A name may be spelled as on the command line, and messages then spell it so too.
std::string keyword_of(const Setting& setting) {
  std::string keyword = setting.name.substr(setting.name.starts_with("--") ? 2 : 0);
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

std::vector<Setting> settings_for(const Option& option, std::span<const Setting> settings) {
  std::vector<Setting> chosen;
  for (const Setting& setting : settings) {
    if (keyword_of(setting) == option.keyword) chosen.push_back(setting);
  }
  const char* value = std::getenv(option.variable);
  if (chosen.empty() && value != nullptr && *value != '\0') {
    chosen.push_back({.name = option.variable, .value = value});
  }
  return chosen;
}

}  // namespace

Bytes read_capacity(std::string_view text, Bytes whole) {
  const Bytes size = Bytes::parse(text, whole);
  if (size >= kHugePage) return size;
  const std::string_view typed = detail::trim(text);
  if (typed != "0" && typed.find_first_not_of("0123456789.") == std::string_view::npos) {
    throw Error(std::format("'{0}' has no unit, so it means {0} bytes; did you mean {0}{1}?", typed,
                            size < KiB(1) ? 'G' : 'M'));
  }
  throw Error(std::format("'{}' is only {}, too small to hold anything; write a size such as 2G",
                          typed, size.str()));
}

std::string folder_list(std::span<const SpillFolder> folders) {
  std::string text;
  for (const SpillFolder& folder : folders) {
    // The slash tells where a name ends, whatever commas and colons it has.
    text += std::format("{}{}/", text.empty() ? "" : ",", folder.path.native());
    if (folder.limit) text += std::format(":{}", folder.limit->count());
  }
  return text;
}

// Checked now, so that a job does not learn at its end that its figures have nowhere to go.
fs::path read_output_path(std::string_view value) {
  if (value.empty()) throw Error("the file name is empty; name a file");
  fs::path path = absolute_user_path(value);
  std::error_code ignored;
  if (!path.has_filename() || fs::is_directory(path, ignored)) {
    throw Error(std::format("'{}' is a folder; name a file", path.native()));
  }
  int error = ::access(path.c_str(), W_OK) == 0 ? 0 : errno;
  if (error == ENOENT) error = inspect_folder(path.parent_path()).error;
  if (error != 0) {
    throw Error(std::format(
        "cannot write '{}': {}; name a file in a folder that exists and is writable", path.native(),
        error == ENOENT ? "its folder does not exist" : os::describe(error)));
  }
  return path;
}

std::shared_ptr<const Model> read_model(const fs::path& path) {
  try {
    if (!fs::is_regular_file(path) || ::access(path.c_str(), R_OK) != 0) {
      throw Error(
          "it is missing, or is not a readable file; name one from `tierline policy train`");
    }
    const bool plausible = Bytes::of(fs::file_size(path)) <= Model::kLargestFile;
    return std::make_shared<const Model>(Model::parse(plausible ? os::read_text(path) : ""));
  } catch (const Error& error) {
    throw Error(std::format("cannot read {}: {}", path.native(), error.what()));
  }
}

Bytes read_rate(std::string_view text) {
  const std::string_view typed = detail::trim(text);
  std::string_view size = typed;
  if (detail::lower(size).ends_with("/s")) size = detail::trim(size.substr(0, size.size() - 2));
  if (size.find_first_of("%/") != std::string_view::npos) {
    throw Error(std::format("'{}' is not in bytes per second; write a rate such as 500M/s", typed));
  }
  const Bytes rate = Bytes::parse(size);
  if (rate >= kLeastRate) return rate;
  if (rate > Bytes() && size.find_first_not_of("0123456789.") == std::string_view::npos) {
    throw Error(std::format("'{0}' has no unit, so it means {1} bytes a second; did you mean {1}M?",
                            typed, size));
  }
  throw Error(
      std::format("'{}' is only {} a second, too slow to get anywhere; write a rate such as 500M/s",
                  typed, rate.str()));
}

void export_options(const Options& options) {
  for (const Option& option : kOptions) {
    if (const std::string text = option.text(options); text.empty()) {
      ::unsetenv(option.variable);
    } else {
      ::setenv(option.variable, text.c_str(), 1);
    }
  }
}

Options resolve_options(std::span<const Setting> settings) {
  for (const Setting& setting : settings) {
    if (std::ranges::count(kOptions, keyword_of(setting), &Option::keyword) == 0) {
      throw Error(std::format("'{}' is not an option; the options are {:n:s}", setting.name,
                              kOptions | std::views::transform(&Option::keyword)));
    }
  }

  Options options;
  for (const Option& option : kOptions) {
    for (const Setting& setting : settings_for(option, settings)) {
      try {
        option.apply(options, setting.value);
      } catch (const std::runtime_error& error) {
        throw Error(std::format("{}: {}", setting.name, error.what()));
      }
    }
  }
  if (!options.trace.empty() &&
      options.trace.lexically_normal() == options.stats.lexically_normal()) {
    throw Error(std::format("trace and stats both name '{}'; give each its own file",
                            options.trace.native()));
  }

  options.ram_is_default = options.ram == Bytes();
  if (options.ram_is_default) options.ram = machine_memory().spare;
  settle_far_nodes(options);
  if (options.spill.empty()) {
    // Tiers go by their paths.
    const std::optional<fs::path> path = default_spill_folder();
    if (path && !std::ranges::contains(options.pmem, *path, &SpillFolder::path)) {
      options.spill.push_back({.path = *path});
    }
  }
  return options;
}

}  // namespace tierline
