// Names come from a trace, and may hold any bytes.
#pragma once

#include <string>
#include <string_view>

#include "../legible.h"

namespace tierline::cli::report {

// As one word for a shell.
std::string shell_word(std::string_view bytes);

}  // namespace tierline::cli::report
