#include "tierline/policy/model.h"

#include <gmock/gmock.h>

#include <limits>

namespace tierline {
namespace {

// Each tree gives 1, 2 or 4: by feature 3 against 10, and below that by feature 0 against 0.5.
Model forest(int trees, std::uint32_t feature = 3, float leaf = 4) {
  std::vector<Model::Node> nodes;
  for (int tree = 0; tree < trees; ++tree) {
    nodes.insert(nodes.end(), {{}, {10, feature}, {0.5F, 0}, {}, {1}, {2}, {leaf}, {leaf}});
  }
  return {2, nodes};
}

std::string refusal_of(const std::string& bytes) {
  try {
    Model::parse(bytes);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(ModelFile, GivesTheSumOfItsTreesWhateverTheirNumber) {
  for (const int trees : {1, 7, 8, 19}) {
    const Model model = Model::parse(forest(trees).serialize());
    EXPECT_EQ(model.score({0.4F, 0, 0, 9}), trees);
    EXPECT_EQ(model.score({0.5F, 0, 0, 9}), trees * 2);
    EXPECT_EQ(model.score({0.4F, 0, 0, 10}), trees * 4);
  }
}

TEST(ModelFile, IsRefusedIfAnyBitIsFlippedOrItIsCutShort) {
  const std::string bytes = forest(2).serialize();
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    EXPECT_NE(refusal_of(bytes.substr(0, at)), "") << at;
    for (int bit = 0; bit < 8; ++bit) {
      std::string damaged = bytes;
      damaged[at] = static_cast<char>(damaged[at] ^ (1 << bit));
      EXPECT_NE(refusal_of(damaged), "") << at;
    }
  }
  EXPECT_THAT(refusal_of(bytes + "x"), testing::HasSubstr("corrupt"));
}

TEST(ModelFile, FromALaterReleaseAsksForAnUpgrade) {
  std::string bytes = forest(1).serialize();
  ++bytes[16];
  EXPECT_THAT(refusal_of(bytes), testing::ContainsRegex("version 2.*upgrade"));
  EXPECT_THAT(refusal_of(forest(1, kFeatureCount).serialize()), testing::HasSubstr("upgrade"));
}

TEST(ModelFile, HoldsOnlyNumbers) {
  const Model endless = forest(1, 3, std::numeric_limits<float>::infinity());
  EXPECT_THAT(refusal_of(endless.serialize()), testing::HasSubstr("corrupt"));
}

}  // namespace
}  // namespace tierline
