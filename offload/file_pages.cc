#include "tierline/offload/file_pages.h"

#include <algorithm>

#include "tierline/allocator/os/process.h"
#include "tierline/offload/libc/mapping_calls.h"

namespace tierline {

Bytes FilePages::limit(Bytes pages, Bytes allowance) {
  kept_ = std::min(kept_, pages);
  if (pages > kept_ + allowance) pages = os::own_footprint().from_files;
  if (pages > kept_ + allowance) {
    Bytes left = release();
    if (left > kept_ + (allowance / 2)) {
      listed_at_ = libc::mapping_changes();
      mappings_ = os::data_mappings();
      left = release();
    }
    reading_ = pages - left > allowance / 2;
    kept_ = pages = left;
  }
  // Twice, because pages go on arriving until the next look.
  return reading_ ? kept_ + (allowance * 2) - pages : Bytes();
}

Bytes FilePages::release() {
  for (const os::DataMapping& mapping : mappings_) {
    // Memory of another kind may have taken the mapping's place since it was listed.
    if (!mapping.droppable || !libc::if_unchanged(mapping.range, listed_at_, os::drop_pages)) {
      os::page_out(mapping.range);
    }
  }
  return os::own_footprint().from_files;
}

}  // namespace tierline
