// `tierline report`: where a job's memory and time went, from its trace.
#pragma once

#include <CLI/CLI.hpp>

namespace tierline::cli {

// Adds the command, which runs in its callback. Failures throw Error.
void add_report(CLI::App& app);

}  // namespace tierline::cli
