// The one table of wrapped calls, for both routes: the preload library's exports, and patched
// import tables. Each name has a wrapper, defined with TIERLINE_WRAP in a *_calls.cc file, and a
// next function, which is the one that the program would have called without us.
//
// After resolve_calls, next() is safe in a signal handler for all but the CUDA calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tierline/offload/libc/x86_64.h"

// clang-format off
#define TIERLINE_EXPORTED_CALLS(X)                                                             \
  /* signal_calls.cc */                                                                        \
  X(sigaction) X(__sigaction) X(signal) X(bsd_signal) X(ssignal) X(sysv_signal)                \
  X(__sysv_signal) X(sigset) X(sigignore) X(sighold) X(sigblock) X(sigsetmask) X(sigprocmask)  \
  X(pthread_sigmask) X(pthread_attr_setsigmask_np) X(sigsuspend) X(pselect) X(ppoll)           \
  X(__ppoll_chk) X(epoll_pwait) X(epoll_pwait2)                                                \
  /* descriptor_calls.cc */                                                                    \
  X(read) X(__read_chk) X(pread) X(pread64) X(__pread_chk) X(__pread64_chk) X(readv) X(preadv) \
  X(preadv64) X(preadv2) X(preadv64v2) X(write) X(pwrite) X(pwrite64) X(writev) X(pwritev)     \
  X(pwritev64) X(pwritev2) X(pwritev64v2) X(getrandom) X(getdents64) X(process_vm_readv)       \
  X(process_vm_writev) X(syscall)                                                              \
  /* socket_calls.cc */                                                                        \
  X(recv) X(__recv_chk) X(recvfrom) X(__recvfrom_chk) X(recvmsg) X(recvmmsg) X(send) X(sendto) \
  X(sendmsg) X(sendmmsg)                                                                       \
  /* stdio_calls.cc */                                                                         \
  X(fread) X(fread_unlocked) X(__fread_chk) X(__fread_unlocked_chk) X(fwrite)                  \
  X(fwrite_unlocked) X(fputs) X(fputs_unlocked) X(puts) X(printf) X(fprintf) X(vprintf)        \
  X(vfprintf) X(__printf_chk) X(__fprintf_chk) X(__vprintf_chk) X(__vfprintf_chk)              \
  /* path_calls.cc */                                                                          \
  X(open) X(open64) X(__open_2) X(__open64_2) X(openat) X(openat64) X(fopen) X(fopen64)        \
  X(opendir) X(stat) X(stat64) X(lstat) X(lstat64) X(fstatat) X(fstatat64) X(statx) X(access)  \
  X(mkdir) X(unlink) X(rename) X(chdir) X(rmdir) X(chmod) X(link) X(symlink) X(unlinkat)       \
  X(fstat) X(fstat64)                                                                          \
  /* mapping_calls.cc */                                                                       \
  X(mmap) X(mmap64) X(munmap) X(mremap) X(mprotect) X(madvise) X(posix_madvise)                \
  /* pin_calls.cc */                                                                           \
  X(mlock) X(mlock2) X(setvbuf) X(setbuffer) X(setbuf) X(sigaltstack) X(pthread_attr_setstack) \
  X(makecontext) X(vmsplice) X(aio_read) X(aio_read64) X(aio_write) X(aio_write64)          \
  /* signal_stacks.cc */                                                                       \
  X(pthread_create)                                                                            \
  /* From here on, under preload alone. wait_calls.cc */                                       \
  X(pthread_mutex_lock) X(pthread_mutex_timedlock) X(pthread_mutex_clocklock)                  \
  X(pthread_rwlock_rdlock) X(pthread_rwlock_wrlock) X(pthread_rwlock_timedrdlock)              \
  X(pthread_rwlock_timedwrlock) X(pthread_rwlock_clockrdlock) X(pthread_rwlock_clockwrlock)    \
  X(pthread_cond_wait) X(pthread_cond_timedwait) X(pthread_cond_clockwait)                     \
  X(pthread_barrier_wait) X(sem_wait) X(sem_timedwait) X(sem_clockwait)
// clang-format on

// These are always patched. The preload library itself needs the loader, and to export a
// CUDA call would make CUDA seem present.
#define TIERLINE_LOADER_CALLS(X) X(dlopen) X(dlsym)
// clang-format off
#define TIERLINE_CUDA_CALLS(X)                                                                 \
  X(cudaHostRegister) X(cuMemHostRegister_v2)                                                  \
  /* From here on, under preload alone. cuda_calls.cc */                                       \
  X(cudaMalloc) X(cudaMallocManaged) X(cudaMallocAsync) X(cudaMallocHost) X(cudaHostAlloc)     \
  X(cudaFree) X(cudaFreeAsync) X(cudaFreeHost) X(cudaHostUnregister)
// clang-format on

#define TIERLINE_CALLS(X) TIERLINE_EXPORTED_CALLS(X) TIERLINE_LOADER_CALLS(X) TIERLINE_CUDA_CALLS(X)

#pragma GCC visibility push(default)
extern "C" {

// The address of each wrapper. Valid before any constructor has run.
#define TIERLINE_DECLARE(name) extern void* const tierline_libc_##name;
TIERLINE_CALLS(TIERLINE_DECLARE)
#undef TIERLINE_DECLARE

// Defined by the preload library: the definition of `name` that follows its own.
void* tierline_preload_next(const char* name) noexcept;

}  // extern "C"
#pragma GCC visibility pop

// Makes an instance of the template `wrapper` the wrapper of `name`.
#define TIERLINE_WRAP(name, wrapper, ...)                                      \
  extern "C" [[gnu::visibility("default")]] void* const tierline_libc_##name = \
      reinterpret_cast<void*>(&wrapper<Call::name __VA_OPT__(, ) __VA_ARGS__>)

// For a call that depends on its caller's address or stack: the wrapper jumps to the function that
// `tierline_choose_<name>` returns. That is a C function, which takes the call's arguments.
#define TIERLINE_WRAP_BY_CHOICE(name)                                          \
  TIERLINE_JUMP_TO_CHOICE(tierline_jump_##name, tierline_choose_##name)        \
  extern "C" [[gnu::visibility("hidden")]] void tierline_jump_##name();        \
  extern "C" [[gnu::visibility("default")]] void* const tierline_libc_##name = \
      reinterpret_cast<void*>(&tierline_jump_##name)

namespace tierline::libc {

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
enum class Call : std::uint8_t {
#define TIERLINE_ENUMERATE(name) name,
  TIERLINE_CALLS(TIERLINE_ENUMERATE)
#undef TIERLINE_ENUMERATE
};
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

std::optional<Call> find_call(std::string_view name);

void* wrapper(Call call);

// Null only for a CUDA call whose library is not loaded.
void* next(Call call);

// The same, but null if it has not been looked up yet. Never enters the loader.
void* known_next(Call call);

// Whether the preload library routes this call.
bool is_preloaded(Call call);

// Whether the call is only counted, and so is better left alone than sent to the wrong library.
bool is_counted(Call call);

// Whether the call is to be routed through import tables.
bool is_patched(Call call);

// Looks up every next function in libc. Enters the loader only the first time.
void resolve_calls();

template <typename Result, typename... Arguments>
Result call_next(Call call, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(next(call))(arguments...);
}

}  // namespace tierline::libc
