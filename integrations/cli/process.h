// Where this program is installed, and how it starts others. No shell is involved anywhere.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tierline::cli {

using Command = std::vector<std::string>;

// The folder that holds bin, lib, include and share.
std::filesystem::path install_prefix();

// Replaces this process. If that fails, says why and returns the status that a shell would.
int become(const Command& command);

// The standard output of a command, or nothing if it failed.
std::optional<std::string> output_of(const Command& command);

}  // namespace tierline::cli
