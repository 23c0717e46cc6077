// Sizes to and from text. Included by units.h alone. Nothing here depends on the locale.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tierline/allocator/units.h"

namespace tierline {
namespace detail {

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

inline std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

// Bytes in one `unit`, which is in lower case.
inline std::optional<std::int64_t> unit_size(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgtp").find(unit.front());
  const std::string_view rest = unit.substr(1);
  const bool binary = rest.empty() || rest == "i" || rest == "ib";
  if (power == std::string_view::npos || (!binary && rest != "b")) return std::nullopt;
  std::int64_t size = 1;
  for (std::size_t i = 0; i <= power; ++i) size *= binary ? 1024 : 1000;
  return size;
}

}  // namespace detail

inline Bytes Bytes::parse(std::string_view text, std::optional<Bytes> whole) {
  const auto refuse = [text](std::string_view why) {
    return Error("cannot read '" + std::string(text) + "' as a size: " + std::string(why));
  };
  const std::string_view size = detail::trim(text);
  if (size.starts_with('-')) throw refuse("it is negative; write a size such as 2G");
  // NOLINTNEXTLINE(readability-container-contains): this header keeps to C++20.
  if (size.find(',') != std::string_view::npos) {
    throw refuse("a comma may mark decimals or thousands; write it like 1.5G or 1500M");
  }

  // Digits are counted in integers, so that 1.1GB is exactly 1,100,000,000.
  __extension__ using Wide = __int128;
  constexpr Wide kMost = Wide{1} << 62;
  constexpr Wide kFinest = 1'000'000'000'000;
  const std::string_view number = size.substr(0, size.find_first_not_of("0123456789."));
  const std::string unit = detail::lower(detail::trim(size.substr(number.size())));
  const std::optional<std::int64_t> scale = detail::unit_size(unit);
  if (number.empty() || number == "." || std::count(number.begin(), number.end(), '.') > 1 ||
      (!scale && unit != "%")) {
    throw refuse("write a number and a unit, such as 2G, 1.5GiB, 1500MB or 50%");
  }
  Wide integer = 0;
  Wide fraction = 0;
  Wide place = kFinest;
  const std::size_t point = std::min(number.find('.'), number.size());
  for (const char digit : number.substr(0, point)) {
    integer = std::min((integer * 10) + (digit - '0'), kMost);
  }
  for (const char digit : number.substr(std::min(point + 1, number.size()))) {
    place /= 10;
    fraction += place * (digit - '0');
  }
  const auto times = [&](Wide factor) {
    return (integer * factor) + (fraction * factor / kFinest);
  };

  if (!scale) {
    if (!whole) throw refuse("there is nothing to take a percentage of; write a size such as 2G");
    if (times(kFinest) > 100 * kFinest) throw refuse("a percentage can be at most 100%");
    return Bytes(static_cast<std::int64_t>(times(whole->count()) / 100));
  }
  if (times(*scale) >= kMost) throw refuse("it is too large; check the unit");
  return Bytes(static_cast<std::int64_t>(times(*scale)));
}

inline std::string Bytes::str() const {
  constexpr std::array kUnits = {" KiB", " MiB", " GiB", " TiB", " PiB"};
  if (count_ > -1024 && count_ < 1024) return std::to_string(count_) + " B";
  double value = static_cast<double>(count_) / 1024;
  std::size_t unit = 0;
  // Just below 1024, rounding would print "1024.00".
  for (; std::max(value, -value) >= 1023.995 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  std::array<char, 16> text{};
  char* end =
      std::to_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed, 2).ptr;
  return std::string(text.data(), end) + kUnits[unit];
}

}  // namespace tierline
