// The send and recv families. A call that names a block becomes sendmsg or recvmsg calls.

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>

#include "tierline/offload/api.h"
#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/transfer.h"

namespace tierline::libc {
namespace {

using std::size_t;

bool is_managed(const msghdr* message) {
  return message != nullptr && message->msg_iovlen <= IOV_MAX &&
         (tierline_owns(message) || tierline_owns(message->msg_name) ||
          tierline_owns(message->msg_control) ||
          any_managed(message->msg_iov, message->msg_iovlen));
}

bool is_managed(const mmsghdr* messages, unsigned count) {
  return messages != nullptr && std::any_of(messages, messages + count, [](const mmsghdr& entry) {
           return is_managed(&entry.msg_hdr);
         });
}

// `move(part, done)` gets a copy of the header that names one piece.
template <typename Move>
ssize_t in_parts(const msghdr message, Transfer transfer, Move move) {
  const std::array extras{buffer_at(message.msg_name, message.msg_namelen),
                          buffer_at(message.msg_control, message.msg_controllen)};
  return while_locked(extras, transfer.access, [&] {
    return in_pieces({message.msg_iov, message.msg_iovlen}, transfer,
                     [&](std::span<iovec> piece, ssize_t done) -> ssize_t {
                       msghdr part = message;
                       part.msg_iov = piece.data();
                       part.msg_iovlen = piece.size();
                       return move(part, done);
                     });
  });
}

ssize_t send_managed(int socket, const msghdr& message, int flags) {
  return in_parts(message, {Access::kRead, socket, flags}, [&](msghdr& part, ssize_t done) {
    if (done > 0) part.msg_controllen = 0;
    const int part_flags = done > 0 ? flags & ~MSG_FASTOPEN : flags;
    return call_next<ssize_t>(Call::sendmsg, socket, &part, part_flags);
  });
}

// `receive(part)` makes the call.
template <typename Receive>
ssize_t receive_managed(int socket, msghdr& message, int flags, Receive receive) {
  return in_parts(message, {Access::kWrite, socket, flags}, [&](msghdr& part, ssize_t done) {
    // Control data ends a receive in the kernel too, and the next piece would overwrite it.
    if (done > 0 && message.msg_controllen > 0) return ssize_t{0};
    const ssize_t received = receive(part);
    if (received >= 0) {
      message.msg_namelen = part.msg_namelen;
      message.msg_controllen = part.msg_controllen;
      message.msg_flags = part.msg_flags;
    }
    return received;
  });
}

template <Call kCall>
ssize_t send_message(int socket, const msghdr* message, int flags) {
  if (!is_managed(message)) return call_next<ssize_t>(kCall, socket, message, flags);
  return send_managed(socket, *message, flags);
}

template <Call kCall>
ssize_t receive_message(int socket, msghdr* message, int flags) {
  if (!is_managed(message)) return call_next<ssize_t>(kCall, socket, message, flags);
  return receive_managed(socket, *message, flags, [&](msghdr& part) {
    return call_next<ssize_t>(kCall, socket, &part, flags);
  });
}

template <Call kCall>
ssize_t send_to(int socket, void* buffer, size_t size, int flags, sockaddr* peer,
                socklen_t length) {
  if (!tierline_owns(buffer) && !tierline_owns(peer)) {
    return call_next<ssize_t>(kCall, socket, buffer, size, flags, peer, length);
  }
  iovec whole{buffer, size};
  return send_managed(
      socket, {.msg_name = peer, .msg_namelen = length, .msg_iov = &whole, .msg_iovlen = 1}, flags);
}

template <Call kCall>
ssize_t receive_from(int socket, void* buffer, size_t size, int flags, sockaddr* peer,
                     socklen_t* length) {
  if (!tierline_owns(buffer) && !tierline_owns(peer) && !tierline_owns(length)) {
    return call_next<ssize_t>(kCall, socket, buffer, size, flags, peer, length);
  }
  const bool wants_peer = peer != nullptr && length != nullptr;
  iovec whole{buffer, size};
  msghdr message{.msg_name = peer,
                 .msg_namelen = wants_peer ? *length : 0,
                 .msg_iov = &whole,
                 .msg_iovlen = 1};
  const ssize_t received = receive_message<Call::recvmsg>(socket, &message, flags);
  if (received >= 0 && wants_peer) *length = message.msg_namelen;
  return received;
}

template <Call kCall>
ssize_t send_plain(int socket, void* buffer, size_t size, int flags) {
  if (!tierline_owns(buffer)) return call_next<ssize_t>(kCall, socket, buffer, size, flags);
  return send_to<Call::sendto>(socket, buffer, size, flags, nullptr, 0);
}

template <Call kCall>
ssize_t receive_plain(int socket, void* buffer, size_t size, int flags) {
  if (!tierline_owns(buffer)) return call_next<ssize_t>(kCall, socket, buffer, size, flags);
  return receive_from<Call::recvfrom>(socket, buffer, size, flags, nullptr, nullptr);
}

template <Call kCall>
ssize_t receive_checked(int socket, void* buffer, size_t size, size_t room, int flags) {
  if (size > room) return call_next<ssize_t>(kCall, socket, buffer, size, room, flags);
  return receive_plain<Call::recv>(socket, buffer, size, flags);
}

template <Call kCall>
ssize_t receive_from_checked(int socket, void* buffer, size_t size, size_t room, int flags,
                             sockaddr* peer, socklen_t* length) {
  if (size > room)
    return call_next<ssize_t>(kCall, socket, buffer, size, room, flags, peer, length);
  return receive_from<Call::recvfrom>(socket, buffer, size, flags, peer, length);
}

size_t size_of(const msghdr& message) {
  size_t size = 0;
  for (const iovec& buffer : Buffers(message.msg_iov, message.msg_iovlen)) size += buffer.iov_len;
  return size;
}

// These two take one message at a time, so that a batch may be larger than the budget.
template <Call kCall>
int send_batch(int socket, mmsghdr* messages, unsigned count, int flags) {
  count = std::min<unsigned>(count, IOV_MAX);
  if (!is_managed(messages, count)) return call_next<int>(kCall, socket, messages, count, flags);
  int done = 0;
  for (mmsghdr& entry : std::span(messages, count)) {
    const ssize_t sent = send_message<Call::sendmsg>(socket, &entry.msg_hdr, flags);
    if (sent < 0) return done > 0 ? done : -1;
    entry.msg_len = sent;
    ++done;
    if (entry.msg_len < size_of(entry.msg_hdr)) break;
  }
  return done;
}

template <Call kCall>
int receive_batch(int socket, mmsghdr* messages, unsigned count, int flags, timespec* timeout) {
  if (!is_managed(messages, count)) {
    return call_next<int>(kCall, socket, messages, count, flags, timeout);
  }
  int done = 0;
  for (mmsghdr& entry : std::span(messages, count)) {
    const ssize_t received = receive_managed(socket, entry.msg_hdr, flags, [&](msghdr& part) {
      mmsghdr one{part};
      // The kernel takes the time that has passed off the timeout.
      if (call_next<int>(kCall, socket, &one, 1U, flags, timeout) < 0) return ssize_t{-1};
      part = one.msg_hdr;
      return ssize_t{one.msg_len};
    });
    if (received < 0) return done > 0 ? done : -1;
    entry.msg_len = received;
    ++done;
    if ((flags & MSG_WAITFORONE) != 0) flags |= MSG_DONTWAIT;
    if (timeout != nullptr && timeout->tv_sec == 0 && timeout->tv_nsec == 0) break;
  }
  return done;
}

}  // namespace

TIERLINE_WRAP(recv, receive_plain);
TIERLINE_WRAP(__recv_chk, receive_checked);
TIERLINE_WRAP(recvfrom, receive_from);
TIERLINE_WRAP(__recvfrom_chk, receive_from_checked);
TIERLINE_WRAP(recvmsg, receive_message);
TIERLINE_WRAP(recvmmsg, receive_batch);
TIERLINE_WRAP(send, send_plain);
TIERLINE_WRAP(sendto, send_to);
TIERLINE_WRAP(sendmsg, send_message);
TIERLINE_WRAP(sendmmsg, send_batch);

}  // namespace tierline::libc
