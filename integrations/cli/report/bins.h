// Figures over time in a fixed number of bins, so that a page's size does not follow its trace's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "tierline/allocator/units.h"

namespace tierline::cli::report {

inline constexpr std::size_t kBins = 8192;

// Where a moment lies, in bins.
inline double in_bins(Duration time, Duration length) {
  const double share = seconds(time) / seconds(std::max(length, Duration(1)));
  return std::clamp(share * kBins, 0.0, kBins - 1e-6);
}

// Amounts that are stacked on each other, the first at the bottom.
class Levels {
 public:
  // What a bin keeps: the stack as it was at its highest, or the highest that each of its
  // boundaries has been.
  enum class Keep : std::uint8_t { kMoment, kOutline };

  Levels(Duration length, std::size_t count, Keep keep)
      : length_(length), keep_(keep), last_(count), tops_(count, std::vector<Bytes>(kBins)) {}

  // They are `now` from this time on.
  void set(Duration time, std::span<const Bytes> now) {
    carry_to(static_cast<std::size_t>(in_bins(time, length_)));
    std::partial_sum(now.begin(), now.end(), last_.begin());
    keep();
  }
  void finish() { carry_to(kBins - 1); }

  [[nodiscard]] std::size_t count() const { return last_.size(); }
  [[nodiscard]] Bytes amount(std::size_t at, std::size_t bin) const {
    return tops_[at][bin] - (at > 0 ? tops_[at - 1][bin] : Bytes());
  }
  // Of that amount together with those below it.
  [[nodiscard]] Bytes peak(std::size_t at) const { return std::ranges::max(tops_[at]); }
  [[nodiscard]] Bytes peak() const { return peak(count() - 1); }

 private:
  void carry_to(std::size_t bin) {
    while (bin_ < bin) {
      ++bin_;
      keep();
    }
  }

  void keep() {
    if (keep_ == Keep::kMoment && last_.back() < tops_.back()[bin_]) return;
    for (std::size_t at = 0; at < count(); ++at) {
      Bytes& top = tops_[at][bin_];
      top = keep_ == Keep::kMoment ? last_[at] : std::max(top, last_[at]);
    }
  }

  Duration length_;
  Keep keep_;
  std::vector<Bytes> last_;               // The boundaries now,
  std::vector<std::vector<Bytes>> tops_;  // and each one's bins.
  std::size_t bin_ = 0;
};

// Amounts that each take a span of time, and are spread evenly over it.
class Flow {
 public:
  explicit Flow(Duration length) : length_(length) {}

  void add(Duration start, Duration end, double amount) {
    const double from = in_bins(start, length_);
    const double to = in_bins(end, length_);
    const auto first = static_cast<std::size_t>(from);
    const auto last = static_cast<std::size_t>(to);
    total_ += amount;
    if (first >= last) {
      ends_[last] += amount;
      return;
    }
    const double rate = amount / (to - from);
    ends_[first] += rate * (static_cast<double>(first + 1) - from);
    ends_[last] += rate * (to - static_cast<double>(last));
    if (first + 1 == last) return;
    changes_[first + 1] += rate;
    changes_[last] -= rate;
  }

  // For each bin, the amount per second.
  [[nodiscard]] std::vector<double> rates() const {
    std::vector<double> rates(kBins);
    const double width = seconds(std::max(length_, Duration(1))) / kBins;
    double passing = 0;
    for (std::size_t bin = 0; bin < kBins; ++bin) {
      passing += changes_[bin];
      rates[bin] = std::max(passing + ends_[bin], 0.0) / width;
    }
    return rates;
  }
  [[nodiscard]] double total() const { return total_; }

 private:
  Duration length_;
  double total_ = 0;
  std::vector<double> ends_ = std::vector<double>(kBins);     // From spans that start or end there.
  std::vector<double> changes_ = std::vector<double>(kBins);  // In what the others add to a bin.
};

}  // namespace tierline::cli::report
