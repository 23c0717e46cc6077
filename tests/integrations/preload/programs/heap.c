// The malloc family under the preload library.

#include <malloc.h>

#include "support.h"

static bool is_block(const void* bytes) {
  bool (*owns)(const void*) = dlsym(RTLD_DEFAULT, "tierline_owns");
  return owns(bytes);
}

static bool has_started(void) {
  const char* (*stats)(void) = dlsym(RTLD_DEFAULT, "tierline_stats");
  return stats() != NULL;
}

static void lazy(void) {
  free(realloc(calloc(1, 1000), MIB - 1));
  CHECK(!has_started());
  errno = EDOM;
  CHECK(malloc(MIB) != NULL && errno == EDOM && has_started());
}

static void family(void) {
  for (size_t size = MIB / 2; size <= MIB; size *= 2) {
    void* aligned;
    CHECK(posix_memalign(&aligned, 4096, size) == 0);
    void* all[] = {aligned,
                   aligned_alloc(4096, size),
                   memalign(4096, size),
                   valloc(size),
                   calloc(size / 8, 8),
                   realloc(NULL, size),
                   malloc(size),
                   reallocarray(NULL, size / 8, 8)};
    for (int i = 0; i < 8; ++i) {
      CHECK(all[i] != NULL && is_block(all[i]) == (size == MIB));
      CHECK(i >= 4 || (uintptr_t)all[i] % 4096 == 0);
      size_t usable = malloc_usable_size(all[i]);
      CHECK(usable >= size && is_filled(fill(all[i], usable), usable));
      free(all[i]);
    }
  }
  CHECK((uintptr_t)aligned_alloc(64 * MIB, 64 * MIB) % (64 * MIB) == 0);

  free(fill(malloc(LARGE), LARGE));
  const char* zeros = calloc(LARGE, 1);
  for (size_t at = 0; at < LARGE; ++at) CHECK(zeros[at] == 0);
}

static void refusals(void) {
  volatile size_t huge = SIZE_MAX / 2 + 2;
  char* kept = fill(malloc(LARGE), LARGE);
  void* unused;
  CHECK(malloc(huge) == NULL && errno == ENOMEM);
  CHECK(malloc(huge - 3) == NULL && malloc(huge / 1024) == NULL && malloc(huge - 3 + huge) == NULL);
  CHECK(calloc(huge + MIB, 2) == NULL && reallocarray(kept, huge + MIB, 2) == NULL);
  CHECK(realloc(kept, huge) == NULL && is_filled(kept, LARGE));
  CHECK(posix_memalign(&unused, 4, MIB) == EINVAL && posix_memalign(&unused, 24, MIB) == EINVAL);
}

static void resizing(void) {
  size_t size = 4096, copied = 0;
  char* bytes = fill(malloc(size), size);
  for (; size < 32 * MIB; size += 4096) {
    uintptr_t before = (uintptr_t)bytes;
    bytes = realloc(bytes, size + 4096);
    if ((uintptr_t)bytes != before && is_block(bytes)) copied += size;
    memset(bytes + size, 'A' + size / 4096 % 53, 4096);
  }
  CHECK(is_block(bytes) && is_filled(bytes, size) && copied < 2 * size);

  bytes = realloc(bytes, LARGE);
  CHECK(malloc_usable_size(bytes) < 4 * LARGE && is_filled(bytes, LARGE));
  bytes = realloc(bytes, 5000);
  CHECK(!is_block(bytes) && is_filled(bytes, 5000));
  CHECK(realloc(malloc(LARGE), 0) == NULL);
}

static void inside_libc(void) {
  char* text = evicted();
  char* copy = strdup(text);
  CHECK(!is_block(copy) && is_filled(copy, LARGE));

  // libc grows a block that the program gave it.
  size_t size = MIB;
  char* line = malloc(size);
  CHECK(getline(&line, &size, fmemopen(copy, LARGE, "r")) == LARGE && is_filled(line, LARGE));
  free(line);
}

static void* allocate_repeatedly(void* unused) {
  for (size_t size = 1000; size < 16 * MIB; size = size * 3 / 2) {
    char* bytes = realloc(fill(malloc(size), size), 2 * size);
    CHECK(is_filled(bytes, size));
    free(bytes);
  }
  return unused;
}

static void threads(void) {
  pthread_t all[6];
  for (int i = 0; i < 6; ++i) all[i] = spawn(allocate_repeatedly, NULL);
  for (int i = 0; i < 6; ++i) pthread_join(all[i], NULL);
  CHECK(has_started());
}

int main(int argc, char** argv) {
  SCENARIO(lazy);
  SCENARIO(family);
  SCENARIO(refusals);
  SCENARIO(resizing);
  SCENARIO(inside_libc);
  SCENARIO(threads);
  return 3;
}
