#include "tierline/offload/libc/locks.h"

#include <algorithm>
#include <climits>

#include "tierline/offload/api.h"

namespace tierline::libc {
namespace {

bool is_managed(const iovec& buffer) {
  return buffer.iov_len > 0 && tierline_owns(buffer.iov_base);
}

}  // namespace

bool any_managed(const iovec* buffers, std::size_t count) {
  if (buffers == nullptr || count == 0 || count > IOV_MAX) return false;
  return tierline_owns(buffers) || std::ranges::any_of(Buffers(buffers, count), is_managed);
}

void lock(Buffers buffers, Access access) {
  without_cancellation([&] {
    for (const iovec& buffer : buffers) {
      if (!is_managed(buffer)) continue;
      tierline_lock(buffer.iov_base, buffer.iov_len, access == Access::kWrite);
    }
    return true;
  });
}

void unlock(Buffers buffers) {
  for (const iovec& buffer : buffers) {
    if (is_managed(buffer)) tierline_unlock(buffer.iov_base, buffer.iov_len);
  }
}

}  // namespace tierline::libc
