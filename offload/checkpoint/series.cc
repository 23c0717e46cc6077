#include "tierline/offload/checkpoint/series.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <string>

#include "tierline/offload/checkpoint/draft.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";

}  // namespace

fs::path step_folder(const fs::path& series, std::int64_t step) {
  return series / (std::string(kPrefix) + std::to_string(step));
}

std::vector<std::int64_t> steps_in(const fs::path& series) {
  std::vector<std::int64_t> steps;
  if (!fs::exists(series)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(series)) {
    const std::string name = entry.path().filename();
    std::int64_t step = -1;
    if (name.starts_with(kPrefix)) std::from_chars(&name[kPrefix.size()], &name[name.size()], step);
    if (step >= 0 && entry.path() == step_folder(series, step) && entry.is_directory() &&
        has_checkpoint_files(entry.path())) {
      steps.push_back(step);
    }
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

void rotate(const fs::path& series, std::int64_t step, std::int64_t keep) {
  for (const std::int64_t each : steps_in(series)) {
    const fs::path folder = step_folder(series, each);
    if (each > step || fs::is_symlink(folder)) continue;
    if (keep == 0) {
      remove_checkpoint(folder);
    } else if (fs::exists(folder / kManifestName)) {
      --keep;
    }
  }
}

}  // namespace tierline
