// A program with much code, which it uses once and then goes through more memory than fits.

#include "support.h"

#define CODE (72 * MIB)

_Alignas(4096) static const char code[CODE] = {1};

static size_t sum_of_code(void) {
  size_t sum = 0;
  for (size_t at = 0; at < CODE; at += 4096) sum += ((const volatile char*)code)[at];
  return sum;
}

int main(void) {
  CHECK(sum_of_code() == 1);
  // As a debugger or a hot patch does. Its mapping is then no longer the file's.
  char* patched = (char*)code + CODE - 4096;
  CHECK(mprotect(patched, 4096, PROT_READ | PROT_WRITE) == 0);
  *(volatile char*)patched = 2;
  CHECK(mprotect(patched, 4096, PROT_READ) == 0);

  // It fits only once the code has gone.
  char* data = block(48 * MIB);
  for (int round = 0; resident(data, 48 * MIB) < 48 * MIB; ++round) {
    CHECK(round < 200);
    CHECK(is_filled(fill(data, 48 * MIB), 48 * MIB));
  }
  CHECK(peak_resident() <= BUDGET);
  CHECK(sum_of_code() == 3);
}
