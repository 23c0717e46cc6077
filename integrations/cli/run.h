// `tierline run`: prepares the environment and becomes the command, so that input, output,
// signals and exit status are the command's own.
#pragma once

#include <span>

#include "process.h"
#include "tierline/offload/options.h"

namespace tierline::cli {

// Returns only if the command cannot be started. Throws Error.
int run(std::span<const Setting> settings, const Command& command);

}  // namespace tierline::cli
