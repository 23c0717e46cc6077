#include "tierline/policy/far_use.h"

#include <gtest/gtest.h>

namespace tierline {
namespace {

using std::chrono::microseconds;

constexpr double kFarSpeed = 2e9;
constexpr Duration kOneRead = time_for(MiB(2), kFarSpeed);
constexpr FarUse::Access kJump{.part = MiB(2), .offset = MiB(1), .size = Bytes(1)};

class FarUseOfAJob : public testing::Test {
 protected:
  // The share of so many accesses that is fetched, if the job works this long before each.
  double fetched(int count, const FarUse::Access& access, Duration work) {
    int fetches = 0;
    for (int at = 0; at < count; ++at) {
      fetches += use.is_worth_fetching(access, now += work, kFarSpeed) ? 1 : 0;
    }
    return static_cast<double>(fetches) / count;
  }

  FarUse use;
  Duration now{};
};

TEST_F(FarUseOfAJob, AFewJumpsAndRareOnesAreFetched) {
  EXPECT_EQ(fetched(50, kJump, microseconds(1)), 1);
  EXPECT_EQ(fetched(1000, kJump, kOneRead * 33), 1);
}

TEST_F(FarUseOfAJob, ConstantJumpsSpendAThirtySecondOfTheTimeOnFetches) {
  fetched(1000, kJump, microseconds(1));
  const double waited = fetched(100'000, kJump, microseconds(50)) * seconds(kOneRead);
  EXPECT_NEAR(waited / 50e-6, 1.0 / 32, 0.001);
}

TEST_F(FarUseOfAJob, ScansInEitherDirectionAndLargeTransfersAreFetchedAmidJumps) {
  fetched(1000, kJump, microseconds(1));
  for (const FarUse::Access& access :
       {FarUse::Access{MiB(2), {}, Bytes(1)}, FarUse::Access{MiB(2), MiB(2) - Bytes(8), Bytes(1)},
        FarUse::Access{MiB(2), KiB(64), MiB(1)}}) {
    EXPECT_EQ(fetched(10'000, access, kOneRead / 3), 1);
  }
}

TEST_F(FarUseOfAJob, AWalkThatTouchesOnlyTheStartOfEachPartEndsUpInPlace) {
  const FarUse::Access start{MiB(2), {}, Bytes(1)};
  fetched(20'000, start, microseconds(5));
  EXPECT_LT(fetched(10'000, start, microseconds(5)), 0.03);
}

TEST_F(FarUseOfAJob, TrialsComeNoFasterThanFetchesCanBePaidFor) {
  int trials = 0;
  for (; now < kOneRead * 3200; now += microseconds(100)) {
    trials += use.is_trial_due(MiB(2), now, kFarSpeed) ? 1 : 0;
  }
  EXPECT_NEAR(trials, 100, 2);
}

TEST_F(FarUseOfAJob, ARiseOfTheCapacityCountsOnceItHasLastedAndAFallAtOnce) {
  const auto after = [&](Bytes capacity, Duration time) {
    for (const Duration end = now + time; now < end; now += microseconds(4000)) {
      use.note_capacity(capacity, now);
    }
    return use.steady_capacity();
  };
  EXPECT_EQ(after(MiB(90), microseconds(1)), MiB(90));
  EXPECT_EQ(after(MiB(80), microseconds(1)), MiB(80));
  EXPECT_EQ(after(MiB(90), FarUse::kLeastStay), MiB(80));
  EXPECT_EQ(after(MiB(90), FarUse::kLeastStay * 11 / 10), MiB(90));
}

}  // namespace
}  // namespace tierline
