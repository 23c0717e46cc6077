#include "tierline/offload/libc/transfer.h"

#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <random>
#include <vector>

#include "tierline/offload/api.h"

namespace tierline::libc {
namespace {

using std::size_t;

// The calls here move nothing: they note which pieces they are given.
class TransferTest : public testing::Test {
 protected:
  void SetUp() override {
    const std::array settings{TierlineSetting{"ram", "512M"}, TierlineSetting{"quiet", "1"}};
    ASSERT_STREQ(tierline_start(settings.data(), settings.size()), nullptr);
    limit = tierline_lock_limit();
    size = 3 * limit + 1000;
    block = static_cast<char*>(tierline_allocate(size, false));
    ASSERT_NE(block, nullptr);
  }

  void TearDown() override {
    if (block != nullptr) tierline_free(block);
    for (const int end : ends) close(end);
  }

  int socket_of(int type) {
    EXPECT_EQ(socketpair(AF_UNIX, type, 0, ends.data()), 0);
    return ends[0];
  }

  // How many calls a transfer of the whole block takes, if each moves all that it is given.
  int calls_for(Transfer transfer) {
    int calls = 0;
    in_pieces(block, size, transfer, [&](void*, size_t length, ssize_t) {
      ++calls;
      return static_cast<ssize_t>(length);
    });
    return calls;
  }

  // It drifts a little with the memory that the process uses.
  size_t limit = 0;
  size_t size = 0;
  char* block = nullptr;
  std::array<int, 2> ends{-1, -1};
};

TEST_F(TransferTest, PiecesCoverAnyListInOrderAndWithinTheLimit) {
  std::vector<char> plain(1000);
  std::mt19937_64 random(1);
  for (int round = 0; round < 30; ++round) {
    std::vector<iovec> buffers(1 + random() % 6);
    size_t total = 0;
    for (iovec& buffer : buffers) {
      const size_t start = random() % size;
      const std::array choices{iovec{block + start, random() % (size - start)}, iovec{block, limit},
                               iovec{block + start, 0}, iovec{plain.data(), plain.size()}};
      buffer = choices[random() % choices.size()];
      total += buffer.iov_len;
    }

    std::vector<iovec> left = buffers;
    auto next = left.begin();
    size_t seen = 0;
    const auto check = [&](Buffers piece, ssize_t done) {
      EXPECT_EQ(static_cast<size_t>(done), seen);
      size_t locked = 0;
      for (const iovec& buffer : piece) {
        if (buffer.iov_len == 0) continue;
        while (next->iov_len == 0) ++next;
        EXPECT_EQ(buffer.iov_base, next->iov_base);
        EXPECT_LE(buffer.iov_len, next->iov_len);
        *next = {static_cast<char*>(next->iov_base) + buffer.iov_len,
                 next->iov_len - buffer.iov_len};
        locked += tierline_owns(buffer.iov_base) ? buffer.iov_len : 0;
        seen += buffer.iov_len;
      }
      EXPECT_LE(locked, limit + limit / 4);
      return static_cast<ssize_t>(seen) - done;
    };
    ASSERT_EQ(in_pieces(buffers, {Access::kRead}, check), total) << "round " << round;
  }
}

TEST_F(TransferTest, AShortCountEndsTheCall) {
  ssize_t first = 0;
  const ssize_t moved = in_pieces(block, size, {Access::kRead}, [&](void*, size_t length, ssize_t) {
    return first == 0 ? first = static_cast<ssize_t>(length) : 5;
  });
  EXPECT_EQ(moved, first + 5);
}

TEST_F(TransferTest, AnErrorShowsOnlyIfNothingHasMoved) {
  const auto failing_from = [&](size_t offset) {
    errno = 0;
    return in_pieces(block, size, {Access::kRead}, [&](void*, size_t length, size_t done) {
      if (done >= offset) errno = ENOSPC;
      return done >= offset ? -1 : static_cast<ssize_t>(length);
    });
  };
  EXPECT_EQ(failing_from(0), -1);
  EXPECT_EQ(errno, ENOSPC);
  EXPECT_GT(failing_from(1), 0);
  EXPECT_EQ(errno, 0);
}

TEST_F(TransferTest, APipeIsReadOnceButWrittenToTheEnd) {
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_EQ(calls_for({Access::kWrite, ends[0]}), 1);
  EXPECT_GT(calls_for({Access::kRead, ends[1]}), 2);
}

TEST_F(TransferTest, AStreamIsReadAgainOnlyToWaitForAll) {
  const int socket = socket_of(SOCK_STREAM);
  EXPECT_EQ(calls_for({Access::kWrite, socket}), 1);
  EXPECT_GT(calls_for({Access::kWrite, socket, MSG_WAITALL}), 2);
  EXPECT_EQ(calls_for({Access::kWrite, socket, MSG_WAITALL | MSG_PEEK}), 1);
}

TEST_F(TransferTest, ADatagramTakesOneCall) {
  const int socket = socket_of(SOCK_SEQPACKET);
  EXPECT_EQ(calls_for({Access::kRead, socket}), 1);
  EXPECT_EQ(calls_for({Access::kWrite, socket, MSG_WAITALL}), 1);
}

}  // namespace
}  // namespace tierline::libc
