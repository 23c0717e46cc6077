#include "tierline/offload/json_api.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <span>
#include <string>
#include <vector>

#include "tierline/offload/instance.h"

namespace tierline {
namespace {

namespace json = boost::json;
using Token = TierlineJsonToken;

constexpr unsigned kMaxDepth = 256;

// What the thread's last call has handed out.
struct JsonOutput {
  json::value value;
  std::vector<Token> tokens;
  std::string text;
};

thread_local JsonOutput kept;

Token sized(TierlineJsonKind kind, std::size_t size, const char* text = nullptr) {
  return {kind, static_cast<std::int64_t>(size), text};
}

void flatten(const json::value& value, std::vector<Token>& into) {
  if (value.is_null()) {
    into.push_back({kTierlineJsonNull});
  } else if (value.is_bool()) {
    into.push_back({kTierlineJsonBool, value.get_bool() ? 1 : 0});
  } else if (value.is_int64()) {
    into.push_back({kTierlineJsonInt, value.get_int64()});
  } else if (const json::string* text = value.if_string()) {
    into.push_back(sized(kTierlineJsonString, text->size(), text->data()));
  } else if (const json::array* items = value.if_array()) {
    into.push_back(sized(kTierlineJsonArray, items->size()));
    for (const json::value& item : *items) flatten(item, into);
  } else if (const json::object* members = value.if_object()) {
    into.push_back(sized(kTierlineJsonObject, members->size()));
    for (const auto& member : *members) {
      into.push_back(sized(kTierlineJsonString, member.key().size(), member.key().data()));
      flatten(member.value(), into);
    }
  } else {
    throw Error(json::serialize(value) + " is not a 64-bit integer");
  }
}

// Consumes one value from the front of `rest`.
json::value build(std::span<const Token>& rest, unsigned depth) {
  if (rest.empty()) throw Error("the tokens end inside a value");
  const Token token = rest.front();
  rest = rest.subspan(1);
  if (token.kind == kTierlineJsonNull) return nullptr;
  if (token.kind == kTierlineJsonBool) return token.number != 0;
  if (token.kind == kTierlineJsonInt) return token.number;
  if (token.kind == kTierlineJsonString) {
    return json::string(token.text, static_cast<std::size_t>(token.number));
  }
  if (depth == kMaxDepth) throw Error("too deep");
  if (token.kind == kTierlineJsonArray) {
    json::array items;
    for (std::int64_t at = 0; at < token.number; ++at) items.push_back(build(rest, depth + 1));
    return items;
  }
  json::object members;
  for (std::int64_t at = 0; at < token.number; ++at) {
    const json::value key = build(rest, depth + 1);
    members.insert_or_assign(key.as_string(), build(rest, depth + 1));
  }
  return members;
}

}  // namespace
}  // namespace tierline

using namespace tierline;

const char* tierline_json_parse(const char* text, const TierlineJsonToken** tokens) noexcept {
  return message_from([&] {
    json::parse_options options;
    options.max_depth = kMaxDepth;
    kept = {.value = json::parse(text, {}, options)};
    flatten(kept.value, kept.tokens);
    *tokens = kept.tokens.data();
  });
}

const char* tierline_json_print(const TierlineJsonToken* tokens, std::size_t count,
                                const char** text) noexcept {
  return message_from([&] {
    std::span rest(tokens, count);
    const json::value value = build(rest, 0);
    if (!rest.empty()) throw Error("tokens follow the value");
    kept = {.text = json::serialize(value)};
    *text = kept.text.c_str();
  });
}
