// A new file that is filled by stores through a mapping, with libpmem2. On persistent memory they
// become durable by cache flushes and a fence, and anywhere else by syncing their pages. Threads
// may store to different pages at once. Failures throw std::system_error.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tierline/allocator/os/file.h"

struct pmem2_map;

namespace tierline::os {

// Whether a mapping of this file is the medium itself, with no page cache between.
bool is_dax_file(const Descriptor& file);

// Sets up the page tables of a file's mapping, so that a bad block or a file that has been cut
// short is an error here and not a SIGBUS later.
void fault_in(Range pages, Access access);

class PersistentMap {
 public:
  // Why libpmem2 cannot be loaded, if it cannot. It is never unloaded.
  static std::optional<std::string> missing_library();

  // Gives `file`, which must outlive the result, this size for good. Null if it cannot be mapped.
  static std::unique_ptr<PersistentMap> create(UncachedFile& file, Bytes size);

  PersistentMap(const PersistentMap&) = delete;
  PersistentMap& operator=(const PersistentMap&) = delete;
  ~PersistentMap();

  // `offset` starts a page. Returns once the bytes are durable, and none of them is resident.
  void store(Bytes offset, std::span<const std::byte> bytes) const;

 private:
  explicit PersistentMap(int descriptor);
  void persist(Bytes offset, Bytes size) const;

  int descriptor_;
  pmem2_map* map_ = nullptr;
  Range pages_;
  bool cached_ = true;  // Stores go to the page cache, or to a device's.
};

}  // namespace tierline::os
