#include "tierline/allocator/free_ranges.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "support/pages.h"

namespace tierline {
namespace {

TEST(FreeRanges, TakesFromTheSmallestRangeThatFits) {
  FreeRanges ranges;
  ranges.give(Bytes(0), Bytes(30));
  ranges.give(Bytes(100), Bytes(10));
  ranges.give(Bytes(200), Bytes(20));
  EXPECT_EQ(ranges.take(Bytes(31)), std::nullopt);
  EXPECT_EQ(ranges.take(Bytes(15)), Bytes(200));
  EXPECT_EQ(ranges.take(Bytes(5)), Bytes(215));
  EXPECT_EQ(ranges.take(Bytes(10)), Bytes(100));
}

TEST(FreeRanges, PiecesGivenBackInAnyOrderMerge) {
  FreeRanges ranges;
  for (const int offset : {20, 0, 40, 10, 30}) ranges.give(Bytes(offset), Bytes(10));
  EXPECT_EQ(ranges.take(Bytes(50)), Bytes(0));
  EXPECT_EQ(ranges.take(Bytes(1)), std::nullopt);
}

TEST(FreeRanges, RandomSequencesAgreeWithAMapOfEveryByte) {
  constexpr std::size_t kSize = 256;
  for (unsigned seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    FreeRanges ranges;
    ranges.give(Bytes(), Bytes(kSize));
    std::string model(kSize, '.');
    std::vector<std::pair<std::size_t, std::size_t>> taken;
    for (int step = 0; step < 1000; ++step) {
      if (!taken.empty() && random() % 5 < 2) {
        std::swap(taken[random() % taken.size()], taken.back());
        const auto [offset, size] = taken.back();
        taken.pop_back();
        ranges.give(Bytes::of(offset), Bytes::of(size));
        model.replace(offset, size, size, '.');
        continue;
      }
      const std::string wanted(1 + (random() % 24), '.');
      const std::optional<Bytes> offset = ranges.take(Bytes::of(wanted.size()));
      ASSERT_EQ(offset.has_value(), model.contains(wanted)) << model;
      if (!offset) continue;
      ASSERT_EQ(model.substr(offset->size(), wanted.size()), wanted);
      model.replace(offset->size(), wanted.size(), wanted.size(), '#');
      taken.emplace_back(offset->size(), wanted.size());
    }
  }
}

}  // namespace
}  // namespace tierline
