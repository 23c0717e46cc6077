#include "tierline/offload/launcher.h"

#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <string_view>

namespace tierline::launcher {
namespace {

std::string_view text_of(const char* variable) {
  const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

std::optional<int> number_of(const char* variable) {
  const std::string_view text = text_of(variable);
  int number = 0;
  const bool read = std::from_chars(text.begin(), text.end(), number).ec == std::errc();
  return read && number >= 0 ? std::optional(number) : std::nullopt;
}

// Only a step that srun has started with several tasks. A batch script and salloc's shell have no
// step, or one with a number beyond any int, and what they start side by side are separate jobs.
std::optional<int> slurm_step() {
  const int tasks =
      number_of("SLURM_STEP_NUM_TASKS").value_or(number_of("SLURM_NTASKS").value_or(1));
  if (tasks <= 1) return std::nullopt;
  return number_of("SLURM_STEP_ID").or_else([] { return number_of("SLURM_STEPID"); });
}

}  // namespace

std::optional<std::string> group() {
  if (const std::string_view named = text_of("TIERLINE_GROUP"); !named.empty()) {
    return std::format("named {}", named);
  }
  if (const std::optional<int> step = slurm_step()) {
    return std::format("slurm {}.{}", text_of("SLURM_JOB_ID"), *step);
  }
  if (number_of("WORLD_SIZE") <= 1 || text_of("MASTER_PORT").empty()) return std::nullopt;
  // torchrun's folder for one attempt tells its ranks from those that an earlier run left hanging.
  const std::filesystem::path errors = text_of("TORCHELASTIC_ERROR_FILE");
  return std::format("torch {}:{} {} {}", text_of("MASTER_ADDR"), text_of("MASTER_PORT"),
                     text_of("TORCHELASTIC_RUN_ID"), errors.parent_path().parent_path().native());
}

std::optional<int> rank() {
  return number_of("RANK")
      .or_else([] { return slurm_step() ? number_of("SLURM_PROCID") : std::nullopt; })
      .or_else([] { return group() ? number_of("LOCAL_RANK") : std::nullopt; });
}

}  // namespace tierline::launcher
