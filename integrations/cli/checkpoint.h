// `tierline checkpoint info` and `verify`. Both return the exit status.
#pragma once

#include <filesystem>

namespace tierline::cli {

int checkpoint_info(const std::filesystem::path& folder, bool json);
// The status is 1 for a damaged checkpoint.
int checkpoint_verify(const std::filesystem::path& folder, bool json);

}  // namespace tierline::cli
