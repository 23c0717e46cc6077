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
using Words = hn::Vec<hn::RebindToUnsigned<hn::ScalableTag<float>>>;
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

// The upper half of each word is the nearest bfloat16, and the even one on a tie, as in torch.
// Highway's bfloat16 would truncate.
HWY_INLINE Words to_upper_halves(Floats values) {
  const Words bits = hn::BitCast(kWords, values);
  const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
  const Words nan = hn::BitCast(kWords, hn::VecFromMask(kFloats, hn::IsNaN(values)));
  return hn::Or(hn::Add(hn::Add(bits, hn::Set(kWords, 0x7FFF)), odd), nan);
}

HWY_INLINE Halves narrow(Floats values, TierlineFloat type) {
  if (type == kTierlineFloat16) return to_float16(values);
  const Words halves = hn::ShiftRight<16>(to_upper_halves(values));
  return hn::DemoteTo(kHalves, hn::BitCast(hn::RebindToSigned<decltype(kWords)>(), halves));
}

// What `narrow` and then `widen` give.
HWY_INLINE Floats rounded(Floats values, TierlineFloat type) {
  if (type == kTierlineFloat16) return from_float16(to_float16(values));
  return hn::BitCast(kFloats, hn::And(to_upper_halves(values), hn::Set(kWords, 0xFFFF0000)));
}

// Beyond an array's end too, or where there is no array, which does no harm.
HWY_INLINE void prefetch(const void* values, TierlineFloat type, std::size_t at) {
  constexpr std::size_t kAhead = 1024;
  const auto address = reinterpret_cast<std::uintptr_t>(values) + (at * size_of(type)) + kAhead;
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

HWY_INLINE Floats load(const void* values, TierlineFloat type, std::size_t at) {
  if (type == kTierlineFloat32) return hn::LoadU(kFloats, static_cast<const float*>(values) + at);
  return widen(hn::LoadU(kHalves, static_cast<const std::uint16_t*>(values) + at), type);
}

HWY_INLINE Floats load_weight(const TierlineUpdate& step, std::size_t at) {
  const Floats weight = load(step.weight, step.weight_type, at);
  if (step.weight_type == kTierlineFloat32) return weight;
  const Floats master = hn::LoadU(kFloats, step.master + at);
  return hn::IfThenElse(hn::Eq(rounded(master, step.weight_type), weight), master, weight);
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

// Moves the moments on, and leaves the weight.
inline Floats direction(const TierlineUpdate& step, std::size_t at) {
  Floats gradient = hn::Mul(load(step.gradient, step.gradient_type, at), all(step.scale));
  // An infinite weight times no decay is not a number.
  if (step.decay != 0) gradient = hn::MulAdd(load_weight(step, at), all(step.decay), gradient);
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

inline void move_weight(Floats direction, const TierlineUpdate& step, std::size_t at) {
  const Floats shrunk = hn::Mul(load_weight(step, at), all(step.shrink));
  store_weight(hn::NegMulAdd(direction, all(step.rate), shrunk), step, at);
}

// A weight moves a turn after its direction was begun, so that it waits for no root or quotient.
inline void update_in_turns(const TierlineUpdate& step, std::size_t begin, std::size_t end) {
  Floats ready = direction(step, begin);
  for (std::size_t at = begin + kLanes; at < end; at += kLanes) {
    prefetch(step.weight, step.weight_type, at);
    prefetch(step.gradient, step.gradient_type, at);
    prefetch(step.master, kTierlineFloat32, at);
    prefetch(step.first, kTierlineFloat32, at);
    prefetch(step.second, kTierlineFloat32, at);
    const Floats next = direction(step, at);
    move_weight(ready, step, at - kLanes);
    ready = next;
  }
  move_weight(ready, step, end - kLanes);
}

// Tells the compiler what is known, and so takes the choices out of the loop.
template <TierlineFloat kType>
HWY_INLINE void update_adamw(TierlineUpdate step, std::size_t begin, std::size_t end) {
  step.rule = kTierlineAdam;
  step.weight_type = step.gradient_type = kType;
  step.largest_second = nullptr;
  step.decay = 0;
  update_in_turns(step, begin, end);
}

// Never inlined, so that the last elements get the very instructions that the others do. `step` is
// a copy, which no store can change.
#ifdef NDEBUG
HWY_FLATTEN  // Under a sanitizer, so many copies of the loop would be slow to compile.
#endif
    HWY_NOINLINE void update_vectors(const TierlineUpdate step, std::size_t begin,
                                     std::size_t end) {
  if (begin == end) return;
  const bool adamw = step.rule == kTierlineAdam && step.first != nullptr && step.decay == 0 &&
                     step.largest_second == nullptr && step.gradient_type == step.weight_type;
  if (!adamw) return update_in_turns(step, begin, end);
  switch (step.weight_type) {
    case kTierlineFloat32:
      return update_adamw<kTierlineFloat32>(step, begin, end);
    case kTierlineBfloat16:
      return update_adamw<kTierlineBfloat16>(step, begin, end);
    case kTierlineFloat16:
      return update_adamw<kTierlineFloat16>(step, begin, end);
  }
}

// The elements of a vector or fewer, with zeros after them.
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

HWY_INLINE Floats add_square(Floats sums, Floats values, float scale) {
  const Floats scaled = hn::Mul(values, all(scale));
  return hn::MulAdd(scaled, scaled, sums);
}

HWY_INLINE double total(Floats sums) { return hn::GetLane(hn::SumOfLanes(kFloats, sums)); }

// Of four stretches, each `length` long. Memory delivers four side by side faster than one.
template <TierlineFloat kType>
double sum_stretches(const void* values, float scale, std::size_t begin, std::size_t length) {
  // Short runs in single precision lose little.
  constexpr std::size_t kRun = kLanes * 32;
  const std::size_t end = begin + length;
  double sum = 0;
  for (std::size_t run = begin; run < end; run += kRun) {
    std::array<Floats, 4> sums{all(0), all(0), all(0), all(0)};
    for (std::size_t at = run; at < std::min(run + kRun, end); at += kLanes) {
      for (std::size_t each = 0; each < sums.size(); ++each) {
        prefetch(values, kType, at + (each * length));
        sums[each] = add_square(sums[each], load(values, kType, at + (each * length)), scale);
      }
    }
    sum += total(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }
  return sum;
}

inline double sum_of_squares(const void* values, TierlineFloat type, float scale, std::size_t begin,
                             std::size_t end) {
  static constexpr std::array kByType{sum_stretches<kTierlineFloat32>,
                                      sum_stretches<kTierlineBfloat16>,
                                      sum_stretches<kTierlineFloat16>};
  const std::size_t length = (end - begin) / (4 * kLanes) * kLanes;
  double sum = kByType[type](values, scale, begin, length);
  for (std::size_t at = begin + (4 * length); at < end; at += kLanes) {
    Remainder last(values, type, at, std::min(at + kLanes, end));
    sum += total(add_square(all(0), load(last.get(), type, 0), scale));
  }
  return sum;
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
