// Times a spill folder through the same tier that a job would use.
#pragma once

#include <filesystem>

#include "tierline/allocator/units.h"

namespace tierline::cli {

struct DiskSpeed {
  Bytes written_per_second;
  Bytes read_per_second;
  bool direct = false;
};

// Writes about `amount` and reads it back, leaving nothing behind. Throws Error.
DiskSpeed measure_disk(const std::filesystem::path& folder, Bytes amount);

}  // namespace tierline::cli
