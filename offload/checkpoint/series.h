// A folder of checkpoints named "step-<number>". Failures throw std::system_error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace tierline {

std::filesystem::path step_folder(const std::filesystem::path& series, std::int64_t step);

// Those whose folders have anything of a checkpoint, the last first.
std::vector<std::int64_t> steps_in(const std::filesystem::path& series);

// Leaves the last `keep` checkpoints up to `step`. Later ones are not touched: they belong to a run
// that the user has gone back from.
void rotate(const std::filesystem::path& series, std::int64_t step, std::int64_t keep);

}  // namespace tierline
