#include "tierline/profiler/profiler.h"

#include <gtest/gtest.h>

#include <random>

#include "profiler/scripted_job.h"

namespace tierline {
namespace {

using Tensor = ScriptedJob::Tensor;

testing::AssertionResult all_exact(const ScriptedJob::Score& score) {
  return testing::AssertionResult(score.exact > 0 && score.wrong == 0 && score.unanswered == 0)
         << score.exact << " exact, " << score.wrong << " wrong, " << score.unanswered
         << " unanswered";
}

TEST(Steps, EachBackwardPassIsOne) {
  ScriptedJob job;
  job.train(4);
  const Duration start = job.now;
  job.train(1);
  EXPECT_EQ(job.profiler.steps(), 5);
  EXPECT_EQ(job.profiler.step_time(), job.now - start);
}

TEST(Steps, WithoutABackwardPassEachRepetitionIsOne) {
  ScriptedJob job;
  job.infer(4);
  // The count may lag by the few calls that it took to find the step.
  const std::int64_t steps = job.profiler.steps();
  EXPECT_TRUE(steps == 3 || steps == 4) << steps;
  const Duration start = job.now;
  job.infer(1);
  EXPECT_EQ(job.profiler.steps(), steps + 1);
  EXPECT_EQ(job.profiler.step_time(), job.now - start);
}

TEST(Steps, IdenticalLayersThatShareAMaskAreNotSteps) {
  ScriptedJob job(24);
  job.infer(1);
  EXPECT_EQ(job.profiler.steps(), 0);
  job.infer(2);
  EXPECT_TRUE(job.profiler.steps() == 2 || job.profiler.steps() == 3) << job.profiler.steps();
}

TEST(NextUse, IsKnownForPartsMadeBeforeTheStepWasRecognised) {
  constexpr std::uint32_t kStem = 10;
  ScriptedJob job;
  for (int step = 0; step < 2; ++step) {
    // No long-lived part takes part in the stem, so nothing says yet that the step has begun.
    Tensor early = job.make(1, Phase::kForward);
    job.call(kStem, Phase::kForward, {early});
    const Tensor output = job.forward();
    EXPECT_EQ(job.profiler.forecast().next_use(early.parts[0]).has_value(), step == 1);
    job.backward(output);
    job.call(kStem + 1, Phase::kBackward, {early});
    job.free(early);
    job.update();
  }
}

TEST(Steps, EvaluationAddsNone) {
  ScriptedJob job;
  job.train(2);
  job.infer(5);
  job.train(1);
  EXPECT_EQ(job.profiler.steps(), 3);
}

TEST(Steps, AStrayCallAmidABackwardPassDoesNotSplitIt) {
  ScriptedJob job;
  for (const Phase phase : {Phase::kBackward, Phase::kForward, Phase::kBackward}) {
    job.call(0, phase, {job.mask});
  }
  EXPECT_EQ(job.profiler.steps(), 1);
}

TEST(Forecast, NextUseIsExactInARepeatingTrainingStep) {
  ScriptedJob job;
  job.train(2);
  job.reset_score();
  job.train(4);
  EXPECT_TRUE(all_exact(job.score));
}

TEST(Forecast, NextUseIsExactInRepeatedInference) {
  ScriptedJob job;
  job.infer(2);
  job.reset_score();
  job.infer(4);
  EXPECT_TRUE(all_exact(job.score));
}

TEST(Forecast, NextUseStaysExactWhenSizesChange) {
  ScriptedJob job;
  job.train(2);
  job.reset_score();
  for (const std::size_t width : {3, 1, 4, 2, 2, 5}) {
    job.width = width;
    job.train(1);
  }
  EXPECT_TRUE(all_exact(job.score));
}

TEST(Forecast, TheTrainingStepIsFoundAgainAfterEvaluation) {
  ScriptedJob job;
  job.train(3);
  job.infer(5);
  const std::int64_t missed = job.profiler.operators() - job.profiler.forecast().foreseen();
  job.train(1);
  EXPECT_LE(job.profiler.operators() - job.profiler.forecast().foreseen(), missed + 1);
  // Another evaluation is expected until as many steps have passed as led up to the first.
  job.train(2);
  job.reset_score();
  job.train(3);
  EXPECT_TRUE(all_exact(job.score));
}

TEST(Forecast, NextUseIsExactUnderGradientAccumulation) {
  ScriptedJob job;
  job.train(3, 4);
  job.reset_score();
  job.train(3, 4);
  EXPECT_TRUE(all_exact(job.score));
  EXPECT_EQ(job.profiler.steps(), 24);
}

TEST(Forecast, NextUseStaysExactAsTheHistoryWrapsAround) {
  ScriptedJob job(6, Bytes::of(512 * sizeof(History::Entry)));
  job.train(2);
  job.reset_score();
  job.train(20);
  EXPECT_FALSE(job.profiler.forecast().history().entries().holds(2048));
  EXPECT_TRUE(all_exact(job.score));
}

TEST(Forecast, AStepLongerThanTheHistoryIsStillCounted) {
  ScriptedJob job(6, Bytes::of(16 * sizeof(History::Entry)));
  job.width = 20;
  job.train(3);
  EXPECT_EQ(job.profiler.steps(), 3);
  EXPECT_EQ(job.lifetime(job.layers[0].weight), Lifetime::kParameter);
}

TEST(Forecast, AnswersAlwaysLieAheadOfTheCursorWhateverTheJobDoes) {
  int answers = 0;
  for (unsigned seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    ScriptedJob job(0, Bytes::of((16U << (seed % 5)) * sizeof(History::Entry)));
    const Forecast& forecast = job.profiler.forecast();
    std::vector<Tensor> tensors(4, Tensor());
    for (Tensor& tensor : tensors) tensor = job.make(1, Phase::kForward);
    for (int step = 0; step < 400; ++step) {
      Tensor& tensor = tensors[random() % 4];
      if (random() % 4 == 0) {
        job.free(tensor);
        tensor = job.make(1 + (random() % 5), Phase::kForward);
      } else {
        job.call(random() % 2, static_cast<Phase>(random() % 2), {tensor, tensors[random() % 4]});
      }
      if (const std::optional<Forecast::Use> use = forecast.next_use(tensor.parts[0])) {
        ASSERT_GT(use->time, forecast.history().entries()[*forecast.cursor()].time);
        ++answers;
      }
    }
  }
  EXPECT_GT(answers, 100);
}

TEST(Ring, HoldsTheNewestElementsAtTheirPositions) {
  Ring<int> ring(5);
  EXPECT_FALSE(ring.holds(kNowhere) || ring.holds(0));
  for (int value = 0; value < 10; ++value) EXPECT_EQ(ring.push(value * 10), value);
  EXPECT_FALSE(ring.holds(5) || ring.holds(10));
  for (Position at = 6; at < 10; ++at) EXPECT_TRUE(ring.holds(at) && ring[at] == at * 10);
}

TEST(Lifetimes, LongLivedTensorsAreToldApartByTheSecondStep) {
  ScriptedJob job;
  job.train(2);
  for (const ScriptedJob::Layer& layer : job.layers) {
    EXPECT_EQ(job.lifetime(layer.weight), Lifetime::kParameter);
    EXPECT_EQ(job.lifetime(layer.moment), Lifetime::kOptimizerState);
  }
  EXPECT_EQ(job.lifetime(job.mask), Lifetime::kCached);
}

TEST(Lifetimes, InALaterStepActivationsAndGradientsAreKnownFromBirth) {
  ScriptedJob job;
  job.train(2);
  const Tensor output = job.forward();
  for (const ScriptedJob::Layer& layer : job.layers) {
    EXPECT_EQ(job.lifetime(layer.input), Lifetime::kActivation);
  }
  job.backward(output);
  for (const ScriptedJob::Layer& layer : job.layers) {
    EXPECT_EQ(job.lifetime(layer.gradient), Lifetime::kGradient);
  }
}

TEST(Lifetimes, WhatIsFreedInThePassThatMadeItIsTemporary) {
  ScriptedJob job;
  for (const Phase phase : {Phase::kForward, Phase::kBackward, Phase::kNoGrad}) {
    job.call(0, phase, {job.mask});
    Tensor tensor = job.make(1, phase);
    const Tensor same = tensor;
    job.call(1, phase, {tensor});
    EXPECT_EQ(job.lifetime(same), Lifetime::kUnknown);
    job.free(tensor);
    EXPECT_EQ(job.lifetime(same), Lifetime::kTemporary);
  }
}

TEST(Lifetimes, ASlabAndATensorThatIsNeverUsedStayUnknown) {
  ScriptedJob job;
  const Tensor unused = job.make(1, Phase::kForward);
  job.mask = {job.make(1, Phase::kForward, Origin::kSlab).parts, true};
  job.train(3);
  EXPECT_EQ(job.lifetime(unused), Lifetime::kUnknown);
  EXPECT_EQ(job.lifetime(job.mask), Lifetime::kUnknown);
}

TEST(Lifetimes, AParameterStaysOneWhenUsedThroughADetachedView) {
  ScriptedJob job;
  job.train(2);
  job.call(0, Phase::kNoGrad, {{job.layers[0].weight.parts, false}});
  EXPECT_EQ(job.lifetime(job.layers[0].weight), Lifetime::kParameter);
}

}  // namespace
}  // namespace tierline
