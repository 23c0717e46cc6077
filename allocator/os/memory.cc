#include "tierline/allocator/os/memory.h"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <format>
#include <limits>
#include <memory>
#include <string_view>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int kMoveAndKeep = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

[[noreturn]] void fail(std::string_view call) {
  const int error = errno;
  const char* fix = error == EINVAL
                        ? "Tierline needs Linux 5.7 or later"
                        : "Lower --ram, or raise vm.max_map_count and the limit of `ulimit -v`";
  throw Error(std::format("{} failed: {}. {}.", call, describe(error), fix));
}

void* map(void* address, std::size_t size, int protection, int flags) {
  return sabotaged(Call::kMap) ? MAP_FAILED : mmap(address, size, protection, flags, -1, 0);
}

void map_over(Range range, int protection) {
  if (map(range.data(), range.size(), protection, kAnonymous | MAP_FIXED) == MAP_FAILED) {
    fail("mmap");
  }
}

}  // namespace

Range reserve(Bytes most) {
  for (Bytes size = most; size >= std::min(most, MiB(64)); size = size / 2) {
    void* mapped = map(nullptr, (size + kHugePage).size(), PROT_NONE, kAnonymous);
    if (mapped == MAP_FAILED) continue;
    const Range whole(static_cast<std::byte*>(mapped), (size + kHugePage).size());
    const std::size_t skip = -reinterpret_cast<std::uintptr_t>(mapped) % kHugePage.size();
    unmap(whole.first(skip));
    unmap(whole.subspan(skip + size.size()));
    return whole.subspan(skip, size.size());
  }
  fail("reserving address space");
}

Range map_table(Bytes size) {
  void* mapped = map(nullptr, size.size(), PROT_READ | PROT_WRITE, kAnonymous);
  if (mapped == MAP_FAILED) fail("mmap");
  // With huge pages always on, one entry would make 2 MiB of the table resident.
  madvise(mapped, size.size(), MADV_NOHUGEPAGE);
  return {static_cast<std::byte*>(mapped), size.size()};
}

void unmap(Range range) {
  if (!range.empty()) munmap(range.data(), range.size());
}

void clear(Range range) { map_over(range, PROT_NONE); }

void prepare(Range range) {
  map_over(range, PROT_READ | PROT_WRITE);
  madvise(range.data(), range.size(), MADV_HUGEPAGE);
}

void populate(Range range, int node) {
  prepare(range);
  if (node >= 0 && node < std::numeric_limits<unsigned long>::digits - 1) {
    const unsigned long nodes = 1UL << node;
    // Containers may deny this call, which costs speed only.
    syscall(SYS_mbind, range.data(), range.size(), MPOL_PREFERRED, &nodes, sizeof nodes * 8, 0);
  }
  // This is only a faster way to the same result, and older kernels refuse it.
  if (madvise(range.data(), range.size(), MADV_POPULATE_WRITE) == 0) return;
  for (std::size_t at = 0; at < range.size(); at += kPage.size()) {
    *static_cast<volatile std::byte*>(&range[at]) = std::byte{0};
  }
}

void prefer_huge_pages(void* address, Bytes size) {
  std::size_t space = size.size();
  if (std::align(kHugePage.size(), kHugePage.size(), address, space) == nullptr) return;
  madvise(address, space - (space % kHugePage.size()), MADV_HUGEPAGE);
}

void protect(Range range, Access access) {
  const int protection = access == Access::kNone   ? PROT_NONE
                         : access == Access::kRead ? PROT_READ
                                                   : PROT_READ | PROT_WRITE;
  const Call call = access == Access::kRead ? Call::kWriteProtect : Call::kProtect;
  // By number, because libc's function may be our wrapper, which takes the call for the job's.
  if (sabotaged(call) ? errno != kPretend
                      : syscall(SYS_mprotect, range.data(), range.size(), protection) != 0) {
    fail("mprotect");
  }
}

void move(Range from, std::byte* to) {
  if (sabotaged(Call::kRemap) ||
      mremap(from.data(), from.size(), from.size(), kMoveAndKeep, to) == MAP_FAILED) {
    fail("mremap");
  }
}

void set_inherited(Range range, bool inherited) {
  if (sabotaged(Call::kAdvise) ||
      madvise(range.data(), range.size(), inherited ? MADV_DOFORK : MADV_DONTFORK) != 0) {
    fail("madvise");
  }
}

std::int64_t mapping_limit() {
  constexpr std::int64_t kKernelDefault = 65530;
  const std::int64_t limit =
      std::strtoll(read_text("/proc/sys/vm/max_map_count").c_str(), nullptr, 10);
  return limit > 0 ? limit : kKernelDefault;
}

}  // namespace tierline::os
