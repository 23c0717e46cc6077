#include "tierline/allocator/machine.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tierline/allocator/os/file.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

// Page tables and other kernel memory count against a limit too, and neighbours grow.
constexpr std::int64_t kMarginShare = 10;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    pieces.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

bool lists_memory(std::string_view names) {
  return std::ranges::count(split(names, ','), "memory") > 0;
}

// Nothing for "max" and for a file that is absent.
std::optional<Bytes> amount(std::string_view text) {
  text = detail::trim(text);
  std::int64_t count = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ec != std::errc()) return {};
  return text.ends_with("kB") ? KiB(count) : Bytes(count);
}

std::optional<Bytes> field(std::string_view table, std::string_view key) {
  for (const std::string_view line : split(table, '\n')) {
    if (line.starts_with(key)) return amount(line.substr(key.size()));
  }
  return std::nullopt;
}

// mountinfo writes a space or a backslash in a path as three octal digits.
fs::path unescape(std::string_view text) {
  std::string path;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char c = text[i];
    if (c == '\\' && i + 3 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 3, c, 8);
      i += 3;
    }
    path += static_cast<char>(c);
  }
  return path;
}

// What one version of control groups calls things.
struct Dialect {
  bool unified;
  std::string_view file_system;
  std::vector<std::string_view> limits;
  std::string_view usage;
  std::array<std::string_view, 2> page_cache;
};

std::optional<fs::path> own_group(const fs::path& root, const Dialect& dialect) {
  const std::string groups = os::read_text(root / "proc/self/cgroup");
  for (std::string_view line : split(groups, '\n')) {
    line.remove_prefix(line.find(':') + 1);
    const std::string_view controllers = line.substr(0, line.find(':'));
    if (dialect.unified ? controllers.empty() : lists_memory(controllers)) {
      return line.substr(line.find(':') + 1);
    }
  }
  return std::nullopt;
}

// The folders of this process's group and of every group above it that is mounted.
std::vector<fs::path> hierarchy(const fs::path& root, std::string_view mounts,
                                const Dialect& dialect) {
  std::vector<fs::path> folders;
  const std::optional<fs::path> group = own_group(root, dialect);
  if (!group) return folders;
  for (const std::string_view line : split(mounts, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 6 || words.end() - dash < 4) continue;
    if (dash[1] != dialect.file_system || !(dialect.unified || lists_memory(dash[3]))) continue;
    // A container mounts only its own part of the tree.
    const fs::path below = group->lexically_relative(unescape(words[3]));
    if (below.empty() || *below.begin() == "..") continue;
    folders.push_back(root / unescape(words[4]).relative_path());
    for (const fs::path& name : below) {
      if (name != ".") folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

void apply_group(const fs::path& folder, const Dialect& dialect, MachineMemory& memory) {
  const std::string statistics = os::read_text(folder / "memory.stat");
  // Version 1 tells here of limits on groups that a container cannot see.
  Bytes limit = field(statistics, "hierarchical_memory_limit ").value_or(memory.total);
  for (const std::string_view name : dialect.limits) {
    limit = std::min(limit, amount(os::read_text(folder / name)).value_or(limit));
  }
  if (limit >= memory.total) return;

  Bytes held = amount(os::read_text(folder / dialect.usage)).value_or(Bytes());
  for (const std::string_view key : dialect.page_cache) {
    held -= field(statistics, key).value_or(Bytes());
  }
  memory.limit = std::min(memory.limit, limit);
  memory.spare = std::min(memory.spare, limit - std::clamp(held, Bytes(), limit));
}

}  // namespace

MachineMemory machine_memory(const fs::path& root) {
  const std::string table = os::read_text(root / "proc/meminfo");
  const std::optional<Bytes> total = field(table, "MemTotal:");
  const std::optional<Bytes> available = field(table, "MemAvailable:");
  if (!total || !available) throw Error("cannot read /proc/meminfo; mount /proc");
  MachineMemory memory{.total = *total, .limit = *total, .spare = *available};

  const std::array dialects = {
      Dialect{.unified = true,
              .file_system = "cgroup2",
              .limits = {"memory.max", "memory.high"},
              .usage = "memory.current",
              .page_cache = {"active_file ", "inactive_file "}},
      Dialect{.unified = false,
              .file_system = "cgroup",
              .limits = {"memory.limit_in_bytes"},
              .usage = "memory.usage_in_bytes",
              .page_cache = {"total_active_file ", "total_inactive_file "}},
  };
  const std::string mounts = os::read_text(root / "proc/self/mountinfo");
  for (const Dialect& dialect : dialects) {
    for (const fs::path& folder : hierarchy(root, mounts, dialect)) {
      apply_group(folder, dialect, memory);
    }
  }

  // A budget covers what this process holds already, which the kernel counts as taken.
  const std::string status = os::read_text(root / "proc/self/status");
  memory.spare = std::min(memory.limit, memory.spare + field(status, "RssAnon:").value_or(Bytes()));
  memory.spare -= memory.spare / kMarginShare;
  return memory;
}

}  // namespace tierline
