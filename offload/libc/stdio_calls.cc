// stdio hands long buffers straight to the kernel, by calls inside libc that we cannot reach.

#include <printf.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "tierline/offload/api.h"
#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/interpose.h"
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

// Programs go through large arrays an item at a time, and a copy this short is cheaper than a lock.
constexpr size_t kShort = 1024;

template <Call kCall, Access kAccess>
size_t through_stack(const void* buffer, size_t size, FILE* stream) {
  std::array<char, kShort> copy;
  if (kAccess == Access::kRead) std::memcpy(copy.data(), buffer, size);
  const auto moved = call_next<size_t>(kCall, copy.data(), size_t{1}, size, stream);
  if (kAccess == Access::kWrite) std::memcpy(const_cast<void*>(buffer), copy.data(), moved);
  return moved;
}

template <Call kCall, Access kAccess, Locking kLocking>
size_t items(const void* buffer, size_t size, size_t count, FILE* stream) {
  size_t total = 0;
  if (!tierline_owns(buffer) || __builtin_mul_overflow(size, count, &total) || total == 0) {
    return call_next<size_t>(kCall, buffer, size, count, stream);
  }
  if (total <= kShort) return through_stack<kCall, kAccess>(buffer, total, stream) / size;
  const size_t moved = holding_stream(stream, kLocking, [&] {
    const Transfer transfer{kAccess, stream->_fileno, MSG_WAITALL};
    return in_pieces(buffer, total, transfer, [&](void* piece, size_t length, ssize_t) {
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

// Says yes when in doubt, which costs only time.
bool prints_managed_text(const char* format, va_list arguments) {
  if (!is_interposing() || format == nullptr) return false;
  if (tierline_owns(format)) return true;
  if (std::strchr(format, 's') == nullptr) return false;
  std::array<int, 32> types{};
  const size_t count = parse_printf_format(format, types.size(), types.data());
  bool managed = count > types.size();
  va_list rest;
  va_copy(rest, arguments);
  for (size_t i = 0; i < count && !managed; ++i) {
    // NOLINTBEGIN(bugprone-branch-clone)
    if (types[i] == PA_STRING) {
      managed = tierline_owns(va_arg(rest, const char*));
    } else if (types[i] == PA_DOUBLE) {
      va_arg(rest, double);
    } else if (types[i] == (PA_DOUBLE | PA_FLAG_LONG_DOUBLE)) {
      va_arg(rest, long double);
    } else {
      va_arg(rest, long);
    }
    // NOLINTEND(bugprone-branch-clone)
  }
  va_end(rest);
  return managed;
}

// The _chk forms have one more argument, the level of fortification.
template <Call, typename... Level>
int print_list_to(FILE* stream, Level... level, const char* format, va_list arguments) {
  const auto print = [&](FILE* target) {
    constexpr Call kCall = sizeof...(Level) == 0 ? Call::vfprintf : Call::__vfprintf_chk;
    return call_next<int>(kCall, target, level..., format, arguments);
  };
  if (!prints_managed_text(format, arguments)) return print(stream);

  // A stream of our own gets to see the text on its way to the kernel.
  const auto pass_on = [](void* target, const char* text, size_t length) -> ssize_t {
    const bool written = write_text<Locking::kByCaller>(text, length, static_cast<FILE*>(target));
    return written ? static_cast<ssize_t>(length) : 0;
  };
  FILE* relay = fopencookie(stream, "w", {.write = pass_on});
  if (relay == nullptr) return EOF;
  std::setvbuf(relay, nullptr, _IONBF, 0);
  return with_cleanup(
      [&] { return holding_stream(stream, Locking::kByCall, [&] { return print(relay); }); },
      [relay] { std::fclose(relay); });
}

template <Call kCall, typename... Level>
int print_list(Level... level, const char* format, va_list arguments) {
  return print_list_to<kCall, Level...>(stdout, level..., format, arguments);
}

template <Call kCall, typename... Level>
int print_to(FILE* stream, Level... level, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int printed = print_list_to<kCall, Level...>(stream, level..., format, arguments);
  va_end(arguments);
  return printed;
}

template <Call kCall, typename... Level>
int print(Level... level, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int printed = print_list<kCall, Level...>(level..., format, arguments);
  va_end(arguments);
  return printed;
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
TIERLINE_WRAP(printf, print);
TIERLINE_WRAP(fprintf, print_to);
TIERLINE_WRAP(vprintf, print_list);
TIERLINE_WRAP(vfprintf, print_list_to);
TIERLINE_WRAP(__printf_chk, print, int);
TIERLINE_WRAP(__fprintf_chk, print_to, int);
TIERLINE_WRAP(__vprintf_chk, print_list, int);
TIERLINE_WRAP(__vfprintf_chk, print_list_to, int);

}  // namespace tierline::libc
