// Calls that change the address space.
#include "tierline/offload/libc/mapping_calls.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <initializer_list>

#include "tierline/offload/anonymous_mappings.h"
#include "tierline/offload/api.h"
#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/locks.h"

namespace tierline::libc {
namespace {

using std::size_t;

struct Change {
  std::atomic<const std::byte*> begin;
  std::atomic<const std::byte*> end;
};

// These take no lock, because allocators and signal handlers make the calls.
constinit std::array<Change, 1024> recent_changes{};
constinit std::atomic<std::uint64_t> changes_ended = 0;
constinit std::atomic<int> changes_under_way = 0;
constinit std::atomic<pid_t> holding_off = 0;  // A forked child must not wait for its parent.

[[gnu::constructor]] void forget_other_threads_at_fork() {
  pthread_atfork(nullptr, nullptr, [] { changes_under_way = 0; });
}

Range range_at(void* address, size_t size) { return {static_cast<std::byte*>(address), size}; }

template <typename Body>
auto changing(std::initializer_list<Range> ranges, Body body) {
  if (tierline_owns(ranges.begin()->data())) return body();
  ++changes_under_way;
  for (pid_t holder = 0; (holder = holding_off) != 0 && holder == getpid();) {
    const timespec pause{.tv_sec = 0, .tv_nsec = 50'000};
    without_cancellation([&] { clock_nanosleep(CLOCK_MONOTONIC, 0, &pause, nullptr); });
  }
  const auto result = body();
  for (const Range range : ranges) {
    Change& change = recent_changes[changes_ended++ % recent_changes.size()];
    change.begin = range.data();
    change.end = range.data() + range.size();
  }
  --changes_under_way;
  return result;
}

template <Call kCall>
void* map(void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  const void* caller = __builtin_return_address(0);
  if (const auto served = serve_mmap(address, size, protection, flags, caller)) return *served;
  const auto call = [&] {
    return call_next<void*>(kCall, address, size, protection, flags, descriptor, offset);
  };
  if ((flags & MAP_ANONYMOUS) == 0 && size >= MiB(1).size()) {
    without_cancellation([] { tierline_watch_budget(); });
  }
  return (flags & MAP_FIXED) == 0 ? call() : changing({range_at(address, size)}, call);
}

template <Call kCall>
int unmap(void* address, size_t size) {
  if (const auto served = serve_munmap(address, size, __builtin_return_address(0))) return *served;
  return changing({range_at(address, size)}, [&] { return call_next<int>(kCall, address, size); });
}

template <Call kCall>
void* remap(void* address, size_t size, size_t new_size, int flags, void* target) {
  const void* caller = __builtin_return_address(0);
  if (const auto served = serve_mremap(address, size, new_size, flags, target, caller)) {
    return *served;
  }
  const Range replaced = (flags & MREMAP_FIXED) != 0 ? range_at(target, new_size) : Range();
  return changing({range_at(address, size), replaced},
                  [&] { return call_next<void*>(kCall, address, size, new_size, flags, target); });
}

template <Call kCall>
int advise(void* address, size_t size, int advice) {
  const auto served = serve_madvise(address, size, advice, __builtin_return_address(0));
  return served ? *served : call_next<int>(kCall, address, size, advice);
}

// All that this can say is a hint, which a block does without.
template <Call kCall>
int hint(void* address, size_t size, int advice) {
  return tierline_owns(address) ? 0 : call_next<int>(kCall, address, size, advice);
}

template <Call kCall>
int protect(void* address, size_t size, int protection) {
  if (size > 0 && tierline_owns(address)) {
    if (protection == (PROT_READ | PROT_WRITE) &&
        reinterpret_cast<std::uintptr_t>(address) % kPage.size() == 0) {
      uninterrupted([&] { tierline_lift_protection(address, size); });
      return 0;
    }
    if (!granted(tierline_cede_protection, address, size)) return -1;
  }
  return changing({range_at(address, size)},
                  [&] { return call_next<int>(kCall, address, size, protection); });
}

}  // namespace

std::uint64_t mapping_changes() { return changes_ended; }

bool if_unchanged(Range range, std::uint64_t since, void (*action)(Range)) {
  // One at a time.
  for (pid_t holder = 0; !holding_off.compare_exchange_weak(holder, getpid());) {
    if (holder == getpid()) holder = 0;
  }
  bool unchanged = changes_under_way == 0 && changes_ended - since <= recent_changes.size();
  for (std::uint64_t at = since; unchanged && at < changes_ended; ++at) {
    const Change& change = recent_changes[at % recent_changes.size()];
    unchanged = change.end <= range.data() || change.begin >= range.data() + range.size();
  }
  if (unchanged) action(range);
  holding_off = 0;
  return unchanged;
}

TIERLINE_WRAP(mmap, map);
TIERLINE_WRAP(mmap64, map);
TIERLINE_WRAP(munmap, unmap);
TIERLINE_WRAP(mremap, remap);
TIERLINE_WRAP(mprotect, protect);
TIERLINE_WRAP(madvise, advise);
TIERLINE_WRAP(posix_madvise, hint);

}  // namespace tierline::libc
