#include "text.h"

#include <algorithm>
#include <cctype>
#include <format>

namespace tierline::cli::report {

std::string shell_word(std::string_view bytes) {
  const auto is_plain = [](unsigned char each) {
    return std::isalnum(each) != 0 ||
           std::string_view("./_-+,:@").contains(static_cast<char>(each));
  };
  std::string word = bytes.starts_with('-') ? "./" : "";
  if (std::ranges::all_of(bytes, is_plain)) return word += bytes;
  for (const char each : bytes) {
    if (each == '\\' || each == '\'') word += '\\';
    word += each;
  }
  word = legible(word);
  return std::format("{}'{}'", word.contains('\\') ? "$" : "", word);
}

}  // namespace tierline::cli::report
