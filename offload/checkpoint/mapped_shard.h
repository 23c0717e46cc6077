// A shard's only buffer, mapped privately: it is read where it lies, and a page is copied when it
// is first written to, so the file never changes. It survives the file's removal. Any thread may
// call.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tierline/allocator/os/file_watch.h"
#include "tierline/offload/checkpoint/manifest.h"

namespace tierline {

class MappedShard {
 public:
  // Null if it cannot be mapped, or a write to its file would go unnoticed. Whoever opens that
  // file for writing stops the job, with a message that has its `name`.
  static std::shared_ptr<MappedShard> open(const os::Descriptor& file, const ShardEntry& entry,
                                           const std::string& name);

  MappedShard(const MappedShard&) = delete;
  MappedShard& operator=(const MappedShard&) = delete;
  ~MappedShard();

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }

  // Only before anything has been written to it. Shows `use` some bytes that start a page, and
  // leaves them not resident. Throws std::system_error.
  void visit(Bytes offset, Bytes size, const std::function<void(Range)>& use) const;

 private:
  MappedShard() = default;

  Range bytes_;
  std::unique_ptr<os::FileWatch> watch_;
};

}  // namespace tierline
