#include "tierline/offload/checkpoint/mapped_shard.h"

#include <sys/mman.h>

#include "tierline/allocator/os/mappings.h"
#include "tierline/allocator/os/persistent_map.h"

namespace tierline {

std::shared_ptr<MappedShard> MappedShard::open(const os::Descriptor& file, const ShardEntry& entry,
                                               const std::string& name) {
  std::shared_ptr<MappedShard> shard(new MappedShard);
  shard->watch_ = os::FileWatch::start(
      file, name +
                " is being opened for writing, but the job uses its bytes in place. "
                "Change a copy of the checkpoint, or load it with TIERLINE_CHECKPOINT_IO=direct.");
  if (!shard->watch_) return nullptr;
  // It may be larger than memory, and most of it is never written to.
  void* address = mmap(nullptr, entry.size().size(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_NORESERVE, file.number(), entry.header_size.count());
  if (address == MAP_FAILED) return nullptr;
  shard->bytes_ = {static_cast<std::byte*>(address), entry.size().size()};
  return shard;
}

MappedShard::~MappedShard() {
  watch_.reset();
  os::unmap(bytes_);
}

void MappedShard::visit(Bytes offset, Bytes size, const std::function<void(Range)>& use) const {
  const Range bytes = bytes_.subspan(offset.size(), size.size());
  os::fault_in(bytes, os::Access::kRead);
  use(bytes);
  os::drop_pages(bytes);
}

}  // namespace tierline
