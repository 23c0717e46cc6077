// Names come from files, and are shown as text whatever they hold.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <format>
#include <string>
#include <string_view>

namespace tierline::cli {

// The length of the first character, or 0 if it is malformed or a control.
inline std::size_t legible_length(std::string_view bytes) {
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

// Valid UTF-8 that steers no terminal and reorders no text. Other bytes are spelled out, as \x1b.
inline std::string legible(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = legible_length(bytes);
    text += bytes.substr(0, length);
    if (length == 0) text += std::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

}  // namespace tierline::cli
