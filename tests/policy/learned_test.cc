// The predictor and its shield, on a virtual clock. No model has been trained on these toy jobs.
#include "tierline/policy/learned.h"

#include <gtest/gtest.h>

#include <random>

#include "support/virtual_training.h"
#include "tierline/offload/options.h"

namespace tierline {
namespace {

// The time of three steps, each of which leaves out a random third of the layers.
double changing_steps(Training& training) {
  training.trainer().drop_layers([random = std::mt19937(0)] mutable { return random() % 3 == 0; });
  for (int step = 0; step < 3; ++step) training.step();
  return seconds(training.job().now());
}

double changing_stalls(const PolicyChoice& policy) {
  Training training(policy, kPeak / 5, kFastLink);
  changing_steps(training);
  return seconds(training.job().stalled());
}

// One tree that asks one question.
std::shared_ptr<const Model> stump(std::uint32_t feature, float threshold, float below,
                                   float above) {
  return std::make_shared<Model>(
      1, std::vector<Model::Node>{{}, {threshold, feature}, {below}, {above}});
}

TEST(Learned, HidesMostOfTheFirstStepsStalls) {
  const double plain = Training(PolicyKind::kPlan, kPeak / 5, kFastLink).step().stalled_share;
  for (const PolicyKind kind : {PolicyKind::kLearned, PolicyKind::kAuto}) {
    EXPECT_LT(Training(kind, kPeak / 5, kFastLink).step().stalled_share, plain / 2);
  }
}

TEST(Learned, HidesMostStallsOfStepsThatNeverRepeat) {
  const double plain = changing_stalls(PolicyKind::kLru);
  EXPECT_LT(changing_stalls(PolicyKind::kLearned), plain / 2);
  EXPECT_LT(changing_stalls(PolicyKind::kAuto), plain / 2);
}

// That file never changes: users have models like it. It is of use only while the features keep
// their numbers and meanings.
TEST(Learned, AModelOfVersion1StillPredicts) {
  const auto model = read_model(std::filesystem::path(__FILE__).replace_filename("version1.model"));
  EXPECT_LT(changing_stalls({PolicyKind::kLearned, model}), changing_stalls(PolicyKind::kLru) / 2);
}

TEST(Automatic, LeavesStepsThatRepeatToThePlanner) {
  Training training({PolicyKind::kAuto, stump(0, 0, 9, 9)}, kPeak / 5, kFastLink);
  EXPECT_GT(training.step().stalled_share, 0.05);
  EXPECT_LT(training.steady_step().stalled_share, 0.002);
}

constexpr std::uint32_t kIdle = 6;

TEST(Shield, HoldsWrongModelsNearRecency) {
  const auto time = [](const PolicyChoice& policy, bool shielded = true) {
    Training training(policy, kPeak / 5, 3e8);
    Scheduler& scheduler = training.job().scheduler();
    if (!shielded)
      scheduler.set_policy(std::make_unique<Learned>(scheduler.profiler(), policy.model));
    return changing_steps(training);
  };
  const double plain = time(PolicyKind::kLru);
  // Everything is needed at once; only what has long been idle is, and all else never.
  for (const auto& model : {stump(kIdle, 0, -5, -5), stump(kIdle, 1, 2, -5)}) {
    EXPECT_GT(time({PolicyKind::kLearned, model}, false), plain * 1.1);
    EXPECT_LT(time({PolicyKind::kLearned, model}), plain * 1.05);
  }
}

TEST(Shield, SurvivesTheLargestScores) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  EXPECT_LT(changing_stalls({PolicyKind::kLearned, stump(kIdle, 0.1F, kLargest, -kLargest)}),
            changing_stalls(PolicyKind::kLru) * 2);
}

}  // namespace
}  // namespace tierline
