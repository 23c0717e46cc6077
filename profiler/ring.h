// The newest elements of an endless sequence, addressed by their position in the whole of it.
#pragma once

#include <algorithm>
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
  // Memory is taken up front, but touched only as elements arrive. It holds `least` until widened.
  Ring(std::size_t least, std::size_t most)
      : most_(std::bit_floor(most)), mask_(std::min(std::bit_floor(least), most_) - 1) {
    slots_.reserve(most_);
  }
  explicit Ring(std::size_t size) : Ring(size, size) {}

  Position push(const T& element) {
    if (slots_.size() <= mask_) slots_.emplace_back();
    (*this)[end_] = element;
    first_ = std::max(first_, end_ - static_cast<Position>(mask_));
    return end_++;
  }

  // Doubles the capacity, up to the most.
  void widen() {
    if (capacity() == most_) return;
    // Each position has one of two places now, so both get its element.
    if (first_ > 0) {
      slots_.resize(capacity() * 2);
      const auto middle = slots_.begin() + (std::ssize(slots_) / 2);
      std::copy(slots_.begin(), middle, middle);
    }
    mask_ = (mask_ * 2) + 1;
  }

  [[nodiscard]] std::size_t capacity() const { return mask_ + 1; }
  [[nodiscard]] Position end() const { return end_; }
  [[nodiscard]] bool holds(Position at) const { return at < end_ && at >= first_; }
  T& operator[](Position at) { return slots_[static_cast<std::size_t>(at) & mask_]; }
  const T& operator[](Position at) const { return slots_[static_cast<std::size_t>(at) & mask_]; }

 private:
  std::size_t most_;
  std::size_t mask_;
  std::vector<T> slots_;
  Position first_ = 0;
  Position end_ = 0;
};

}  // namespace tierline
