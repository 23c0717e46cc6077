#include "json.h"

#include <algorithm>
#include <cstddef>
#include <iterator>

namespace tierline::plugin::checkpoint {

Json Json::boolean(bool value) {
  Json made;
  made.kind_ = kTierlineJsonBool;
  made.number_ = value ? 1 : 0;
  return made;
}

Json Json::array(std::vector<Json> items) {
  Json made;
  made.kind_ = kTierlineJsonArray;
  made.items_ = std::move(items);
  return made;
}

Json Json::object() {
  Json made;
  made.kind_ = kTierlineJsonObject;
  return made;
}

Json Json::with(const char* name, Json value) && {
  items_.emplace_back(name);
  items_.push_back(std::move(value));
  return std::move(*this);
}

Json Json::take(const TierlineJsonToken*& next) {
  const TierlineJsonToken& token = *next++;
  const auto size = static_cast<std::size_t>(token.number);
  Json made;
  made.kind_ = token.kind;
  made.number_ = token.number;
  if (token.kind == kTierlineJsonString) made.text_.assign(token.text, size);
  if (token.kind == kTierlineJsonArray) made.items_.resize(size);
  if (token.kind == kTierlineJsonObject) made.items_.resize(2 * size);
  for (Json& item : made.items_) item = take(next);
  return made;
}

void Json::flatten(std::vector<TierlineJsonToken>& into) const {
  std::int64_t number = number_;
  if (kind_ == kTierlineJsonString) number = std::ssize(text_);
  if (kind_ == kTierlineJsonArray) number = std::ssize(items_);
  if (kind_ == kTierlineJsonObject) number = std::ssize(items_) / 2;
  into.push_back({kind_, number, text_.data()});
  for (const Json& item : items_) item.flatten(into);
}

Json Json::parse(const char* text) {
  const TierlineJsonToken* tokens = nullptr;
  if (const char* message = tierline_json_parse(text, &tokens)) throw Malformed(message);
  return take(tokens);
}

std::string Json::print() const {
  std::vector<TierlineJsonToken> tokens;
  flatten(tokens);
  const char* text = nullptr;
  if (const char* message = tierline_json_print(tokens.data(), tokens.size(), &text)) {
    throw Malformed(message);
  }
  return text;
}

bool Json::is_utf8(const std::string& text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return true;
  const TierlineJsonToken* tokens = nullptr;
  return tierline_json_parse(Json(text).print().c_str(), &tokens) == nullptr;
}

void Json::expect(TierlineJsonKind kind, const char* what) const {
  if (kind_ != kind) throw Malformed(std::string("expected ") + what);
}

bool Json::truth() const {
  expect(kTierlineJsonBool, "true or false");
  return number_ != 0;
}

std::int64_t Json::number() const {
  expect(kTierlineJsonInt, "an integer");
  return number_;
}

const std::string& Json::text() const {
  expect(kTierlineJsonString, "a string");
  return text_;
}

const std::vector<Json>& Json::items() const {
  expect(kTierlineJsonArray, "an array");
  return items_;
}

const Json* Json::find(std::string_view name) const {
  expect(kTierlineJsonObject, "an object");
  for (std::size_t at = 0; at < items_.size(); at += 2) {
    if (items_[at].text_ == name) return &items_[at + 1];
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view name) const {
  const Json* member = find(name);
  if (member == nullptr) throw Malformed("\"" + std::string(name) + "\" is missing");
  return *member;
}

}  // namespace tierline::plugin::checkpoint
