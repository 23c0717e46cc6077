// The cached segments of one stream and size class, with the sizes and rules of CUDA's caching
// allocator. It deals in offsets into an area of its own. The caller locks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace sim {

struct Span {
  [[nodiscard]] std::size_t size() const { return end - begin; }

  std::size_t begin;
  std::size_t end;
};

constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit * unit;
}

class Pool {
 public:
  struct Growth {
    Span span;
    std::size_t new_bytes;
  };

  // `granule` is the size of a small segment.
  Pool(bool small, bool expandable, std::size_t granule);

  // The best fit among the free blocks. It is larger than asked if the rest is not worth keeping.
  std::optional<Span> take(std::size_t size);
  void give_back(Span block);

  // What has to be reserved for `take` to succeed.
  [[nodiscard]] std::optional<Growth> plan_growth(std::size_t size) const;
  void grow(const Growth& growth);
  // Gives up the wholly free segments, or the wholly free pages of an expandable one.
  std::vector<Span> shrink();

  [[nodiscard]] std::size_t segment_for(std::size_t size) const;
  [[nodiscard]] std::size_t page() const { return page_; }
  [[nodiscard]] std::size_t largest() const { return free_.empty() ? 0 : free_.rbegin()->first; }

 private:
  enum class Use : std::uint8_t { kUnreserved, kFree, kTaken };
  struct Block {
    std::size_t end;
    Use use;
    std::size_t segment_end;  // Tells segments apart. 0 if unreserved or expandable.
  };
  using Blocks = std::map<std::size_t, Block>;

  Blocks::iterator cut(std::size_t at);
  void label(Span span, Use use, std::size_t segment_end);

  bool small_;
  bool expandable_;
  std::size_t granule_;
  std::size_t page_;  // The least that is reserved at once.
  Blocks blocks_;
  std::set<std::pair<std::size_t, std::size_t>> free_;  // Size, then offset.
};

}  // namespace sim
