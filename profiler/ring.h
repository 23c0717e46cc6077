// The newest elements of an endless sequence, addressed by their position in the whole of it.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tierline {

using Position = std::int64_t;
inline constexpr Position kNowhere = -1;

template <typename T>
class Ring {
 public:
  // Memory is taken up front, but touched only as elements arrive.
  explicit Ring(std::size_t most) : mask_(std::bit_floor(most) - 1) { slots_.reserve(mask_ + 1); }

  Position push(const T& element) {
    if (slots_.size() <= mask_) slots_.emplace_back();
    (*this)[end_] = element;
    return end_++;
  }

  [[nodiscard]] Position end() const { return end_; }
  [[nodiscard]] bool holds(Position at) const {
    return at < end_ && at >= end_ - static_cast<Position>(slots_.size());
  }
  T& operator[](Position at) { return slots_[static_cast<std::size_t>(at) & mask_]; }
  const T& operator[](Position at) const { return slots_[static_cast<std::size_t>(at) & mask_]; }

 private:
  std::size_t mask_;
  std::vector<T> slots_;
  Position end_ = 0;
};

}  // namespace tierline
