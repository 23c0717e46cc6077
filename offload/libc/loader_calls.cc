// Covers a library before its caller can use it, and hands out wrappers to callers that look
// functions up by name, as ctypes does. Both calls tell who is asking from the return address, so
// we stand between them and their caller only where the answer does not depend on that.

#include <dlfcn.h>

#include <cstring>

#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/interpose.h"

namespace tierline::libc {
namespace {

void* open_and_cover(const char* path, int mode) {
  void* library = call_next<void*>(Call::dlopen, path, mode);
  cover_new_objects();
  return library;
}

void* cover_and_look_up(void* library, const char* name) {
  cover_new_objects();
  const std::optional<Call> call = find_call(name);
  const void* wrapped = call ? next(*call) : nullptr;
  // Last, so that dlerror speaks of this lookup.
  void* found = call_next<void*>(Call::dlsym, library, name);
  return found != nullptr && found == wrapped ? wrapper(*call) : found;
}

}  // namespace

extern "C" [[gnu::used]] void* tierline_choose_dlopen(const char* path) {
  const bool same_for_any_caller =
      path != nullptr && std::strchr(path, '/') != nullptr && std::strchr(path, '$') == nullptr;
  return same_for_any_caller ? reinterpret_cast<void*>(&open_and_cover) : next(Call::dlopen);
}

extern "C" [[gnu::used]] void* tierline_choose_dlsym(const void* library) {
  const bool same_for_any_caller = library != RTLD_DEFAULT && library != RTLD_NEXT;
  return same_for_any_caller ? reinterpret_cast<void*>(&cover_and_look_up) : next(Call::dlsym);
}

TIERLINE_WRAP_BY_CHOICE(dlopen);
TIERLINE_WRAP_BY_CHOICE(dlsym);

}  // namespace tierline::libc
