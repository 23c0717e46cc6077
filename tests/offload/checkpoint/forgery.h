// Manifests that no save would write, but whose checksum is right.
#pragma once

#include <array>
#include <boost/json.hpp>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "tierline/offload/checkpoint/manifest.h"

namespace tierline {

// The text that the checksum is of, worked out from the format's rules and not by the writer's
// code.
inline std::string spelling(const boost::json::value& value) {
  const auto counted = [](std::string_view text) {
    return std::to_string(text.size()) + ':' + std::string(text);
  };
  if (value.is_string()) return counted(value.get_string());
  if (value.is_primitive()) return boost::json::serialize(value) + ',';
  std::string text;
  if (value.is_array()) {
    for (const boost::json::value& item : value.get_array()) text += spelling(item);
    return '[' + text + ']';
  }
  std::map<std::string_view, std::string> members;
  for (const auto& member : value.get_object()) members[member.key()] = spelling(member.value());
  for (const auto& [key, member] : members) text += counted(key) + member;
  return '{' + text + '}';
}

inline std::string forged(boost::json::value manifest) {
  manifest.as_object().erase("checksum");
  std::array<char, 17> sum{};
  std::snprintf(sum.data(), sum.size(), "%016" PRIx64, checksum(spelling(manifest)));
  manifest.as_object()["checksum"] = sum.data();
  return boost::json::serialize(manifest);
}

inline void list_values(boost::json::value& value, std::vector<boost::json::value*>& all) {
  all.push_back(&value);
  if (value.is_array()) {
    for (boost::json::value& item : value.get_array()) list_values(item, all);
  } else if (value.is_object()) {
    for (auto& member : value.get_object()) list_values(member.value(), all);
  }
}

// Replaces, nudges, grows or shrinks one value somewhere below the root.
inline void mutate(boost::json::value& manifest, std::mt19937& random) {
  static const boost::json::array extremes =
      boost::json::parse(R"([0, 1, -1, 2, 4095, 4096, 2097152, 2097153, 16777216, 4294967296,
        1125899906842624, 4611686018427387904, 9223372036854775807, -9223372036854775808,
        18446744073709551615, 0.5, null, true, "", "..", "/", "a\u0000b", [], {}, [0], [[]]])")
          .as_array();
  std::vector<boost::json::value*> all;
  list_values(manifest, all);
  const auto any = [&] { return all[1 + (random() % (all.size() - 1))]; };
  boost::json::value& value = *any();
  const auto choice = random() % 6;
  if (choice == 0) {
    value = boost::json::value(*any());
  } else if (choice < 3 && value.is_int64()) {
    value = value.get_int64() ^ (std::int64_t{1} << (random() % 14));
  } else if (choice < 3 && value.is_array() && !value.get_array().empty()) {
    boost::json::array& array = value.get_array();
    const std::size_t at = random() % array.size();
    choice == 1 ? array.erase(&array[at]) : &array.emplace_back(boost::json::value(array[at]));
  } else if (choice < 3 && value.is_object() && !value.get_object().empty()) {
    boost::json::object& object = value.get_object();
    object.erase(object.begin() + (random() % object.size()));
  } else {
    value = extremes[random() % extremes.size()];
  }
}

}  // namespace tierline
