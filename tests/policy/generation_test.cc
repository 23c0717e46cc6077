// Generation from weights that are larger than the capacity, on a virtual clock.
#include <gtest/gtest.h>

#include "support/toy_generator.h"
#include "tierline/offload/simulator/virtual_job.h"

namespace tierline {
namespace {

constexpr Bytes kWeights = ToyGenerator::kWeights;
// At which the job itself goes through the weights, in bytes per second.
constexpr double kJobSpeed = 3.1e9;

class Generation {
 public:
  struct Token {
    double seconds = 0;
    double stalled_share = 0;
    Bytes read;
  };

  Generation(Bytes capacity, double link_speed)
      : job_(PolicyKind::kPlan, {capacity, link_speed}),
        generator_([this](const Event& event) { job_.play(event); }) {
    generator_.prompt();
  }

  Token token(std::size_t caches = 0) {
    const Duration start = job_.now();
    const Duration stalled = job_.stalled();
    const Bytes read = job_.read();
    generator_.token(caches);
    const double elapsed = seconds(job_.now() - start);
    return {elapsed, seconds(job_.stalled() - stalled) / elapsed, job_.read() - read};
  }

  Token steady_token() {
    for (int warm_up = 0; warm_up < 5; ++warm_up) token();
    return token();
  }

  [[nodiscard]] Bytes written() const { return job_.written(); }

 private:
  VirtualJob job_;
  ToyGenerator generator_;
};

TEST(Generation, TakesLittleLongerThanASlowLinkNeedsForWhatDoesNotFit) {
  for (const Bytes capacity : {kWeights / 8, kWeights / 4, kWeights / 2}) {
    constexpr double kLink = kJobSpeed / 3;
    Generation generation(capacity, kLink);
    EXPECT_LT(generation.steady_token().seconds,
              1.05 * static_cast<double>((kWeights - capacity).count()) / kLink);
    EXPECT_LE(generation.written(), MiB(1));
  }
}

TEST(Generation, KeepsWhatFitsThoughTheLinkCouldReadEverythingInTime) {
  for (const double link : {kJobSpeed, kJobSpeed * 1.5, kJobSpeed * 3}) {
    const Generation::Token token = Generation(kWeights / 2, link).steady_token();
    EXPECT_LT(token.read, kWeights * 5 / 8);
    EXPECT_LT(token.stalled_share, 0.01);
  }
}

TEST(Generation, PlansTheFirstTokenFromThePrompt) {
  const Generation::Token token = Generation(kWeights / 4, kJobSpeed * 2).token();
  EXPECT_LT(token.read, kWeights);
  EXPECT_LT(token.stalled_share, 0.05);
}

TEST(Generation, KeepsItsPlaceWhileCachesComeIntoSightAndGrow) {
  Generation generation(kWeights / 4, kJobSpeed * 2);
  generation.steady_token();
  for (const std::size_t caches : {3, 10, 11, 25, 40, 40, 40}) {
    const Generation::Token token = generation.token(caches);
    EXPECT_LT(token.read, kWeights * 9 / 10) << caches;
    EXPECT_LT(token.stalled_share, 0.02) << caches;
  }
}

}  // namespace
}  // namespace tierline
