// Runs a call that moves bytes, in pieces small enough to lock, so that its caller sees one call.
#pragma once

#include <alloca.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <span>

#include "tierline/offload/libc/locks.h"

namespace tierline::libc {

struct Transfer {
  Access access;
  // Decides the size of pieces, and whether a second call may follow the first.
  int descriptor = -1;
  int socket_flags = 0;
};

// Cuts a list of buffers into consecutive pieces.
class Pieces {
 public:
  // `room` is for the current piece, and has as many entries as `buffers`.
  Pieces(Buffers buffers, Transfer transfer, iovec* room);

  [[nodiscard]] std::span<iovec> current() const { return {room_, count_}; }

  // Goes on to the next piece, given how much of this one was moved. False if the call is over.
  bool advance(std::size_t moved);

 private:
  struct Position {
    std::size_t buffer = 0;
    std::size_t offset = 0;
  };

  [[nodiscard]] std::size_t limit() const;
  void cut(std::size_t limit);

  Buffers buffers_;
  iovec* room_;
  std::size_t count_ = 0;
  std::size_t size_ = 0;
  Position end_;
  bool repeats_ = true;
  bool streaming_ = false;
};

// `move(piece, done)` makes the call for one piece, which starts `done` bytes into the buffers. As
// in the kernel, an error after some progress gives a short count.
template <typename Move>
ssize_t in_pieces(Buffers buffers, Transfer transfer, Move move) {
  const int error = errno;
  Pieces pieces(buffers, transfer, static_cast<iovec*>(alloca(buffers.size_bytes() + 1)));
  errno = error;
  for (ssize_t done = 0;;) {
    const std::span<iovec> piece = pieces.current();
    const ssize_t moved = while_locked(piece, transfer.access, [&] { return move(piece, done); });
    if (moved < 0 && done == 0) return moved;
    if (moved < 0) {
      errno = error;
      return done;
    }
    done += moved;
    if (!pieces.advance(moved)) return done;
  }
}

// The same for one buffer, with `move(address, size, done)`.
template <typename Move>
ssize_t in_pieces(const void* address, std::size_t size, Transfer transfer, Move move) {
  const iovec whole = buffer_at(address, size);
  return in_pieces({&whole, 1}, transfer, [&](std::span<iovec> piece, ssize_t done) -> ssize_t {
    return move(piece[0].iov_base, piece[0].iov_len, done);
  });
}

}  // namespace tierline::libc
