#include "tierline/allocator/os/far_memory.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <format>
#include <limits>
#include <ranges>
#include <system_error>
#include <utility>

#include "tierline/allocator/os/persistent_map.h"
#include "tierline/allocator/os/process.h"
#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

constinit FarPages unpublished_pages;
constinit std::atomic<FarPages*> far_pages = &unpublished_pages;

void add_to(std::atomic<Bytes>& sum, Bytes change) {
  for (Bytes seen = sum; !sum.compare_exchange_weak(seen, seen + change);) {
  }
}

void count_far(CountedAs counted_as, Bytes change) {
  if (counted_as == CountedAs::kNothing) return;
  FarPages& pages = *far_pages;
  add_to(counted_as == CountedAs::kFile ? pages.of_files : pages.shared, change);
}

// Taken at the start, before OpenMP binds threads to one core each.
const cpu_set_t kCpusAtStart = [] {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}();

// By number, because libc's function may be our wrapper, which takes the call for the job's.
void* map_file(void* address, Bytes size, int protection, int flags, int file, Bytes offset) {
  if (sabotaged(Call::kMap)) return MAP_FAILED;
  return reinterpret_cast<void*>(syscall(SYS_mmap, address, size.size(), long{protection},
                                         long{flags}, long{file}, offset.size()));
}

// The policy of a shared mapping stays with its file, and holds for writes too.
void bind_file(int file, Bytes offset, Bytes size, int node) {
  constexpr int kBits = std::numeric_limits<unsigned long>::digits;
  std::vector<unsigned long> nodes((node / kBits) + 1);
  nodes.back() = 1UL << (node % kBits);
  void* window = map_file(nullptr, size, PROT_NONE, MAP_SHARED, file, offset);
  if (window == MAP_FAILED) throw_errno();
  const bool refused =
      sabotaged(Call::kBind) || syscall(SYS_mbind, window, size.size(), long{MPOL_BIND},
                                        nodes.data(), (nodes.size() * kBits) + 1, 0L) != 0;
  const int error = errno;
  syscall(SYS_munmap, window, size.size());
  if (refused) throw std::system_error(error, std::generic_category());
}

void map_whole(Range at, const Descriptor& file, Bytes offset) {
  if (map_file(at.data(), Bytes::of(at.size()), PROT_READ | PROT_WRITE,
               MAP_SHARED | MAP_FIXED | MAP_POPULATE, file.number(), offset) == MAP_FAILED) {
    throw Error(std::format(
        "cannot map far memory: {}. Raise vm.max_map_count and the limit of `ulimit -v`.",
        describe(errno)));
  }
}

// Before Linux 6.2, a thread's last 64 faults, of up to 16 pages each, are missing from the
// resident size until that thread unmaps a page. Far pages would be taken off a size that lacks
// them.
void count_own_faults() {
  const long page = syscall(SYS_mmap, nullptr, kPage.size(), long{PROT_READ},
                            long{MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE}, -1L, 0L);
  if (page != -1) syscall(SYS_munmap, page, kPage.size());
}

}  // namespace

UncachedFile create_on_node(int node, Bytes most) {
  // A piece at a time, in case address space is limited.
  constexpr Bytes kWindow = GiB(1);
  UncachedFile file = UncachedFile::create_in_memory(kNodeFileName);
  for (Bytes at; at < most; at += kWindow) {
    bind_file(file.descriptor().number(), at, std::min(kWindow, most - at), node);
  }
  return file;
}

int binding_error(int node) {
  try {
    create_on_node(node, kPage);
    return 0;
  } catch (const std::system_error& error) {
    return error.code().value();
  }
}

bool is_dax(const std::filesystem::path& folder) {
  try {
    return is_dax_file(UncachedFile::create_unlinked(folder).descriptor());
  } catch (const std::system_error&) {
    return false;
  }
}

CountedAs try_counting(const Descriptor& file, Bytes offset, Bytes size) {
  // Far more than the counter is off by, or than other threads map meanwhile.
  const Bytes trial = MiB(32).round_up(size);
  const Range space = reserve(trial);
  close_resident_peak();
  const Bytes before = own_footprint().from_files;
  for (std::size_t at = 0; at < space.size(); at += size.size()) {
    map_whole(space.subspan(at, size.size()), file, offset);
  }
  const Bytes grown = own_footprint().from_files - before;
  unmap(space);
  return grown > trial / 2 ? CountedAs::kFile : CountedAs::kNothing;
}

void map_far(Range at, const Descriptor& file, Bytes offset, CountedAs counted_as) {
  if (counted_as != CountedAs::kNothing) close_resident_peak();
  count_far(counted_as, Bytes::of(at.size()));
  map_whole(at, file, offset);
  if (counted_as != CountedAs::kNothing) count_own_faults();
}

void unmap_far(Range at, CountedAs counted_as) {
  clear(at);
  count_far(counted_as, Bytes() - Bytes::of(at.size()));
}

const FarPages& own_far_pages() { return *far_pages; }

void count_on_node(const Descriptor* file, std::atomic<Bytes>& counted) {
  const auto look = [file] {
    struct stat status{};
    if (file != nullptr) fstat(file->number(), &status);
    return Bytes(status.st_blocks * S_BLKSIZE);
  };
  // Another mover may put an older figure in place of ours, but then it looks again.
  for (Bytes size = look(), last = Bytes(-1); size != last; last = std::exchange(size, look())) {
    add_to(far_pages.load()->on_nodes, size - counted.exchange(size));
  }
}

void count_far_pages_in(FarPages& place) {
  place.of_files = place.shared = place.on_nodes = Bytes();
  far_pages = &place;
}

std::vector<int> usable_subset(std::span<const int> cpus) {
  std::vector<int> usable(std::from_range, cpus | std::views::filter([](int cpu) {
                                             return CPU_ISSET(cpu, &kCpusAtStart);
                                           }));
  if (std::cmp_equal(usable.size(), CPU_COUNT(&kCpusAtStart))) usable.clear();
  return usable;
}

void run_on(std::span<const int> cpus) {
  cpu_set_t set{};
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

}  // namespace tierline::os
