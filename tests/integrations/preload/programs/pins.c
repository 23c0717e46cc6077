// Memory that others go on using after the call that named it.

#include <aio.h>
#include <ucontext.h>

#include "support.h"

static int sum;

static void churn_and_add(int a, int b, int c, int d, int e, int f) {
  churn();
  churn();
  sum = a + b + c + d + e + f;
}

static void* churn_in_thread(void* unused) {
  churn_and_add(1, 1, 1, 1, 1, 1);
  return unused;
}

static void held(void) {
  char* locked = fill(block(LARGE), LARGE);
  CHECK(mlock(locked, 4096) == 0);

  FILE* stream = fdopen(new_file(), "r+");
  CHECK(setvbuf(stream, block(LARGE), _IOFBF, LARGE) == 0 && fputs("text", stream) >= 0);

  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  CHECK(pthread_attr_setstack(&attributes, block(2 * MIB), 2 * MIB) == 0);
  CHECK(pthread_create(&thread, &attributes, churn_in_thread, NULL) == 0);
  CHECK(pthread_join(thread, NULL) == 0 && sum == 6);

  ucontext_t here, there;
  getcontext(&there);
  there.uc_stack = (stack_t){.ss_sp = block(LARGE), .ss_size = LARGE};
  there.uc_link = &here;
  makecontext(&there, (void (*)(void))churn_and_add, 6, 1, 2, 3, 4, 5, 6);
  CHECK(swapcontext(&here, &there) == 0 && sum == 21);

  CHECK(resident(locked, 4096) == 4096 && fflush(stream) == 0);

  char* bytes = block(LARGE);
  struct aiocb request = {.aio_fildes = fileno(stream), .aio_buf = bytes, .aio_nbytes = LARGE};
  CHECK(aio_read(&request) == 0 && aio_suspend(&(const struct aiocb*){&request}, 1, NULL) == 0);
  CHECK(aio_return(&request) == 4 && memcmp(bytes, "text", 4) == 0);

  CHECK(sigaltstack(&(stack_t){.ss_sp = block(LARGE), .ss_size = LARGE}, NULL) == 0);
  CHECK(is_filled(evicted(), LARGE));
}

static void too_much(void) { CHECK(mlock(block(OVERSIZED), OVERSIZED) == -1 && errno == ENOMEM); }

static void cuda(void) {
  char* bytes = fill(block(LARGE), LARGE);
  CHECK(dlsym(RTLD_DEFAULT, "cudaHostRegister") == NULL);
  int (*enlist)(void*, size_t) = dlsym(dlopen(getenv("LIBRARY"), RTLD_LAZY), "enlist");
  CHECK(enlist(bytes, LARGE) == 77);
  evicted();
  churn();
  CHECK(resident(bytes, LARGE) >= LARGE);
}

int main(int argc, char** argv) {
  SCENARIO(held);
  SCENARIO(too_much);
  SCENARIO(cuda);
  return 3;
}
