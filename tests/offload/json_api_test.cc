#include "tierline/offload/json_api.h"

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <string_view>

namespace tierline {
namespace {

bool parses(const std::string& text) {
  const TierlineJsonToken* tokens = nullptr;
  return tierline_json_parse(text.c_str(), &tokens) == nullptr;
}

TEST(JsonApi, TokensComeInPrefixOrderAndPrintAsTheSameText) {
  const char* given = R"({"a\u0000":[null,true,-9223372036854775808],"b":{}})";
  const TierlineJsonToken* tokens = nullptr;
  ASSERT_EQ(tierline_json_parse(given, &tokens), nullptr);
  EXPECT_EQ(tokens[0].kind, kTierlineJsonObject);
  EXPECT_EQ(tokens[0].number, 2);
  EXPECT_EQ(std::string_view(tokens[1].text, tokens[1].number), std::string_view("a\0", 2));
  EXPECT_EQ(tokens[2].kind, kTierlineJsonArray);
  EXPECT_EQ(tokens[2].number, 3);

  const char* printed = nullptr;
  ASSERT_EQ(tierline_json_print(tokens, 8, &printed), nullptr);
  EXPECT_STREQ(printed, given);
}

TEST(JsonApi, TextOutsideTheContractIsRefused) {
  for (const char* text : {"", "[1", "1 2", "0.5", "9223372036854775808", "\"\xff\""}) {
    EXPECT_FALSE(parses(text)) << text;
  }
  EXPECT_TRUE(parses(std::string(256, '[') + std::string(256, ']')));
  EXPECT_FALSE(parses(std::string(257, '[') + std::string(257, ']')));
}

TEST(JsonApi, TokensThatAreNotExactlyOneValueAreRefused) {
  const std::array<TierlineJsonToken, 3> tokens{
      {{kTierlineJsonArray, 1}, {kTierlineJsonNull}, {kTierlineJsonNull}}};
  const char* printed = nullptr;
  EXPECT_NE(tierline_json_print(tokens.data(), 1, &printed), nullptr);
  EXPECT_EQ(tierline_json_print(tokens.data(), 2, &printed), nullptr);
  EXPECT_NE(tierline_json_print(tokens.data(), 3, &printed), nullptr);
}

}  // namespace
}  // namespace tierline
