// JSON for adapters that have no library for it. Text becomes a flat list of tokens, each container
// before its contents, and back. Numbers are 64-bit integers, and containers nest 256 deep at most.
//
// Any thread may call, whether or not the runtime has started. A call returns null or a message.
// That and its output stay valid until this thread's next call of a function in this header.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

enum TierlineJsonKind : std::uint8_t {
  kTierlineJsonNull,
  kTierlineJsonBool,    // `number` is 0 or 1.
  kTierlineJsonInt,     // `number` is the value.
  kTierlineJsonString,  // `text` has `number` bytes.
  kTierlineJsonArray,   // `number` values follow.
  kTierlineJsonObject,  // `number` pairs follow, each a string and a value.
};

struct TierlineJsonToken {
  TierlineJsonKind kind;
  std::int64_t number;
  const char* text;
};

// Yields the tokens of exactly one value. Fails on text that is not UTF-8.
const char* tierline_json_parse(const char* text, const TierlineJsonToken** tokens) noexcept;

// Takes the tokens of exactly one value. Does not check that strings are UTF-8.
const char* tierline_json_print(const TierlineJsonToken* tokens, std::size_t count,
                                const char** text) noexcept;

}  // extern "C"
#pragma GCC visibility pop
