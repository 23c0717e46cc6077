#include "tierline/offload/libc/calls.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <string>

#include "tierline/allocator/units.h"
#include "tierline/offload/libc/fault_handler.h"
#include "tierline/offload/libc/objects.h"
#include "tierline/offload/libc/signal_stacks.h"

#pragma weak tierline_preload_next

namespace tierline::libc {
namespace {

struct Row {
  const char* name;
  void* const* wrapper;
};

#define TIERLINE_ROW(name) Row{#name, &tierline_libc_##name},
constexpr std::array kRows{TIERLINE_CALLS(TIERLINE_ROW)};
#undef TIERLINE_ROW

constexpr Call kFirstOfPreloadAlone = Call::pthread_mutex_lock;
constexpr Call kFirstUnexported = Call::dlopen;
constexpr Call kFirstOfCuda = Call::cudaHostRegister;
constexpr Call kFirstCounted = Call::cudaMalloc;

constexpr std::string_view name_of(Call call) { return kRows[index(call)].name; }

constexpr auto kByName = [] {
  std::array<Call, kRows.size()> calls{};
  for (std::size_t i = 0; i < calls.size(); ++i) calls[i] = static_cast<Call>(i);
  std::ranges::sort(calls, {}, name_of);
  return calls;
}();

constinit std::array<std::atomic<void*>, kRows.size()> next_functions{};

// The first definition, so that a sanitizer or a profiler stays between us and libc.
void* first_definition(const char* name) {
  void* function = dlsym(RTLD_DEFAULT, name);
  // A position-dependent program that takes a function's address stands in for it with a stub.
  // That stub jumps through an entry that we patch.
  Dl_info object;
  void* symbol = nullptr;
  const bool is_stub = dladdr1(function, &object, &symbol, RTLD_DL_SYMENT) != 0 &&
                       symbol != nullptr && static_cast<Elf64_Sym*>(symbol)->st_shndx == SHN_UNDEF;
  return is_stub ? dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), name) : function;
}

// Python loads CUDA's libraries outside the global scope, so they are found by their file names.
void* definition_in_cuda(Call call) {
  if (void* global = first_definition(kRows[index(call)].name)) return global;
  const std::string path =
      loaded_path(call == Call::cuMemHostRegister_v2 ? "libcuda.so" : "libcudart");
  if (path.empty()) return nullptr;
  void* library = call_next<void*>(Call::dlopen, path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr
                            : call_next<void*>(Call::dlsym, library, kRows[index(call)].name);
}

[[gnu::noinline]] void* resolve(Call call) {
  const int error = errno;
  const char* name = kRows[index(call)].name;
  void* function = call >= kFirstOfCuda ? definition_in_cuda(call)
                   : is_preloaded(call) ? tierline_preload_next(name)
                                        : first_definition(name);
  next_functions[index(call)].store(function, std::memory_order_relaxed);
  errno = error;
  return function;
}

// Preloaded wrappers run long before the runtime starts, in signal handlers too. A mask that came
// through exec must be mended before threads inherit it.
[[gnu::constructor]] void prepare_preloaded_calls() {
  if (!is_preloaded(Call::sigaction)) return;
  resolve_calls();
  unblock_faults();
  give_signal_stack();
}

}  // namespace

std::optional<Call> find_call(std::string_view name) {
  const auto* found = std::ranges::lower_bound(kByName, name, {}, name_of);
  if (found == kByName.end() || name_of(*found) != name) return std::nullopt;
  return *found;
}

void* wrapper(Call call) { return *kRows[index(call)].wrapper; }

void* known_next(Call call) { return next_functions[index(call)].load(std::memory_order_relaxed); }

void* next(Call call) {
  void* function = known_next(call);
  return function != nullptr ? function : resolve(call);
}

bool is_preloaded(Call call) { return tierline_preload_next != nullptr && call < kFirstUnexported; }

bool is_counted(Call call) { return call >= kFirstCounted; }

bool is_patched(Call call) {
  if (tierline_preload_next != nullptr) return call >= kFirstUnexported;
  return call < kFirstOfPreloadAlone || (call >= kFirstUnexported && !is_counted(call));
}

void resolve_calls() {
  for (std::size_t i = 0; i < index(kFirstOfCuda); ++i) next(static_cast<Call>(i));
}

}  // namespace tierline::libc
