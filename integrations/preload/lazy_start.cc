#include "lazy_start.h"

#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>

#include "tierline/offload/api.h"
#include "tierline/offload/libc/cancellation.h"

namespace tierline::preload {
namespace {

enum class State : std::uint8_t { kLoading, kReady, kStarting, kRunning };

constinit std::atomic<State> state = State::kLoading;

// Libraries that never get a block. libc hands its own buffers to the kernel unwrapped (readdir's
// is 1 MiB on network file systems), the loader's hold thread-local variables and are made under
// its locks, and the runtime must not re-enter itself.
constinit std::array<const link_map*, 3> exempt_libraries{};

const link_map* library_at(const void* address) {
  dl_find_object found;
  return _dl_find_object(const_cast<void*>(address), &found) == 0 ? found.dlfo_link_map : nullptr;
}

// Runs after the constructors of libtierline.so, but those of other libraries may come first.
[[gnu::constructor]] void become_ready() {
  exempt_libraries = {library_at(gnu_get_libc_version()),
                      library_at(reinterpret_cast<void*>(_r_debug.r_brk)),
                      library_at(reinterpret_cast<void*>(&tierline_start))};
  state = State::kReady;
}

// Nobody waits for a start that is under way. They might be the starting thread itself, or hold a
// lock that it needs, such as the loader's.
bool ensure_running() {
  State seen = State::kReady;
  if (!state.compare_exchange_strong(seen, State::kStarting)) return seen == State::kRunning;
  if (const char* message = tierline_start(nullptr, 0)) {
    dprintf(STDERR_FILENO, "tierline: %s\n", message);
    _exit(1);
  }
  state = State::kRunning;
  return true;
}

}  // namespace

void* allocate_block(std::size_t size, bool zeroed, void* caller) {
  if (state == State::kLoading || std::ranges::count(exempt_libraries, library_at(caller)) > 0) {
    return nullptr;
  }
  const int error = errno;
  void* block = libc::without_cancellation(
      [&] { return ensure_running() ? tierline_allocate(size, zeroed) : nullptr; });
  errno = error;
  return block;
}

}  // namespace tierline::preload
