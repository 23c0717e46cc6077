// The policies, driving the real scheduler on a virtual clock. Times here are exact, not measured.
#include <gtest/gtest.h>

#include <random>

#include "support/virtual_training.h"

namespace tierline {
namespace {

class EveryPolicy : public testing::TestWithParam<PolicyKind> {};
INSTANTIATE_TEST_SUITE_P(, EveryPolicy,
                         testing::Values(PolicyKind::kAuto, PolicyKind::kPlan, PolicyKind::kLearned,
                                         PolicyKind::kLru));

TEST_P(EveryPolicy, MovesNothingWhenTheJobFits) {
  Training training(GetParam(), kPeak + MiB(32), kFastLink);
  training.steady_step();
  EXPECT_EQ(training.job().read() + training.job().written(), Bytes());
  EXPECT_EQ(training.job().stalled(), Duration());
}

TEST_P(EveryPolicy, MovesLittleWhenTheJobAlmostFits) {
  const StepCost cost = Training(GetParam(), kPeak - MiB(32), kFastLink).steady_step();
  EXPECT_GT(cost.read, Bytes());
  EXPECT_LT(cost.written, kPeak / 3);
}

// The virtual job throws if the capacity is exceeded, a needed copy is missing, or a wait cannot
// end.
TEST_P(EveryPolicy, FinishesAtAnyCapacityAndLinkSpeed) {
  for (unsigned seed = 0; seed < 3; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](int low, int high) {
      return std::uniform_int_distribution(low, high)(random);
    };
    Training training(GetParam(), MiB(pick(16, 600)), 1e8 * pick(1, 50));
    for (int step = 0; step < 3; ++step) {
      training.step(MiB(pick(6, 12)));
      if (pick(0, 2) == 0) training.trainer().evaluate();
    }
    EXPECT_GT(training.job().read(), Bytes());
    EXPECT_EQ(training.job().used(), training.job().scheduler().parts().used());
  }
}

TEST_P(EveryPolicy, GivesMemoryBackWhenTheCapacityShrinks) {
  Training training(GetParam(), kPeak * 2, kFastLink);
  training.step();
  ASSERT_EQ(training.job().used(), ToyTrainer::kWeight * 2 * kLayers);
  training.job().machine().capacity = MiB(100);
  training.job().play({.kind = Event::Kind::kEnd, .time = training.trainer().time()});
  training.job().play(
      {.kind = Event::Kind::kEnd, .time = training.trainer().time() + std::chrono::seconds(1)});
  EXPECT_LE(training.job().used(), MiB(100));
}

TEST(Recency, WritesAheadSoThatTheFirstForwardPassHardlyWaits) {
  Training training(PolicyKind::kLru, kPeak / 5, kFastLink);
  const StepCost cost = training.step();
  // Reads cannot be foreseen, so each of them stalls. Writes must add little to that.
  const double reading = static_cast<double>(cost.read.count()) / kFastLink;
  EXPECT_LT(seconds(training.job().stalled()), reading * 1.4);
}

TEST(Planner, WhatIsFetchedToBeWrittenArrivesWritable) {
  Training training(PolicyKind::kPlan, kPeak / 5, kFastLink);
  training.steady_step();
  const Activity& activity = training.job().scheduler().activity();
  const std::int64_t before = activity.write_faults;
  training.step();
  // Of each layer's weight and moment, only a weight that has stayed since the backward pass
  // faults.
  EXPECT_LT(activity.write_faults - before, std::int64_t{kLayers} * 2 / 3);
}

TEST(Planner, HidesEveryTransferAtAFifthWhenTheLinkIsFastEnough) {
  EXPECT_GT(Training(PolicyKind::kLru, kPeak / 5, kFastLink).steady_step().stalled_share, 0.05);
  EXPECT_LT(Training(PolicyKind::kPlan, kPeak / 5, kFastLink).steady_step().stalled_share, 0.002);
}

TEST(Planner, HasAPlanInTheSecondStep) {
  Training training(PolicyKind::kPlan, kPeak / 5, kFastLink);
  const StepCost first = training.step();
  EXPECT_LT(training.step().stalled_share, first.stalled_share / 4);
}

TEST(Planner, ReadsNoMoreThanRecencyDoes) {
  for (const Bytes capacity : {kPeak / 2, kPeak / 5}) {
    EXPECT_LE(Training(PolicyKind::kPlan, capacity, kFastLink).steady_step().read,
              Training(PolicyKind::kLru, capacity, kFastLink).steady_step().read * 21 / 20);
  }
}

TEST(Planner, KeepsASlowLinkBusy) {
  constexpr double kSlowLink = 2e8;
  const StepCost cost = Training(PolicyKind::kPlan, kPeak / 5, kSlowLink).steady_step();
  const double computing = seconds(ToyTrainer::kOperatorTime) * 4 * kLayers;
  const double moving = static_cast<double>((cost.read + cost.written).count()) / kSlowLink;
  ASSERT_GT(moving, computing);
  EXPECT_LT(computing * (1 + cost.stalled_share), moving * 1.05);
}

TEST(Planner, StillServesTrainingAfterAnEvaluation) {
  Training training(PolicyKind::kPlan, kPeak / 5, kFastLink);
  training.steady_step();
  for (int batch = 0; batch < 3; ++batch) training.trainer().evaluate();
  EXPECT_LT(training.step().stalled_share, 0.01);
}

TEST(Planner, FollowsSizesThatChangeFromStepToStep) {
  Training training(PolicyKind::kPlan, kPeak / 5, kFastLink);
  training.steady_step();
  for (const int size : {6, 10, 7, 9}) EXPECT_LT(training.step(MiB(size)).stalled_share, 0.01);
}

TEST(Planner, StartsEarlierOnceTheLinkHasSlowed) {
  Training training(PolicyKind::kPlan, kPeak / 5, kFastLink * 10);
  training.steady_step();
  training.job().machine().link_speed = kFastLink / 2;
  training.step();
  EXPECT_LT(training.step().stalled_share, 0.005);
}

}  // namespace
}  // namespace tierline
