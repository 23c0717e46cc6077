#include "tierline/allocator/folder.h"
#include "tierline/allocator/os/seam.h"

#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <format>
#include <system_error>
#include <utility>

namespace tierline {
namespace {

namespace fs = std::filesystem;

constexpr Bytes kLeastFree = MiB(64);
constexpr std::string_view kSeparators = ",:";

constexpr std::array<std::pair<std::uint32_t, std::string_view>, 9> kNetworkFileSystems = {{
    {NFS_SUPER_MAGIC, "NFS"},
    {0xff534d42, "CIFS"},
    {0xfe534d42, "SMB"},
    {0x00c36400, "Ceph"},
    {0x0bd00bd0, "Lustre"},
    {0x47504653, "GPFS"},
    {0x19830326, "BeeGFS"},
    {AFS_SUPER_MAGIC, "AFS"},
    {V9FS_MAGIC, "9p"},
}};

bool is_folder(std::string_view name) {
  std::error_code ignored;
  return !name.empty() && fs::is_directory(absolute_user_path(name), ignored);
}

bool starts_like_size(std::string_view text) {
  text = detail::trim(text.substr(0, text.find_first_of(kSeparators)));
  return text.find_first_of("0123456789") == 0 && !text.contains('/');
}

std::size_t next_separator(std::string_view text, std::size_t from) {
  return std::min(text.find_first_of(kSeparators, from), text.size());
}

// Tries every way to cut a list into folders that exist.
class ListReader {
 public:
  explicit ListReader(std::string_view text) : unread_(text) { read(text); }

  [[nodiscard]] const std::vector<std::vector<NamedFolder>>& readings() const { return readings_; }

  // The entry that the most successful attempt stopped at, without its size.
  [[nodiscard]] std::string_view culprit() const {
    std::size_t end = next_separator(unread_, 0);
    for (; end + 1 < unread_.size(); end = next_separator(unread_, end + 1)) {
      const std::string_view after = detail::trim(unread_.substr(end + 1));
      if (after.starts_with('/') || after.starts_with('~') || starts_like_size(after)) break;
    }
    return unread_.substr(0, end);
  }

 private:
  void read(std::string_view text) {
    if (text.size() < unread_.size()) unread_ = text;
    for (std::size_t end = 0; end < text.size();) {
      end = next_separator(text, end + 1);
      const std::string_view name = text.substr(0, end);
      if (!is_folder(name)) continue;
      const std::string_view rest = text.substr(end);
      take(name, "", rest);
      if (rest.starts_with(':') && starts_like_size(rest.substr(1))) {
        std::size_t stop = next_separator(rest, 1);
        // "1,5G" is one badly written size, and gets the message for that.
        if (rest.substr(stop).starts_with(',') && starts_like_size(rest.substr(stop + 1)) &&
            rest[stop - 1] <= '9' && rest[stop - 1] >= '0') {
          stop = next_separator(rest, stop + 1);
        }
        take(name, rest.substr(1, stop - 1), rest.substr(stop));
      }
    }
  }

  void take(std::string_view name, std::string_view size, std::string_view rest) {
    taken_.push_back({.path = absolute_user_path(name), .size = std::string(size)});
    const std::size_t next = rest.find_first_not_of(",: ");
    if (next == std::string_view::npos) {
      readings_.push_back(taken_);
    } else {
      read(rest.substr(next));
    }
    taken_.pop_back();
  }

  std::string_view unread_;
  std::vector<NamedFolder> taken_;
  std::vector<std::vector<NamedFolder>> readings_;
};

}  // namespace

FolderFacts inspect_folder(const fs::path& path) {
  struct statfs status{};
  // The trailing dot makes the kernel refuse what is not a folder.
  const fs::path inside = path / ".";
  if (::statfs(inside.c_str(), &status) != 0) return {.error = errno};
  return {.error = ::access(inside.c_str(), W_OK | X_OK) == 0 ? 0 : errno,
          .type = static_cast<std::uint32_t>(status.f_type),
          .size = Bytes::of(status.f_blocks) * status.f_frsize,
          .free = Bytes::of(status.f_bavail) * status.f_frsize};
}

std::optional<std::string> spill_objection(const fs::path& path, const FolderFacts& facts,
                                           FolderRole role) {
  const auto because = [&](std::string_view cause) {
    return std::format("the {} '{}' {}", role.name, path.native(), cause);
  };
  const auto misplaced = [&](std::string_view cause) {
    return because(std::format("{}; name a folder on {}", cause, role.home));
  };
  switch (facts.error) {
    case 0:
      break;
    case ENOENT:
      return because("does not exist; create it, or name another");
    case ENOTDIR:
      return misplaced("is not a folder");
    case EROFS:
      return because("is on a read-only file system; name a writable folder");
    case EACCES:
    case EPERM:
      return because("is read-only for this user; change its permissions, or name another");
    default:
      return because(std::format("cannot be used ({}); name another", os::describe(facts.error)));
  }
  if (facts.type == TMPFS_MAGIC || facts.type == RAMFS_MAGIC) {
    return misplaced(std::format("is on {}, which is memory itself",
                                 facts.type == TMPFS_MAGIC ? "tmpfs" : "ramfs"));
  }
  for (const auto& [type, name] : kNetworkFileSystems) {
    if (facts.type != type) continue;
    return misplaced(std::format("is on a network file system ({})", name));
  }
  if (facts.size == Bytes()) return misplaced("is not on a disk");
  if (facts.free < kLeastFree) {
    return because(std::format(
        "is full ({} free); free some space, or name a folder on another disk", facts.free.str()));
  }
  return std::nullopt;
}

std::optional<fs::path> default_spill_folder() {
  const std::array<const char*, 5> candidates = {std::getenv("TMPDIR"), "/var/tmp", "/tmp",
                                                 std::getenv("HOME"), "."};
  for (const char* candidate : candidates) {
    if (candidate == nullptr) continue;
    std::error_code error;
    fs::path path = fs::canonical(candidate, error);
    if (!error && !spill_objection(path, inspect_folder(path))) return path;
  }
  return std::nullopt;
}

std::vector<NamedFolder> read_folder_list(std::string_view text, FolderRole role) {
  const ListReader reader(text);
  if (reader.readings().size() == 1) return reader.readings().front();
  if (!reader.readings().empty()) {
    throw Error(std::format(
        "'{}' is ambiguous, because folders exist for more than one way to read its commas and "
        "colons; end each folder's name with /",
        text));
  }
  const std::string_view name = reader.culprit();
  const std::string fallback =
      std::format("cannot read '{}' as folders; write DIR or DIR:SIZE", text);
  if (name.empty()) throw Error(fallback);
  const bool after_colon = name.data() > text.data() && text[name.data() - text.data() - 1] == ':';
  if (after_colon && !name.contains('/')) {
    throw Error(std::format("'{}' is neither a size nor a folder; write DIR or DIR:SIZE", name));
  }
  const fs::path path = absolute_user_path(name);
  throw Error(spill_objection(path, inspect_folder(path), role).value_or(fallback));
}

fs::path absolute_user_path(std::string_view text) {
  fs::path path = text;
  const char* home = std::getenv("HOME");
  if (home != nullptr && (text == "~" || text.starts_with("~/"))) {
    path = std::string(home).append(text.substr(1));
  }
  std::error_code error;
  fs::path absolute = fs::absolute(path, error);
  if (error) {
    throw Error(
        std::format("cannot locate '{}' ({}); give an absolute path", text, error.message()));
  }
  return absolute;
}

}  // namespace tierline
