#include "memory.h"

#include <c10/util/Exception.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>

namespace sim {
namespace {

constexpr std::size_t kSpaceSize = kAreaSize * 2 * kStreams;
constexpr std::size_t kMostMapped = std::size_t{4} << 20;
constexpr std::size_t kPiece = kMostMapped / 4;

bool forked = false;

std::byte* space() {
  static std::byte* const base = [] {
    const int file = memfd_create("sim-device", MFD_CLOEXEC);
    TORCH_CHECK(file >= 0 && ftruncate(file, kSpaceSize) == 0, "sim: ", std::strerror(errno));
    void* mapped = mmap(nullptr, kSpaceSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    TORCH_CHECK(mapped != MAP_FAILED, "sim: ", std::strerror(errno));
    close(file);
    madvise(mapped, kSpaceSize, MADV_DONTFORK);
    madvise(mapped, kSpaceSize, MADV_DONTDUMP);
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    return static_cast<std::byte*>(mapped);
  }();
  return base;
}

template <typename Visit>
void in_pieces(std::size_t size, Visit visit) {
  for (std::size_t at = 0; at < size; at += kPiece) {
    const std::size_t piece = std::min(kPiece, size - at);
    visit(at, piece);
    note_touched(piece);
  }
}

}  // namespace

std::byte* area(int index) { return space() + (index * kAreaSize); }

bool is_device_memory(const void* address) {
  return address >= space() && address < space() + kSpaceSize;
}

void note_touched(std::size_t size) {
  static std::atomic<std::size_t> touched = 0;
  if (touched.fetch_add(size) + size < kMostMapped) return;
  touched = 0;
  madvise(space(), kSpaceSize, MADV_DONTNEED);
}

void copy_bytes(void* to, const void* from, std::size_t size) {
  in_pieces(size, [&](std::size_t at, std::size_t piece) {
    std::memmove(static_cast<char*>(to) + at, static_cast<const char*>(from) + at, piece);
  });
}

void poison(void* address, std::size_t size) {
  in_pieces(size, [&](std::size_t at, std::size_t piece) {
    std::memset(static_cast<char*>(address) + at, 0xFF, piece);
  });
}

void discard(void* address, std::size_t size) { madvise(address, size, MADV_REMOVE); }

bool in_forked_child() { return forked; }

}  // namespace sim
