// Common calls on paths. A program that reads a list of files into one large buffer passes its
// lines to the kernel where they lie.

#include <sys/stat.h>

#include <array>
#include <cstring>
#include <type_traits>

#include "tierline/offload/api.h"
#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/locks.h"

namespace tierline::libc {
namespace {

using Path = const char*;

// The bytes of a block that the kernel will use in this way through the argument, if any.
template <Access kAccess, typename Argument>
iovec managed_bytes([[maybe_unused]] Argument argument) {
  if constexpr (std::is_same_v<Argument, Path>) {
    if (kAccess == Access::kRead && tierline_owns(argument)) {
      return buffer_at(argument, std::strlen(argument) + 1);
    }
  } else if constexpr (std::is_pointer_v<Argument>) {
    if (kAccess == Access::kWrite && tierline_owns(argument)) return {argument, sizeof *argument};
  }
  return {};
}

template <Call kCall, typename Result, typename... Arguments>
Result on_paths(Arguments... arguments) {
  const std::array inputs{managed_bytes<Access::kRead>(arguments)...};
  const std::array outputs{managed_bytes<Access::kWrite>(arguments)...};
  const auto call = [&] { return call_next<Result>(kCall, arguments...); };
  if (!any_managed(inputs.data(), inputs.size()) && !any_managed(outputs.data(), outputs.size())) {
    return call();
  }
  return while_locked(inputs, Access::kRead,
                      [&] { return while_locked(outputs, Access::kWrite, call); });
}

}  // namespace

// The optional mode of open travels in a register, so it can be passed on whether given or not.
TIERLINE_WRAP(open, on_paths, int, Path, int, mode_t);
TIERLINE_WRAP(open64, on_paths, int, Path, int, mode_t);
TIERLINE_WRAP(__open_2, on_paths, int, Path, int);
TIERLINE_WRAP(__open64_2, on_paths, int, Path, int);
TIERLINE_WRAP(openat, on_paths, int, int, Path, int, mode_t);
TIERLINE_WRAP(openat64, on_paths, int, int, Path, int, mode_t);
TIERLINE_WRAP(fopen, on_paths, void*, Path, Path);
TIERLINE_WRAP(fopen64, on_paths, void*, Path, Path);
TIERLINE_WRAP(opendir, on_paths, void*, Path);
TIERLINE_WRAP(stat, on_paths, int, Path, struct stat*);
TIERLINE_WRAP(stat64, on_paths, int, Path, struct stat64*);
TIERLINE_WRAP(lstat, on_paths, int, Path, struct stat*);
TIERLINE_WRAP(lstat64, on_paths, int, Path, struct stat64*);
TIERLINE_WRAP(fstatat, on_paths, int, int, Path, struct stat*, int);
TIERLINE_WRAP(fstatat64, on_paths, int, int, Path, struct stat64*, int);
TIERLINE_WRAP(statx, on_paths, int, int, Path, int, unsigned, struct statx*);
TIERLINE_WRAP(access, on_paths, int, Path, int);
TIERLINE_WRAP(mkdir, on_paths, int, Path, mode_t);
TIERLINE_WRAP(unlink, on_paths, int, Path);
TIERLINE_WRAP(rename, on_paths, int, Path, Path);

}  // namespace tierline::libc
