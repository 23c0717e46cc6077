// Calls on files and paths, with buffers that are not in memory.

#include <dirent.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>

#include "support.h"

ssize_t __read_chk(int, void*, size_t, size_t);
ssize_t __pread_chk(int, void*, size_t, off_t, size_t);
ssize_t __pread64_chk(int, void*, size_t, off_t, size_t);
size_t __fread_chk(void*, size_t, size_t, size_t, FILE*);
size_t __fread_unlocked_chk(void*, size_t, size_t, size_t, FILE*);
int __fprintf_chk(FILE*, int, const char*, ...);
int __printf_chk(int, const char*, ...);

static char* buffer;
static char copy[LARGE + 64];

#define HALVES(size) ((struct iovec[]){{buffer, 1000}, {buffer + 1000, (size) - 1000}}), 2

// `call` must move the filled bytes between `buffer` and the start of `file`.
#define READS(call)                                   \
  CHECK(lseek(file, 0, SEEK_SET) == 0);               \
  CHECK(resident(buffer = block(LARGE), LARGE) == 0); \
  CHECK((call) == LARGE && is_filled(buffer, LARGE))
#define WRITES(call)                                               \
  CHECK(ftruncate(file, 0) == 0 && lseek(file, 0, SEEK_SET) == 0); \
  buffer = evicted();                                              \
  CHECK((call) == LARGE && fflush(NULL) == 0);                     \
  CHECK(pread(file, copy, LARGE, 0) == LARGE && is_filled(copy, LARGE))

static void descriptors(void) {
  int file = new_file();
  WRITES(write(file, buffer, LARGE));
  WRITES(pwrite(file, buffer, LARGE, 0));
  WRITES(pwrite64(file, buffer, LARGE, 0));
  WRITES(writev(file, HALVES(LARGE)));
  WRITES(pwritev(file, HALVES(LARGE), 0));
  WRITES(pwritev64(file, HALVES(LARGE), 0));
  WRITES(pwritev2(file, HALVES(LARGE), -1, 0));
  WRITES(pwritev64v2(file, HALVES(LARGE), 0, 0));
  READS(read(file, buffer, LARGE));
  READS(__read_chk(file, buffer, LARGE, LARGE));
  READS(pread(file, buffer, LARGE, 0));
  READS(pread64(file, buffer, LARGE, 0));
  READS(__pread_chk(file, buffer, LARGE, 0, LARGE));
  READS(__pread64_chk(file, buffer, LARGE, 0, LARGE));
  READS(readv(file, HALVES(LARGE)));
  READS(preadv(file, HALVES(LARGE), 0));
  READS(preadv64(file, HALVES(LARGE), 0));
  READS(preadv2(file, HALVES(LARGE), -1, 0));
  READS(preadv64v2(file, HALVES(LARGE), 0, 0));
  READS(process_vm_readv(getpid(), HALVES(LARGE), &(struct iovec){copy, LARGE}, 1, 0));

  // What the kernel wrote over a clean copy must survive the next eviction.
  buffer = evicted();
  CHECK(is_filled(buffer, LARGE) && pread(file, buffer, 4096, 4096) == 4096);
  CHECK(push_out(buffer, LARGE)[0] == 'B');
}

static int print_list(FILE* stream, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  return stream == stdout ? vprintf(format, arguments) : vfprintf(stream, format, arguments);
}

static void streams(void) {
  int file = new_file();
  FILE* stream = fdopen(file, "r+");
  CHECK(dup2(file, STDOUT_FILENO) == STDOUT_FILENO);
  WRITES(fwrite(buffer, 1, LARGE, stream));
  WRITES(fwrite_unlocked(buffer, LARGE, 1, stream) * LARGE);
  WRITES(fputs(buffer, stream) >= 0 ? LARGE : 0);
  WRITES(fputs_unlocked(buffer, stream) >= 0 ? LARGE : 0);
  WRITES(puts(buffer) - 1);
  WRITES(print_list(stream, "%s", buffer));
  WRITES(print_list(stdout, "%s", buffer));
  WRITES(__printf_chk(1, "%s", buffer));
  WRITES(__fprintf_chk(stream, 1, "%s", buffer));
  READS((rewind(stream), fread(buffer, 1, LARGE, stream)));
  READS((rewind(stream), fread_unlocked(buffer, LARGE, 1, stream) * LARGE));
  READS((rewind(stream), __fread_chk(buffer, LARGE, 1, LARGE, stream)));
  READS((rewind(stream), __fread_unlocked_chk(buffer, LARGE, 1, LARGE, stream)));

  // Short items, which an unbuffered stream also hands to the kernel where they lie.
  CHECK(setvbuf(stream = fopen("file", "w+"), NULL, _IONBF, 0) == 0);
  CHECK(fwrite(evicted(), 10, 5, stream) == 5);
  rewind(stream);
  CHECK(fread(buffer = block(LARGE), 20, 3, stream) == 2 && is_filled(buffer, 40));
}

static void oversized(void) {
  int file = new_file();
  buffer = fill(block(OVERSIZED), OVERSIZED);
  CHECK(pwritev(file, HALVES(OVERSIZED), 7) == OVERSIZED);
  buffer = block(2 * OVERSIZED);
  CHECK(lseek(file, 7, SEEK_SET) == 7 && read(file, buffer, 2 * OVERSIZED) == OVERSIZED);
  CHECK(is_filled(buffer, OVERSIZED));

  // The start of the text has left memory again by the time that printf has found its end.
  buffer[OVERSIZED] = '\0';
  FILE* stream = fdopen(new_file(), "r+");
  CHECK(fprintf(stream, "%Lg%g%d%s!", 1.0L, 2.0, 3, buffer) == OVERSIZED + 4);
  buffer = block(2 * OVERSIZED);
  CHECK(fseek(stream, 3, SEEK_SET) == 0);
  CHECK(fread(buffer, 1000, 2 * OVERSIZED / 1000, stream) == (OVERSIZED + 1) / 1000);
  CHECK(feof(stream) && is_filled(buffer, OVERSIZED) && buffer[OVERSIZED] == '!');
  CHECK(peak_resident() <= BUDGET && unlink("file") == 0);
}

static void scattered(void) {
  enum { kCount = 100 };
  struct iovec* list = (struct iovec*)block(LARGE);
  for (int i = 0; i < kCount; ++i) list[i] = (struct iovec){fill(block(2 * MIB), 2 * MIB), 4096};
  CHECK(writev(new_file(), (void*)push_out((char*)list, LARGE), kCount) == kCount * 4096);
  CHECK(peak_resident() <= BUDGET);
}

static void others(void) {
  CHECK(getrandom(block(LARGE), LARGE, 0) == LARGE);
  CHECK(syscall(SYS_getrandom, block(LARGE), LARGE, 0) == LARGE);
  CHECK(getdents64(open(".", O_RDONLY), block(LARGE), LARGE) > 0);

  char* paths[3];
  for (int i = 0; i < 3; ++i) paths[i] = strcpy(block(LARGE), "name");
  int file = open(push_out(paths[0], LARGE), O_CREAT | O_WRONLY, 0600);
  CHECK(file >= 0 && write(file, "abc", 3) == 3);
  struct stat* status = (struct stat*)block(LARGE);
  CHECK(stat(push_out(paths[1], LARGE), status) == 0);
  CHECK(status->st_size == 3 && (status->st_mode & 0777) == 0600);
  CHECK(fopen(push_out(paths[2], LARGE), "r") != NULL);
}

static int empty_pipe[2];
static sigjmp_buf timed_out;

static void* read_for_ever(void* bytes) { return (void*)read(empty_pipe[0], bytes, LARGE); }
static void jump_out(int signal) { siglongjmp(timed_out, signal); }

static void abandoned(void) {
  CHECK(pipe(empty_pipe) == 0);
  pthread_t reader = spawn(read_for_ever, buffer = evicted());
  while (resident(buffer, MIB) < MIB) usleep(1000);
  void* result;
  CHECK(pthread_cancel(reader) == 0 && pthread_join(reader, &result) == 0);
  CHECK(result == PTHREAD_CANCELED && is_filled(push_out(buffer, LARGE), LARGE));

  signal(SIGALRM, jump_out);
  if (sigsetjmp(timed_out, 1) == 0) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200000}, NULL);
    read_for_ever(buffer);
  }
  push_out(buffer, LARGE);
}

static void touch_next(int signal) {
  static size_t at;
  buffer[at = (at + 2 * MIB) % OVERSIZED] = signal;
}

static void interrupted(void) {
  int sink = open("/dev/null", O_WRONLY);
  char* bytes = fill(block(LARGE), LARGE);
  buffer = block(OVERSIZED);
  signal(SIGALRM, touch_next);
  for (int round = 0; round < 300; ++round) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50}, NULL);
    for (int i = 0; i < 200; ++i) CHECK(write(sink, bytes, LARGE) == LARGE);
  }
}

static void overflow(void) { __read_chk(new_file(), block(LARGE), LARGE, LARGE - 1); }

int main(int argc, char** argv) {
  SCENARIO(descriptors);
  SCENARIO(streams);
  SCENARIO(oversized);
  SCENARIO(scattered);
  SCENARIO(others);
  SCENARIO(abandoned);
  SCENARIO(interrupted);
  SCENARIO(overflow);
  return 3;
}
