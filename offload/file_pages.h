// Keeps down the resident pages of files that the job has mapped itself. A data set that is read
// through a mapping would otherwise crowd out every tensor. For one thread at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "tierline/allocator/os/mappings.h"

namespace tierline {

class FilePages {
 public:
  // Releases them if `pages`, a recent count, has grown by more than `allowance` since last time.
  // Returns the room to keep free for those that will take their place.
  Bytes limit(Bytes pages, Bytes allowance);

 private:
  // What is left.
  Bytes release();

  std::vector<os::DataMapping> mappings_;
  std::uint64_t listed_at_ = 0;  // In changes to the address space.
  Bytes kept_;
  bool reading_ = false;
};

}  // namespace tierline
