// Names come from a trace, and may hold any bytes.
#pragma once

#include <string>
#include <string_view>

namespace tierline::cli::report {

// Valid UTF-8 that steers no terminal and reorders no text. Other bytes are spelled out, as \x1b.
std::string legible(std::string_view bytes);

// As one word for a shell.
std::string shell_word(std::string_view bytes);

}  // namespace tierline::cli::report
