// `tierline doctor`: what a job would find on this machine, and how to supply what is missing.
#pragma once

#include <span>
#include <string>

#include "tierline/offload/options.h"

namespace tierline::cli {

// Prints the findings. Returns 1 if something that a job needs is missing, else 0.
int doctor(std::span<const Setting> settings, const std::string& python, bool as_json);

}  // namespace tierline::cli
