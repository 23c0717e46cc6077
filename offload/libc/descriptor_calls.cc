// The read and write families, and other calls that copy between the kernel and a long buffer.

#include <sys/syscall.h>
#include <sys/types.h>

#include <algorithm>
#include <climits>

#include "tierline/offload/api.h"
#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/transfer.h"

namespace tierline::libc {
namespace {

using std::size_t;

// The arguments after a call's buffers, for the piece that starts `done` bytes in: an offset moves
// on, unless it is -1 for the file's own, and flags stay.
off_t after(off_t offset, ssize_t done) { return offset < 0 ? offset : offset + done; }
int after(int flags, ssize_t /*done*/) { return flags; }

template <Call kCall, Access kAccess, typename... Rest>
ssize_t plain(int descriptor, void* buffer, size_t size, Rest... rest) {
  if (!tierline_owns(buffer)) return call_next<ssize_t>(kCall, descriptor, buffer, size, rest...);
  return in_pieces(buffer, size, {kAccess, descriptor},
                   [&](void* piece, size_t length, [[maybe_unused]] ssize_t done) {
                     return call_next<ssize_t>(kCall, descriptor, piece, length,
                                               after(rest, done)...);
                   });
}

template <Call kCall, typename... Offset>
ssize_t checked(int descriptor, void* buffer, size_t size, Offset... offset, size_t room) {
  if (size > room || !tierline_owns(buffer)) {
    return call_next<ssize_t>(kCall, descriptor, buffer, size, offset..., room);
  }
  constexpr Call kUnchecked = sizeof...(Offset) == 0 ? Call::read : Call::pread;
  return plain<kUnchecked, Access::kWrite>(descriptor, buffer, size, offset...);
}

template <Call kCall, Access kAccess, typename... Rest>
ssize_t vectored(int descriptor, const iovec* buffers, int count, Rest... rest) {
  if (!any_managed(buffers, count)) {
    return call_next<ssize_t>(kCall, descriptor, buffers, count, rest...);
  }
  return in_pieces(Buffers(buffers, count), {kAccess, descriptor},
                   [&](std::span<iovec> piece, [[maybe_unused]] ssize_t done) {
                     return call_next<ssize_t>(kCall, descriptor, piece.data(),
                                               static_cast<int>(piece.size()),
                                               after(rest, done)...);
                   });
}

template <Call kCall>
ssize_t random_bytes(void* buffer, size_t size, unsigned flags) {
  if (!tierline_owns(buffer)) return call_next<ssize_t>(kCall, buffer, size, flags);
  return in_pieces(buffer, size, {Access::kWrite}, [&](void* piece, size_t length, ssize_t) {
    return call_next<ssize_t>(kCall, piece, length, flags);
  });
}

// Not inlined, because the stack that it takes must be given back after each piece.
[[gnu::noinline]] ssize_t copy_piece(Call call, pid_t process, Buffers local, Buffers remote,
                                     size_t skip, unsigned long flags) {
  auto* rest = static_cast<iovec*>(alloca(remote.size_bytes()));
  std::ranges::transform(remote, rest, [&](const iovec& buffer) {
    const size_t skipped = std::min(skip, buffer.iov_len);
    skip -= skipped;
    return iovec{static_cast<char*>(buffer.iov_base) + skipped, buffer.iov_len - skipped};
  });
  return call_next<ssize_t>(call, process, local.data(), local.size(), rest, remote.size(), flags);
}

template <Call kCall, Access kAccess>
ssize_t across_processes(pid_t process, const iovec* local, size_t local_count, const iovec* remote,
                         size_t remote_count, unsigned long flags) {
  if (!any_managed(local, local_count) || remote == nullptr || remote_count == 0 ||
      remote_count > IOV_MAX) {
    return call_next<ssize_t>(kCall, process, local, local_count, remote, remote_count, flags);
  }
  return in_pieces({local, local_count}, {kAccess}, [&](Buffers piece, ssize_t done) {
    return copy_piece(kCall, process, piece, {remote, remote_count}, done, flags);
  });
}

long random_bytes_by_number(long /*number*/, void* buffer, size_t size, unsigned flags) {
  return random_bytes<Call::getrandom>(buffer, size, flags);
}

}  // namespace

// Rust's getrandom crate calls by number. Reads and writes by number must pass untouched: they are
// how the runtime itself moves blocks.
extern "C" [[gnu::used]] void* tierline_choose_syscall(long number, const void* buffer) {
  return number == SYS_getrandom && tierline_owns(buffer)
             ? reinterpret_cast<void*>(&random_bytes_by_number)
             : next(Call::syscall);
}

TIERLINE_WRAP(read, plain, Access::kWrite);
TIERLINE_WRAP(pread, plain, Access::kWrite, off_t);
TIERLINE_WRAP(pread64, plain, Access::kWrite, off_t);
TIERLINE_WRAP(__read_chk, checked);
TIERLINE_WRAP(__pread_chk, checked, off_t);
TIERLINE_WRAP(__pread64_chk, checked, off_t);
TIERLINE_WRAP(readv, vectored, Access::kWrite);
TIERLINE_WRAP(preadv, vectored, Access::kWrite, off_t);
TIERLINE_WRAP(preadv64, vectored, Access::kWrite, off_t);
TIERLINE_WRAP(preadv2, vectored, Access::kWrite, off_t, int);
TIERLINE_WRAP(preadv64v2, vectored, Access::kWrite, off_t, int);
TIERLINE_WRAP(write, plain, Access::kRead);
TIERLINE_WRAP(pwrite, plain, Access::kRead, off_t);
TIERLINE_WRAP(pwrite64, plain, Access::kRead, off_t);
TIERLINE_WRAP(writev, vectored, Access::kRead);
TIERLINE_WRAP(pwritev, vectored, Access::kRead, off_t);
TIERLINE_WRAP(pwritev64, vectored, Access::kRead, off_t);
TIERLINE_WRAP(pwritev2, vectored, Access::kRead, off_t, int);
TIERLINE_WRAP(pwritev64v2, vectored, Access::kRead, off_t, int);
TIERLINE_WRAP(getrandom, random_bytes);
TIERLINE_WRAP(getdents64, plain, Access::kWrite);
TIERLINE_WRAP(process_vm_readv, across_processes, Access::kWrite);
TIERLINE_WRAP(process_vm_writev, across_processes, Access::kRead);
TIERLINE_WRAP_BY_CHOICE(syscall);

}  // namespace tierline::libc
