// The value types that every layer shares. Header-only and free of third-party includes, because
// the libtorch plugin and users' C++ programs compile it too.
#pragma once

#include <chrono>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace tierline {

// A failure whose message is meant for the user: it names the cause and the fix.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An amount of memory. Signed, so that a shortfall is an ordinary value.
class Bytes {
 public:
  constexpr Bytes() = default;
  constexpr explicit Bytes(std::int64_t count) : count_(count) {}
  static constexpr Bytes of(std::size_t size) { return Bytes(static_cast<std::int64_t>(size)); }

  // Reads a size as people type it: 2G, 2g, 2GiB, 2 GB, 1.5G, 1500M, or a percentage of `whole`.
  // Throws Error.
  static Bytes parse(std::string_view text, std::optional<Bytes> whole = std::nullopt);
  // For messages: "1.50 GiB".
  [[nodiscard]] std::string str() const;

  [[nodiscard]] constexpr std::int64_t count() const { return count_; }
  [[nodiscard]] constexpr std::size_t size() const { return static_cast<std::size_t>(count_); }
  [[nodiscard]] constexpr Bytes round_up(Bytes unit) const {
    return Bytes((count_ + unit.count_ - 1) / unit.count_ * unit.count_);
  }

  constexpr auto operator<=>(const Bytes&) const = default;
  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }
  friend constexpr Bytes operator+(Bytes a, Bytes b) { return Bytes(a.count_ + b.count_); }
  friend constexpr Bytes operator-(Bytes a, Bytes b) { return Bytes(a.count_ - b.count_); }
  friend constexpr Bytes operator*(Bytes a, std::int64_t n) { return Bytes(a.count_ * n); }
  friend constexpr Bytes operator/(Bytes a, std::int64_t n) { return Bytes(a.count_ / n); }
  friend constexpr std::int64_t operator/(Bytes a, Bytes b) { return a.count_ / b.count_; }
  friend constexpr Bytes operator%(Bytes a, Bytes b) { return Bytes(a.count_ % b.count_); }

 private:
  std::int64_t count_ = 0;
};

constexpr Bytes KiB(std::int64_t n) { return Bytes(n << 10); }
constexpr Bytes MiB(std::int64_t n) { return Bytes(n << 20); }
constexpr Bytes GiB(std::int64_t n) { return Bytes(n << 30); }

constexpr double ratio(Bytes part, Bytes whole) {
  return static_cast<double>(part.count()) / static_cast<double>(whole.count());
}
constexpr Bytes scaled(Bytes size, double factor) {
  return Bytes(static_cast<std::int64_t>(static_cast<double>(size.count()) * factor));
}

inline constexpr Bytes kPage = KiB(4);
inline constexpr Bytes kHugePage = MiB(2);

// Spans of time, and moments as the span since some start. The clock may be a virtual one.
using Duration = std::chrono::nanoseconds;

constexpr double seconds(Duration span) { return std::chrono::duration<double>(span).count(); }
// How long `size` takes at `speed`, in bytes per second.
constexpr Duration time_for(Bytes size, double speed) {
  return Duration(static_cast<std::int64_t>(static_cast<double>(size.count()) / speed * 1e9));
}

// A part is the piece of a block that moves as one. Ids are dense, and reused after a free.
enum class PartId : std::uint32_t {};
// Tiers below DRAM, in the order in which they were added.
enum class TierId : std::uint16_t {};

template <typename Id>
constexpr std::size_t index(Id id) {
  return static_cast<std::size_t>(id);
}

}  // namespace tierline

#include "tierline/allocator/units_text.h"
