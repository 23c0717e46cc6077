// A file that the job mapped privately or loaded, as the clean copy of the block that stands in for
// it. Like a mapping, it survives the file's deletion, and the file is never written.
#pragma once

#include <memory>

#include "tierline/allocator/tier.h"

namespace tierline {

class MappedFile {
 public:
  // Null unless `descriptor` is a file that can be opened again and has bytes up to `end`. Null
  // too once such files take an eighth of the descriptors that the process may have, and all that
  // lie between its soft and hard limits. Calls must come one at a time.
  static std::unique_ptr<MappedFile> open(int descriptor, Bytes end);

  // Reads as zeros past the end of the file.
  [[nodiscard]] std::shared_ptr<Extent> extent(Bytes offset) const;

 private:
  struct Source;
  class SourceExtent;

  std::shared_ptr<const Source> source_;
};

}  // namespace tierline
