// Ways of going through more memory than fits.

#include <poll.h>

#include "support.h"

#define DATA (2 * BUDGET)

// By its last mention, since tiers have some of the same keys.
static size_t figure(const char* key) {
  const char* (*stats)(void) = dlsym(RTLD_DEFAULT, "tierline_stats");
  const char* last = NULL;
  for (const char* text = stats(); (text = strstr(text, key)) != NULL; ++text) last = text;
  return strtoull(strchr(last, ':') + 1, NULL, 10);
}

static void scan(volatile char* data, size_t size, char value) {
  for (size_t at = 0; at < size; at += MIB) CHECK(data[at] == value);
}

static char* written(size_t size, char value) {
  char* data = malloc(size);
  for (size_t at = 0; at < size; at += MIB) data[at] = value;
  return data;
}

// Evicting what was used longest ago would read all of it each time.
static void cycles(void) {
  char* data = written(DATA, 1);
  scan(data, DATA, 1);
  size_t before = figure("read_bytes");
  for (int pass = 0; pass < 2; ++pass) scan(data, DATA, 1);
  CHECK(figure("read_bytes") - before < 2 * (DATA - BUDGET / 4));
}

static void shuffled_cycles(void) {
  char* data = written(DATA, 1);
  size_t before = 0;
  for (int pass = 0; pass < 3; ++pass) {
    before = figure("prefetched_bytes");
    for (size_t at = 0; at < DATA; at += 2 * MIB) scan(data + at * 37 % DATA, 2 * MIB, 1);
  }
  CHECK(figure("prefetched_bytes") - before > DATA / 4);
}

// Reads of a resident part take no fault by themselves, so it would seem idle.
static void hot_table(void) {
  char* table = written(4 * MIB, 2);
  char* data = malloc(DATA);
  int file = new_file();
  for (size_t at = 0; at < DATA; at += MIB) {
    data[at] = 1;
    // Nothing is watched until memory runs short, so it may be evicted once at that moment.
    CHECK(at < BUDGET || resident(table, 4 * MIB) == 4 * MIB);
    CHECK(pwrite(file, table + 2 * MIB, 1, 0) == 1);
    scan(table, 4 * MIB, 2);
  }
}

// Until something has been said on standard error, which it then prints.
static void jumps(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  char* data = written(DATA, 1);
  dup2(ends[1], STDERR_FILENO);
  struct pollfd said = {ends[0], POLLIN};
  while (poll(&said, 1, 0) == 0) scan(data + rand() % (DATA / MIB) * MIB, 1, 1);
  char text[1000];
  CHECK(write(STDOUT_FILENO, text, read(ends[0], text, sizeof text)) > 0);
}

static void bounded_jumps(void) {
  char* data = written(DATA, 1);
  for (int step = 0; step < 1000; ++step) scan(data + rand() % (DATA / MIB) * MIB, 1, 1);
  CHECK(figure("evicted_bytes") == 0);
}

// As a shell or a daemon redirects its input, while the runtime looks at the job every few ms.
static void lowest_descriptor(void) {
  char* data = written(DATA, 1);
  scan(data, DATA, 1);
  for (int turn = 0; turn < 1000000; ++turn) {
    close(STDIN_FILENO);
    CHECK(dup(STDERR_FILENO) == STDIN_FILENO);
  }
}

int main(int argc, char** argv) {
  SCENARIO(cycles);
  SCENARIO(shuffled_cycles);
  SCENARIO(hot_table);
  SCENARIO(jumps);
  SCENARIO(bounded_jumps);
  SCENARIO(lowest_descriptor);
  return 3;
}
