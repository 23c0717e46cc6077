#include "tierline/policy/staging.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tierline/profiler/profiler.h"

namespace tierline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr auto kFirst = static_cast<PartId>(0);
constexpr auto kSecond = static_cast<PartId>(1);
constexpr auto kThird = static_cast<PartId>(2);
constexpr auto kFourth = static_cast<PartId>(3);

// Four parts that are used in turn, a second apart.
class StagingPlan : public testing::Test {
 protected:
  void use(int count) {
    for (int call = 0; call < count; ++call) {
      const Item item{.part = static_cast<PartId>(call % 4), .size = MiB(100)};
      Event event{.time = std::chrono::seconds(call), .items = {&item, 1}};
      if (call < 4) profiler.observe(event);
      event.kind = Event::Kind::kBegin;
      profiler.observe(event);
    }
  }

  StagingAdvice advise(Bytes capacity, double speed) {
    std::vector<CopyView> copies;
    for (const PartId id : {kFirst, kSecond, kThird, kFourth}) {
      copies.push_back({id, MiB(100), MiB(100), std::chrono::seconds(9 - index(id))});
    }
    return advise_staging(profiler.forecast(), copies, capacity, speed);
  }

  Profiler profiler{MiB(1)};
};

TEST_F(StagingPlan, SendsTheLongestIdleLowestUntilAStepRepeats) {
  use(4);
  const StagingAdvice advice = advise(MiB(250), 1e6);
  EXPECT_THAT(advice.order, ElementsAre(kFourth, kThird, kSecond, kFirst));
  EXPECT_THAT(advice.fetches, IsEmpty());
}

TEST_F(StagingPlan, KeepsWhatIsNeededFirstAndReadsNoMoreThanFits) {
  use(14);
  const StagingAdvice advice = advise(MiB(250), 1e6);
  EXPECT_THAT(advice.order, ElementsAre(kThird, kFourth, kFirst, kSecond));
  EXPECT_EQ(advice.kept, 2);
  EXPECT_THAT(advice.fetches, ElementsAre(kThird, kFourth));
}

TEST_F(StagingPlan, ReadsLaterFromAFasterDisk) {
  use(14);
  EXPECT_THAT(advise(MiB(400), 1e10).fetches, ElementsAre(kThird));
}

}  // namespace
}  // namespace tierline
