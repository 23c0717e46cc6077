// Every kernel on every target that this processor has, against the formula in double precision.
#include "tierline/offload/optim/kernels.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace tierline {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr std::array kTypes{kTierlineFloat32, kTierlineBfloat16, kTierlineFloat16};

// An array of exactly its size, so that a sanitizer sees any access beyond it.
class Values {
 public:
  Values(TierlineFloat type, const std::vector<float>& values)
      : type_(type), halves_(type == kTierlineFloat32 ? 0 : values.size()) {
    if (type == kTierlineFloat32) floats_ = values;
    for (std::size_t at = 0; at < halves_.size(); ++at) halves_[at] = narrow(values[at]);
  }

  void* data() {
    return type_ == kTierlineFloat32 ? static_cast<void*>(floats_.data()) : halves_.data();
  }
  float operator[](std::size_t at) const {
    if (type_ == kTierlineFloat32) return floats_[at];
    if (type_ == kTierlineFloat16) return std::bit_cast<_Float16>(halves_[at]);
    return std::bit_cast<float>(std::uint32_t{halves_[at]} << 16);
  }

 private:
  [[nodiscard]] std::uint16_t narrow(float value) const {
    if (type_ == kTierlineFloat16)
      return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
    int exponent = 0;
    const double rounded = std::nearbyint(std::frexp(value, &exponent) * 256.0);
    return std::bit_cast<std::uint32_t>(static_cast<float>(std::ldexp(rounded, exponent - 8))) >>
           16;
  }

  TierlineFloat type_;
  std::vector<float> floats_;
  std::vector<std::uint16_t> halves_;
};

std::vector<float> drawn(std::size_t count, unsigned seed, float least = -1) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> any(least, 1);
  std::vector<float> values(count);
  for (float& value : values) value = any(random);
  return values;
}

std::vector<float> gradients(std::size_t count) {
  std::vector<float> values = drawn(count, 1);
  const std::array odd{0.0F, kInfinity, kNan, -kInfinity};
  for (std::size_t at = 0; at < odd.size() && (at * 5) + 1 < count; ++at)
    values[(at * 5) + 1] = odd[at];
  return values;
}

struct Parameter {
  Parameter(TierlineFloat kind, std::size_t size)
      : type(kind),
        master(drawn(size, 0)),
        weight(kind, master),
        gradient(kind, gradients(size)),
        first(drawn(size, 2)),
        second(drawn(size, 3, 0.01F)),
        largest(drawn(size, 4, 0.01F)) {}

  TierlineUpdate update(TierlineRule rule, bool all_state) {
    const bool adam = rule == kTierlineAdam;
    return {.rule = rule,
            .weight_type = type,
            .gradient_type = type,
            .weight = weight.data(),
            .gradient = gradient.data(),
            .master = type == kTierlineFloat32 ? nullptr : master.data(),
            .first = adam || all_state ? first.data() : nullptr,
            .second = adam ? second.data() : nullptr,
            .largest_second = adam && all_state ? largest.data() : nullptr,
            .scale = -0.75F,
            .decay = all_state ? 0.1F : 0,
            .first_kept = 0.9F,
            .first_taken = 0.1F,
            .second_kept = 0.99F,
            .second_taken = 0.01F,
            .second_correction = 1.5F,
            .epsilon = 1e-3F,
            .momentum = 0.8F,
            .shrink = 0.95F,
            .rate = 0.05F};
  }

  [[nodiscard]] float exact(std::size_t at) const {
    return type == kTierlineFloat32 ? weight[at] : master[at];
  }

  TierlineFloat type;
  std::vector<float> master;
  Values weight;
  Values gradient;
  std::vector<float> first;
  std::vector<float> second;
  std::vector<float> largest;
};

// The new weight, first and second moments of one element.
std::array<double, 3> reference(const Parameter& before, const TierlineUpdate& step,
                                std::size_t at) {
  const double weight = before.exact(at);
  const double gradient = (double{before.gradient[at]} * step.scale) + (weight * step.decay);
  double first = before.first[at];
  double second = before.second[at];
  double direction = gradient;
  if (step.first != nullptr) {
    first = (first * step.first_kept) + (gradient * step.first_taken);
    direction = step.rule == kTierlineNesterov ? gradient + (first * step.momentum) : first;
  }
  if (step.rule == kTierlineAdam) {
    second = (second * step.second_kept) + (gradient * gradient * step.second_taken);
    const double used =
        step.largest_second != nullptr ? std::max<double>(second, before.largest[at]) : second;
    direction /= (std::sqrt(used) * step.second_correction) + step.epsilon;
  }
  return {(weight * step.shrink) - (step.rate * direction), first, second};
}

bool near(double found, double expected, double tolerance) {
  return std::isnan(expected) ? std::isnan(found)
                              : found == expected || std::abs(found - expected) <= tolerance;
}

class Kernel : public testing::TestWithParam<Kernels> {
 protected:
  static void check(TierlineFloat type, std::size_t size, TierlineRule rule, bool all_state) {
    SCOPED_TRACE(testing::Message() << +type << ' ' << size << ' ' << +rule << ' ' << all_state);
    const Parameter before(type, size);
    Parameter after = before;
    const TierlineUpdate step = after.update(rule, all_state);
    GetParam().update(step, 0, size);
    const Values rounded(type, after.master);
    for (std::size_t at = 0; at < size; ++at) {
      // Values are below 2, so this is one and a half units in the last place.
      const double tolerance = 1.5 * std::numeric_limits<float>::epsilon();
      const auto [weight, first, second] = reference(before, step, at);
      ASSERT_PRED3(near, after.exact(at), weight, tolerance) << at;
      ASSERT_PRED3(near, after.first[at], first, tolerance) << at;
      ASSERT_PRED3(near, after.second[at], second, tolerance) << at;
      ASSERT_TRUE(type == kTierlineFloat32 || near(after.weight[at], rounded[at], 0)) << at;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Target, Kernel,
                         testing::ValuesIn(usable_kernels().begin(), usable_kernels().end()),
                         [](const auto& each) { return std::string(each.param.target); });

TEST_P(Kernel, EachRuleFollowsItsFormulaAtAnyLengthWithValuesThatAreNotFinite) {
  for (const TierlineFloat type : kTypes) {
    for (const std::size_t size : {0, 1, 7, 16, 17, 1003}) {
      for (const TierlineRule rule : {kTierlineAdam, kTierlineSgd, kTierlineNesterov}) {
        check(type, size, rule, true);
        check(type, size, rule, false);
      }
    }
  }
}

TEST_P(Kernel, NoBitDependsOnHowTheElementsAreDivided) {
  constexpr std::size_t kSize = 203;
  for (const TierlineFloat type : kTypes) {
    for (const auto& [all_state, piece] : {std::pair(true, 7), {false, 7}, {false, 29}}) {
      Parameter whole(type, kSize);
      Parameter cut = whole;
      GetParam().update(whole.update(kTierlineAdam, all_state), 0, kSize);
      for (std::size_t at = 0; at < kSize; at += piece)
        GetParam().update(cut.update(kTierlineAdam, all_state), at, at + piece);
      for (std::size_t at = 0; at < kSize; ++at)
        ASSERT_PRED3(near, cut.exact(at), whole.exact(at), 0);
    }
  }
}

TEST_P(Kernel, AGradientMayBeWiderThanItsWeight) {
  constexpr std::size_t kSize = 67;
  for (const TierlineFloat type : kTypes) {
    Parameter same(type, kSize);
    Parameter wider = same;
    std::vector<float> gradient(kSize);
    for (std::size_t at = 0; at < kSize; ++at) gradient[at] = same.gradient[at];
    TierlineUpdate step = wider.update(kTierlineAdam, false);
    step.gradient = gradient.data();
    step.gradient_type = kTierlineFloat32;
    GetParam().update(step, 0, kSize);
    GetParam().update(same.update(kTierlineAdam, false), 0, kSize);
    for (std::size_t at = 0; at < kSize; ++at)
      ASSERT_PRED3(near, wider.exact(at), same.exact(at), 0);
  }
}

// Rounding by addition would carry such bits into the sign.
TEST_P(Kernel, ANanWithEveryBitSetIsNeverTakenForZero) {
  const auto nan = std::bit_cast<float>(0x7FFF'FFFF);
  std::vector<float> master{nan, -nan, 1, 1};
  Values weight(kTierlineBfloat16, {0, 0, 1, 1});
  std::vector<float> gradient{0, 0, nan, -nan};
  GetParam().update({.rule = kTierlineSgd,
                     .weight_type = kTierlineBfloat16,
                     .weight = weight.data(),
                     .gradient = gradient.data(),
                     .master = master.data(),
                     .scale = 1,
                     .shrink = 1,
                     .rate = 1},
                    0, master.size());
  EXPECT_EQ((std::array{master[0], master[1]}), (std::array{0.0F, 0.0F}));
  EXPECT_TRUE(std::isnan(weight[2]) && std::isnan(weight[3]));
}

TEST_P(Kernel, TiesRoundToEvenAndAWeightThatWasSetPrevailsOverItsMaster) {
  for (const auto& [type, unit] :
       {std::pair(kTierlineBfloat16, 0x1p-7F), {kTierlineFloat16, 0x1p-10F}}) {
    std::vector<float> master{1 + (unit / 2), 1 + (unit * 3 / 2), 0.25F, 3.4e38F};
    Values weight(type, {1, 1 + (unit * 2), 0.5F, kInfinity});
    Values gradient(type, {0, 0, 0, 0});
    GetParam().update({.rule = kTierlineSgd,
                       .weight_type = type,
                       .gradient_type = type,
                       .weight = weight.data(),
                       .gradient = gradient.data(),
                       .master = master.data(),
                       .shrink = 1},
                      0, master.size());
    EXPECT_EQ(master, (std::vector{1 + (unit / 2), 1 + (unit * 3 / 2), 0.5F, 3.4e38F}));
    EXPECT_EQ((std::array{weight[0], weight[1], weight[2], weight[3]}),
              (std::array{1.0F, 1 + (unit * 2), 0.5F, kInfinity}));
  }
}

TEST_P(Kernel, SumsOfSquaresHaveSinglePrecisionWhateverTheirLength) {
  for (const TierlineFloat type : kTypes) {
    for (const std::size_t size : {1, 17, 100'003}) {
      Values values(type, drawn(size, 5));
      double expected = 0;
      for (std::size_t at = 0; at < size; ++at) expected += 0.25 * values[at] * values[at];
      EXPECT_NEAR(GetParam().sum_of_squares(values.data(), type, 0.5F, 0, size), expected,
                  expected * 3e-7);
    }
    EXPECT_TRUE(
        std::isnan(GetParam().sum_of_squares(Values(type, gradients(20)).data(), type, 1, 0, 20)));
  }
}

}  // namespace
}  // namespace tierline
