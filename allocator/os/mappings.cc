#include "tierline/allocator/os/mappings.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <cstdlib>
#include <string>
#include <string_view>

#include "tierline/allocator/os/file.h"

namespace tierline::os {
namespace {

// A view into a listing in the format of /proc/self/maps.
struct FileMapping {
  Range range;
  std::string_view access;  // As in "r-xp".
  std::string_view path;
  std::string_view details;  // The rest of the listing.

  [[nodiscard]] bool is_library() const { return path.ends_with(".so") || path.contains(".so."); }

  // Needs the details of smaps.
  [[nodiscard]] bool is_droppable() const {
    const Bytes modified = size_field(details, "\nAnonymous:") + size_field(details, "\nSwap:");
    return access[3] == 's' || (access[1] != 'w' && modified == Bytes());
  }

  // Pages of tmpfs take memory whether or not they are mapped.
  [[nodiscard]] bool is_data() const {
    if (range.size() < MiB(1).size() || access[2] == 'x' || is_library()) return false;
    struct statfs status{};
    return !path.starts_with("/dev/") && statfs(std::string(path).c_str(), &status) == 0 &&
           status.f_type != TMPFS_MAGIC && status.f_type != HUGETLBFS_MAGIC;
  }
};

template <typename Visit>
void for_each_file_mapping(const char* listing, Visit visit) {
  const std::string text = read_text(listing);
  for (std::size_t at = 0, end = 0; (end = text.find('\n', at)) != std::string::npos;
       at = end + 1) {
    const std::string_view line(&text[at], end - at);
    const std::size_t slash = line.find('/');
    if (slash == std::string_view::npos) continue;
    char* rest = nullptr;
    const std::uintptr_t begin = std::strtoull(&text[at], &rest, 16);
    const std::size_t size = std::strtoull(rest + 1, &rest, 16) - begin;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    visit(FileMapping{.range = {reinterpret_cast<std::byte*>(begin), size},
                      .access = {rest + 1, 4},
                      .path = line.substr(slash),
                      .details = std::string_view(text).substr(end)});
  }
}

}  // namespace

std::vector<DataMapping> data_mappings() {
  std::vector<DataMapping> found;
  for_each_file_mapping("/proc/self/smaps", [&](const FileMapping& mapping) {
    if (mapping.is_data()) found.push_back({mapping.range, mapping.is_droppable()});
  });
  return found;
}

bool maps_data() {
  bool found = false;
  for_each_file_mapping("/proc/self/maps",
                        [&](const FileMapping& mapping) { found = found || mapping.is_data(); });
  return found;
}

std::vector<Range> clean_mappings() {
  std::vector<Range> found;
  for_each_file_mapping("/proc/self/smaps", [&](const FileMapping& mapping) {
    if (mapping.access[3] == 'p' && mapping.is_droppable()) found.push_back(mapping.range);
  });
  return found;
}

void drop_pages(Range range) { madvise(range.data(), range.size(), MADV_DONTNEED); }

void page_out(Range range) { madvise(range.data(), range.size(), MADV_PAGEOUT); }

}  // namespace tierline::os
