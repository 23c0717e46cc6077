// Decides which bytes a state's views need, and in which shards they lie.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tierline/offload/checkpoint/manifest.h"
#include "tierline/offload/checkpoint_api.h"

namespace tierline {

struct Layout {
  struct Shard {
    std::string header;
    std::vector<TierlineSpan> spans;  // What follows the header. Storage 0 is host memory.
  };

  Manifest manifest;  // Without the names of files and the checksums of buffers.
  std::vector<Shard> shards;
};

// `contents` is that of a TierlineSaveRequest. Throws Error.
Layout lay_out(std::string_view contents);

}  // namespace tierline
