// A JSON value, which the runtime parses and prints. Asking one for what it is not throws
// Malformed, so a reader needs no checks of its own.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tierline/allocator/units.h"
#include "tierline/offload/json_api.h"

namespace tierline::plugin::checkpoint {

class Malformed : public Error {
 public:
  using Error::Error;
};

class Json {
 public:
  Json() = default;
  Json(std::int64_t number) : kind_(kTierlineJsonInt), number_(number) {}
  Json(std::string text) : kind_(kTierlineJsonString), text_(std::move(text)) {}
  Json(const char* text) : Json(std::string(text)) {}
  static Json boolean(bool value);
  static Json array(std::vector<Json> items);
  static Json object();
  // Adds a member to an object.
  Json with(const char* name, Json value) &&;

  static Json parse(const char* text);
  [[nodiscard]] std::string print() const;
  static bool is_utf8(const std::string& text);

  [[nodiscard]] TierlineJsonKind kind() const { return kind_; }
  [[nodiscard]] bool truth() const;
  [[nodiscard]] std::int64_t number() const;
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] const std::vector<Json>& items() const;
  // Null if the object has no such member.
  [[nodiscard]] const Json* find(std::string_view name) const;
  [[nodiscard]] const Json& operator[](std::string_view name) const;

 private:
  static Json take(const TierlineJsonToken*& next);
  void flatten(std::vector<TierlineJsonToken>& into) const;
  void expect(TierlineJsonKind kind, const char* what) const;

  TierlineJsonKind kind_ = kTierlineJsonNull;
  std::int64_t number_ = 0;
  std::string text_;
  std::vector<Json> items_;  // An object's names and values alternate.
};

}  // namespace tierline::plugin::checkpoint
