#include "tierline/allocator/geometry.h"

#include <gtest/gtest.h>

#include <set>

#include "support/pages.h"

namespace tierline {
namespace {

constexpr std::int64_t kMappings = 65530;

TEST(Geometry, PartsGrowWithTheBudget) {
  EXPECT_EQ(Geometry::for_budget(MiB(100), kMappings).part, MiB(2));
  EXPECT_EQ(Geometry::for_budget(GiB(2), kMappings).part, MiB(8));
  EXPECT_EQ(Geometry::for_budget(GiB(64), kMappings).part, MiB(32));
  EXPECT_EQ(Geometry::for_budget(GiB(16), kMappings).frame, kHugePage);
}

TEST(Geometry, AnyBudgetIsWholeFramesThatFitTheMappingLimit) {
  for (const std::int64_t limit : {std::int64_t{1024}, kMappings, std::int64_t{1} << 20}) {
    for (Bytes budget = MiB(1); budget < GiB(8192); budget = budget * 3 / 2) {
      const Geometry geometry = Geometry::for_budget(budget, limit);
      ASSERT_EQ(geometry.frame % kHugePage, Bytes()) << budget;
      ASSERT_EQ(geometry.part % geometry.frame, Bytes()) << budget;
      ASSERT_LE(budget / geometry.frame, limit / 4) << budget;
    }
  }
}

TEST(Geometry, AFootprintIsWholePagesAndWastesASixteenthAtMost) {
  const Geometry geometry;
  std::set<Bytes> last_frames;
  for (Bytes size(1); size < GiB(64); size += (size / 100) + Bytes(1)) {
    const Bytes footprint = geometry.footprint(size);
    ASSERT_GE(footprint, size);
    ASSERT_EQ(footprint % kPage, Bytes()) << size;
    ASSERT_LE(footprint - size, std::max(size, MiB(1)) / 16) << size;
    ASSERT_EQ(geometry.footprint(footprint), footprint) << size;
    last_frames.insert(footprint % geometry.frame);
  }
  EXPECT_LE(last_frames.size(), 32U);
}

}  // namespace
}  // namespace tierline
