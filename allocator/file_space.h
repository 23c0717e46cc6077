// The disk space of one spill file, charged to a quota by the MiB from its first use until it is
// trimmed. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "tierline/allocator/quota.h"

namespace tierline {

class FileSpace {
 public:
  // `punch` gives a range's space back to the file system, or returns false if that cannot be done.
  using Punch = std::function<bool(Bytes offset, Bytes size)>;

  // No range reaches beyond `end`.
  FileSpace(const OpenQuota& open, Bytes end, Punch punch);
  FileSpace(const FileSpace&) = delete;
  FileSpace& operator=(const FileSpace&) = delete;
  ~FileSpace() = default;

  // False if the quota has no room for the range.
  bool occupy(Bytes offset, Bytes size);
  void vacate(Bytes offset, Bytes size);

 private:
  struct Granule {
    std::uint16_t ranges = 0;
    bool charged = false;
  };

  [[nodiscard]] Bytes size_of(std::int64_t granule) const;
  void trim();

  Bytes end_;
  Punch punch_;
  std::vector<Granule> granules_;
  Bytes idle_;
  std::unique_ptr<Quota> quota_;
};

}  // namespace tierline
