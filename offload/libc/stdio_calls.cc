// stdio hands long buffers straight to the kernel, by calls inside libc that we cannot reach.

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>

#include "tierline/offload/api.h"
#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/transfer.h"

namespace tierline::libc {
namespace {

using std::size_t;

// Whether the call takes the stream's lock, which then has to span all pieces.
enum class Locking : bool { kByCaller, kByCall };

template <typename Body>
auto holding_stream(FILE* stream, Locking locking, Body body) {
  if (locking == Locking::kByCaller) return body();
  flockfile(stream);
  return with_cleanup(body, [stream] { funlockfile(stream); });
}

template <Call kCall, Access kAccess, Locking kLocking>
size_t items(const void* buffer, size_t size, size_t count, FILE* stream) {
  size_t total = 0;
  if (!tierline_owns(buffer) || __builtin_mul_overflow(size, count, &total) || total == 0) {
    return call_next<size_t>(kCall, buffer, size, count, stream);
  }
  const size_t moved = holding_stream(stream, kLocking, [&] {
    return in_pieces(buffer, total, {kAccess}, [&](void* piece, size_t length, ssize_t) {
      return call_next<ssize_t>(kCall, piece, size_t{1}, length, stream);
    });
  });
  return moved / size;
}

template <Call kCall, Call kUnchecked, Locking kLocking>
size_t checked(void* buffer, size_t room, size_t size, size_t count, FILE* stream) {
  size_t total = 0;
  if (__builtin_mul_overflow(size, count, &total) || total > room) {
    return call_next<size_t>(kCall, buffer, room, size, count, stream);
  }
  return items<kUnchecked, Access::kWrite, kLocking>(buffer, size, count, stream);
}

template <Locking kLocking>
bool write_text(const char* text, size_t length, FILE* stream) {
  return items<Call::fwrite_unlocked, Access::kRead, kLocking>(text, 1, length, stream) == length;
}

template <Call kCall, Locking kLocking>
int put_text(const char* text, FILE* stream) {
  if (!tierline_owns(text)) return call_next<int>(kCall, text, stream);
  return write_text<kLocking>(text, std::strlen(text), stream) ? 1 : EOF;
}

template <Call kCall>
int put_line(const char* text) {
  if (!tierline_owns(text)) return call_next<int>(kCall, text);
  const size_t length = std::strlen(text);
  const bool written = holding_stream(stdout, Locking::kByCall, [&] {
    return write_text<Locking::kByCaller>(text, length, stdout) && std::putchar('\n') != EOF;
  });
  return written ? static_cast<int>(std::min<size_t>(length + 1, INT_MAX)) : EOF;
}

}  // namespace

TIERLINE_WRAP(fread, items, Access::kWrite, Locking::kByCall);
TIERLINE_WRAP(fread_unlocked, items, Access::kWrite, Locking::kByCaller);
TIERLINE_WRAP(__fread_chk, checked, Call::fread, Locking::kByCall);
TIERLINE_WRAP(__fread_unlocked_chk, checked, Call::fread_unlocked, Locking::kByCaller);
TIERLINE_WRAP(fwrite, items, Access::kRead, Locking::kByCall);
TIERLINE_WRAP(fwrite_unlocked, items, Access::kRead, Locking::kByCaller);
TIERLINE_WRAP(fputs, put_text, Locking::kByCall);
TIERLINE_WRAP(fputs_unlocked, put_text, Locking::kByCaller);
TIERLINE_WRAP(puts, put_line);

}  // namespace tierline::libc
