// Calls on local sockets, with buffers that are not in memory.

#include <sys/socket.h>
#include <sys/un.h>

#include "support.h"

ssize_t __recv_chk(int, void*, size_t, size_t, int);
ssize_t __recvfrom_chk(int, void*, size_t, size_t, int, struct sockaddr*, socklen_t*);

enum { kDatagram = 50000 };

static int ends[2];

#define MESSAGE(bytes, size) {.msg_iov = &(struct iovec){bytes, size}, .msg_iovlen = 1}

static void datagrams(void) {
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  // Binding without a name has the kernel make one up.
  struct sockaddr_un peer = {AF_UNIX};
  CHECK(bind(ends[0], (struct sockaddr*)&peer, sizeof(sa_family_t)) == 0);
  char* bytes;

  CHECK(send(ends[0], evicted(), kDatagram, 0) == kDatagram);
  CHECK(recv(ends[1], bytes = block(LARGE), LARGE, MSG_PEEK) == kDatagram);
  CHECK(is_filled(bytes, kDatagram));
  CHECK(__recv_chk(ends[1], block(LARGE), 10, LARGE, MSG_TRUNC) == kDatagram);

  socklen_t length = sizeof peer;
  CHECK(sendto(ends[0], evicted(), kDatagram, 0, NULL, 0) == kDatagram);
  CHECK(recvfrom(ends[1], block(LARGE), LARGE, MSG_PEEK, (void*)&peer, &length) == kDatagram);
  CHECK(length > sizeof(sa_family_t) && length < sizeof peer && peer.sun_path[1] != '\0');
  CHECK(__recvfrom_chk(ends[1], block(LARGE), LARGE, LARGE, 0, NULL, NULL) == kDatagram);

  struct msghdr out = MESSAGE(evicted(), kDatagram), in = MESSAGE(block(LARGE), 10);
  CHECK(sendmsg(ends[0], &out, 0) == kDatagram);
  CHECK(recvmsg(ends[1], &in, 0) == 10 && in.msg_flags == MSG_TRUNC);

  struct mmsghdr outs[] = {{MESSAGE(evicted(), 100)}, {MESSAGE(evicted(), kDatagram)}};
  struct mmsghdr ins[] = {{MESSAGE(block(OVERSIZED), OVERSIZED)},
                          {MESSAGE(bytes = block(OVERSIZED), OVERSIZED)},
                          {MESSAGE(block(LARGE), LARGE)}};
  CHECK(sendmmsg(ends[0], outs, 2, 0) == 2 && outs[1].msg_len == kDatagram);
  CHECK(recvmmsg(ends[1], ins, 3, MSG_WAITFORONE, NULL) == 2);
  CHECK(ins[0].msg_len == 100 && ins[1].msg_len == kDatagram && is_filled(bytes, kDatagram));

  CHECK(send(ends[0], block(OVERSIZED), OVERSIZED, 0) == -1 && errno == EMSGSIZE);
  CHECK(peak_resident() <= BUDGET);
}

typedef union {
  struct cmsghdr header;
  char room[CMSG_SPACE(sizeof(int))];
} Control;

static void* send_with_descriptor(void* bytes) {
  Control control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
  *(int*)CMSG_DATA(&control.header) = STDERR_FILENO;
  struct msghdr message = MESSAGE(bytes, OVERSIZED);
  message.msg_control = &control;
  message.msg_controllen = sizeof control;
  CHECK(sendmsg(ends[0], &message, 0) == OVERSIZED);
  return NULL;
}

static void oversized_stream(void) {
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  char* bytes = block(OVERSIZED);
  pthread_t sender = spawn(send_with_descriptor, fill(block(OVERSIZED), OVERSIZED));

  // The descriptor ends the first receive. The second gets all the rest, and no second descriptor.
  size_t done = 0;
  for (int round = 0; round < 2; ++round) {
    Control control;
    struct msghdr message = MESSAGE(bytes + done, OVERSIZED - done);
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
    ssize_t received = recvmsg(ends[1], &message, MSG_WAITALL);
    CHECK(received > 0 && (CMSG_FIRSTHDR(&message) != NULL) == (round == 0));
    done += received;
  }
  CHECK(done == OVERSIZED && pthread_join(sender, NULL) == 0);
  CHECK(is_filled(bytes, OVERSIZED) && peak_resident() <= BUDGET);
}

static int pipe_ends[2];

static void* wait_for_the_end(void* unused) {
  CHECK(read(pipe_ends[0], block(OVERSIZED), OVERSIZED) == 0);
  return unused;
}

static void waiting_readers(void) {
  pthread_t readers[16];
  churn();
  CHECK(pipe(pipe_ends) == 0);
  for (int i = 0; i < 16; ++i) readers[i] = spawn(wait_for_the_end, NULL);
  usleep(300000);
  // Most of the budget is still there for other blocks.
  char* bytes = block(BUDGET / 4);
  for (int pass = 0; pass < 3; ++pass) fill(bytes, BUDGET / 4);
  CHECK(resident(bytes, BUDGET / 4) == BUDGET / 4 && close(pipe_ends[1]) == 0);
  for (int i = 0; i < 16; ++i) CHECK(pthread_join(readers[i], NULL) == 0);
  CHECK(peak_resident() <= BUDGET);
}

int main(int argc, char** argv) {
  SCENARIO(datagrams);
  SCENARIO(waiting_readers);
  SCENARIO(oversized_stream);
  return 3;
}
