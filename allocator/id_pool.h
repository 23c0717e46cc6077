// Dense ids, for indexing tables. Not thread-safe.
#pragma once

#include <cstddef>
#include <vector>

namespace tierline {

template <typename Id>
class IdPool {
 public:
  explicit IdPool(std::size_t first = 0) : next_(first) {}

  Id take() {
    if (free_.empty()) return static_cast<Id>(next_++);
    const Id id = free_.back();
    free_.pop_back();
    return id;
  }
  void give(Id id) { free_.push_back(id); }

 private:
  std::size_t next_;
  std::vector<Id> free_;
};

}  // namespace tierline
