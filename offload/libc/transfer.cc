#include "tierline/offload/libc/transfer.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>

#include "tierline/allocator/units.h"
#include "tierline/offload/api.h"

namespace tierline::libc {
namespace {

// More than the kernel carries in one datagram: a receive of this size loses nothing, and a send
// fails as the longer one would have.
constexpr Bytes kBeyondAnyDatagram = MiB(8);

// A call on a pipe or socket may wait for ever, and many threads may be in one.
constexpr Bytes kStreamPiece = MiB(1);

// Parts grow with the budget, as the lock limit does.
constexpr std::size_t kMostPartsInPiece = 16;

enum class Channel : std::uint8_t { kFile, kStream, kDatagrams };

Channel channel_of(int descriptor) {
  struct stat status{};
  if (descriptor < 0 || fstat(descriptor, &status) != 0) return Channel::kFile;
  if (S_ISFIFO(status.st_mode)) return Channel::kStream;
  if (!S_ISSOCK(status.st_mode)) return Channel::kFile;
  int type = 0;
  socklen_t size = sizeof type;
  getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size);
  return type == SOCK_STREAM ? Channel::kStream : Channel::kDatagrams;
}

std::uintptr_t frame_of(const char* address) {
  return reinterpret_cast<std::uintptr_t>(address) / kHugePage.size();
}

}  // namespace

Pieces::Pieces(Buffers buffers, Transfer transfer, iovec* room) : buffers_(buffers), room_(room) {
  cut(kStreamPiece.size());
  if (end_.buffer == buffers_.size()) return;

  const Channel channel = channel_of(transfer.descriptor);
  // A second look would see the same bytes again.
  streaming_ = channel == Channel::kStream && (transfer.socket_flags & MSG_PEEK) == 0;
  end_ = {};
  cut(limit());
  if (end_.buffer == buffers_.size()) return;

  if (channel == Channel::kDatagrams) {
    repeats_ = false;
    count_ = 0;
    for (std::size_t left = kBeyondAnyDatagram.size(); const iovec& buffer : buffers_) {
      room_[count_] = {buffer.iov_base, std::min(buffer.iov_len, left)};
      left -= room_[count_++].iov_len;
    }
  } else if (channel == Channel::kStream && transfer.access == Access::kWrite) {
    // A second read could block with data in hand.
    repeats_ = (transfer.socket_flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
  }
}

bool Pieces::advance(std::size_t moved) {
  if (!repeats_ || moved != size_ || end_.buffer == buffers_.size()) return false;
  cut(limit());
  return true;
}

// Whole pages, so that the pieces of an O_DIRECT transfer stay aligned.
std::size_t Pieces::limit() const {
  if (streaming_) return kStreamPiece.size();
  return std::max<std::size_t>(lock_limit() / kPage.size(), 1) * kPage.size();
}

void Pieces::cut(std::size_t limit) {
  count_ = 0;
  size_ = 0;
  std::size_t locked = 0;
  const char* last_locked = nullptr;
  for (; end_.buffer < buffers_.size(); end_ = {end_.buffer + 1, 0}) {
    const iovec& buffer = buffers_[end_.buffer];
    const char* begin = static_cast<const char*>(buffer.iov_base) + end_.offset;
    const std::size_t wanted = buffer.iov_len - end_.offset;
    std::size_t size = wanted;
    if (wanted > 0 && tierline_owns(begin)) {
      // However short a buffer is, it holds a whole part. Writes of up to a page stay together
      // all the same, because pipes keep those atomic.
      if (last_locked != nullptr && frame_of(begin) != frame_of(last_locked) &&
          size_ + wanted > kPage.size()) {
        locked += std::max(kHugePage.size(), limit / kMostPartsInPiece);
      }
      const std::size_t left = limit - std::min(locked, limit);
      if (left == 0) return;
      size = std::min(wanted, left);
      locked += size;
      last_locked = begin + size - 1;
    }
    room_[count_++] = buffer_at(begin, size);
    size_ += size;
    end_.offset += size;
    if (size < wanted) return;
  }
}

}  // namespace tierline::libc
