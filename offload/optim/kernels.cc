// Highway includes this file once for each target. Its own dispatch would need its shared library
// in the job's process, so the choice is made at the end of this file.
#include "tierline/offload/optim/kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tierline/offload/optim/kernels.cc"
#include <hwy/foreach_target.h>
// After that, and so once for each target.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tierline::HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::RebindToUnsigned<hn::ScalableTag<float>> kWords;
constexpr hn::Rebind<std::uint16_t, hn::ScalableTag<float>> kHalves;
constexpr std::size_t kLanes = hn::MaxLanes(kFloats);
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Halves = hn::Vec<hn::Rebind<std::uint16_t, hn::ScalableTag<float>>>;

HWY_INLINE Floats all(float value) { return hn::Set(kFloats, value); }

HWY_INLINE std::size_t size_of(TierlineFloat type) { return type == kTierlineFloat32 ? 4 : 2; }

// Where the processor has no such conversions, Highway's neither round nor know infinities.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kFloat16s;
HWY_INLINE Floats from_float16(Halves bits) {
  return hn::PromoteTo(kFloats, hn::BitCast(kFloat16s, bits));
}
HWY_INLINE Halves to_float16(Floats values) {
  return hn::BitCast(kHalves, hn::DemoteTo(kFloat16s, values));
}
#else
HWY_INLINE Floats from_float16(Halves bits) {
  std::array<std::uint16_t, kLanes> from{};
  std::array<float, kLanes> to{};
  hn::StoreU(bits, kHalves, from.data());
  for (std::size_t at = 0; at < kLanes; ++at) to[at] = __builtin_bit_cast(_Float16, from[at]);
  return hn::LoadU(kFloats, to.data());
}
HWY_INLINE Halves to_float16(Floats values) {
  std::array<float, kLanes> from{};
  std::array<std::uint16_t, kLanes> to{};
  hn::StoreU(values, kFloats, from.data());
  for (std::size_t at = 0; at < kLanes; ++at) {
    to[at] = __builtin_bit_cast(std::uint16_t, static_cast<_Float16>(from[at]));
  }
  return hn::LoadU(kHalves, to.data());
}
#endif

HWY_INLINE Floats widen(Halves bits, TierlineFloat type) {
  if (type == kTierlineFloat16) return from_float16(bits);
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, bits)));
}

// To the nearest, and to even on a tie, as torch does. Highway's bfloat16 would truncate.
HWY_INLINE Halves narrow(Floats values, TierlineFloat type) {
  if (type == kTierlineFloat16) return to_float16(values);
  const auto bits = hn::BitCast(kWords, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(kWords, 0x7FFF)));
  const auto halves =
      hn::IfThenElse(hn::RebindMask(kWords, hn::IsNaN(values)), hn::Set(kWords, 0x7FC0), rounded);
  return hn::DemoteTo(kHalves, hn::BitCast(hn::RebindToSigned<decltype(kWords)>(), halves));
}

HWY_INLINE Floats load(const void* values, TierlineFloat type, std::size_t at) {
  if (type == kTierlineFloat32) return hn::LoadU(kFloats, static_cast<const float*>(values) + at);
  return widen(hn::LoadU(kHalves, static_cast<const std::uint16_t*>(values) + at), type);
}

HWY_INLINE Floats load_weight(const TierlineUpdate& step, std::size_t at) {
  const Floats weight = load(step.weight, step.weight_type, at);
  if (step.weight_type == kTierlineFloat32) return weight;
  const Floats master = hn::LoadU(kFloats, step.master + at);
  const Floats rounded = widen(narrow(master, step.weight_type), step.weight_type);
  return hn::IfThenElse(hn::Eq(rounded, weight), master, weight);
}

HWY_INLINE void store_weight(Floats weight, const TierlineUpdate& step, std::size_t at) {
  if (step.weight_type == kTierlineFloat32) {
    return hn::StoreU(weight, kFloats, static_cast<float*>(step.weight) + at);
  }
  hn::StoreU(weight, kFloats, step.master + at);
  hn::StoreU(narrow(weight, step.weight_type), kHalves,
             static_cast<std::uint16_t*>(step.weight) + at);
}

HWY_INLINE Floats average(float* moment, float kept, Floats taken) {
  const Floats value = hn::MulAdd(hn::LoadU(kFloats, moment), all(kept), taken);
  hn::StoreU(value, kFloats, moment);
  return value;
}

HWY_INLINE Floats direction(const TierlineUpdate& step, Floats gradient, std::size_t at) {
  if (step.first == nullptr) return gradient;
  const Floats first =
      average(step.first + at, step.first_kept, hn::Mul(gradient, all(step.first_taken)));
  if (step.rule == kTierlineSgd) return first;
  if (step.rule == kTierlineNesterov) return hn::MulAdd(first, all(step.momentum), gradient);
  Floats second = average(step.second + at, step.second_kept,
                          hn::Mul(hn::Mul(gradient, all(step.second_taken)), gradient));
  if (step.largest_second != nullptr) {
    const Floats largest = hn::LoadU(kFloats, step.largest_second + at);
    // Max leaves NaNs to the processor.
    second = hn::IfThenElse(hn::Or(hn::Gt(largest, second), hn::IsNaN(largest)), largest, second);
    hn::StoreU(second, kFloats, step.largest_second + at);
  }
  return hn::Div(first,
                 hn::MulAdd(hn::Sqrt(second), all(step.second_correction), all(step.epsilon)));
}

// Never inlined, so that the last elements get the very instructions that the others do. `step` is
// a copy, which no store can change.
HWY_NOINLINE void update_vectors(const TierlineUpdate step, std::size_t begin, std::size_t end) {
  for (std::size_t at = begin; at < end; at += kLanes) {
    const Floats weight = load_weight(step, at);
    Floats gradient = hn::Mul(load(step.gradient, step.gradient_type, at), all(step.scale));
    // An infinite weight times no decay is not a number.
    if (step.decay != 0) gradient = hn::MulAdd(weight, all(step.decay), gradient);
    store_weight(hn::NegMulAdd(direction(step, gradient, at), all(step.rate),
                               hn::Mul(weight, all(step.shrink))),
                 step, at);
  }
}

// Fewer elements than a vector has, with zeros after them.
class Remainder {
 public:
  Remainder(const void* values, TierlineFloat type, std::size_t begin, std::size_t end)
      : offset_(begin * size_of(type)),
        size_(values != nullptr ? (end - begin) * size_of(type) : 0) {
    if (size_ > 0) std::memcpy(bytes_.data(), static_cast<const char*>(values) + offset_, size_);
  }

  float* get() { return size_ > 0 ? reinterpret_cast<float*>(bytes_.data()) : nullptr; }
  void put_back(void* values) const {
    if (size_ > 0) std::memcpy(static_cast<char*>(values) + offset_, bytes_.data(), size_);
  }

 private:
  std::size_t offset_;
  std::size_t size_;
  alignas(float) std::array<std::byte, kLanes * sizeof(float)> bytes_{};
};

inline void update(const TierlineUpdate& step, std::size_t begin, std::size_t end) {
  const std::size_t rest = end - ((end - begin) % kLanes);
  update_vectors(step, begin, rest);
  if (rest == end) return;
  const auto floats = [&](const float* values) {
    return Remainder(values, kTierlineFloat32, rest, end);
  };
  Remainder gradient(step.gradient, step.gradient_type, rest, end);
  std::array written{Remainder(step.weight, step.weight_type, rest, end), floats(step.master),
                     floats(step.first), floats(step.second), floats(step.largest_second)};
  TierlineUpdate last = step;
  last.gradient = gradient.get();
  last.weight = written[0].get();
  last.master = written[1].get();
  last.first = written[2].get();
  last.second = written[3].get();
  last.largest_second = written[4].get();
  update_vectors(last, 0, kLanes);
  const std::array<void*, 5> places{step.weight, step.master, step.first, step.second,
                                    step.largest_second};
  for (std::size_t at = 0; at < places.size(); ++at) written[at].put_back(places[at]);
}

HWY_INLINE float sum_vectors(const void* values, TierlineFloat type, float scale, std::size_t begin,
                             std::size_t end) {
  Floats sums = hn::Zero(kFloats);
  for (std::size_t at = begin; at < end; at += kLanes) {
    const Floats value = hn::Mul(load(values, type, at), all(scale));
    sums = hn::MulAdd(value, value, sums);
  }
  return hn::GetLane(hn::SumOfLanes(kFloats, sums));
}

inline double sum_of_squares(const void* values, TierlineFloat type, float scale, std::size_t begin,
                             std::size_t end) {
  // Short runs in single precision lose little, and overlap in the processor.
  constexpr std::size_t kRun = kLanes * 32;
  const std::size_t rest = end - ((end - begin) % kLanes);
  double sum = 0;
  for (std::size_t at = begin; at < rest; at += kRun) {
    sum += sum_vectors(values, type, scale, at, std::min(at + kRun, rest));
  }
  if (rest == end) return sum;
  return sum + sum_vectors(Remainder(values, type, rest, end).get(), type, scale, 0, kLanes);
}

}  // namespace tierline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE

namespace tierline {

std::span<const Kernels> usable_kernels() {
  static constexpr auto kAll = std::to_array<Kernels>({
      {"AVX512", N_AVX3::update, N_AVX3::sum_of_squares},
      {"AVX2", N_AVX2::update, N_AVX2::sum_of_squares},
      {"baseline", HWY_STATIC_DISPATCH(update), HWY_STATIC_DISPATCH(sum_of_squares)},
  });
  if (__builtin_cpu_supports("x86-64-v4")) return kAll;
  return std::span(kAll).subspan(__builtin_cpu_supports("x86-64-v3") ? 1 : 2);
}

}  // namespace tierline

void tierline_update(const TierlineUpdate* update, std::size_t begin, std::size_t end) noexcept {
  tierline::usable_kernels().front().update(*update, begin, end);
}

double tierline_sum_of_squares(const void* values, TierlineFloat type, float scale,
                               std::size_t begin, std::size_t end) noexcept {
  return tierline::usable_kernels().front().sum_of_squares(values, type, scale, begin, end);
}

#endif
