#include "text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <format>

namespace tierline::cli::report {
namespace {

// The length of the first character, or 0 if it is malformed or a control.
std::size_t legible_length(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  if (length == 1 || length > 4 || length > bytes.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char each : bytes.substr(1, length - 1)) {
    if ((each & 0xc0) != 0x80) return 0;
    code = (code << 6) | (each & 0x3f);
  }
  constexpr std::array<char32_t, 3> kLeast{0xa0, 0x800, 0x10000};
  const auto within = [code](char32_t first, char32_t last) {
    return code >= first && code <= last;
  };
  const bool directs = within(0x2028, 0x202e) || within(0x2066, 0x2069);
  return within(kLeast.at(length - 2), 0x10ffff) && !within(0xd800, 0xdfff) && !directs ? length
                                                                                        : 0;
}

}  // namespace

std::string legible(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = legible_length(bytes);
    text += bytes.substr(0, length);
    if (length == 0) text += std::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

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
