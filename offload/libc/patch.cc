#include "tierline/offload/libc/patch.h"

#include <cstring>
#include <unordered_set>

#include "tierline/offload/libc/objects.h"

namespace {

// Never destroyed: the monitor thread runs on while the process exits.
std::unordered_set<void* const*>& redirected() {
  static auto* const slots = new std::unordered_set<void* const*>;
  return *slots;
}

}  // namespace

bool tierline::libc::is_redirected(void* const* slot) { return redirected().contains(slot); }

std::size_t tierline_redirect(const void* inside, const char* symbol, void* replacement) noexcept {
  using tierline::libc::Import;
  std::size_t changed = 0;
  tierline::libc::visit_objects([&](tierline::libc::LoadedObject& object) {
    if (!object.holds(inside)) return true;
    object.for_each_import([&](const Import& import) {
      if (std::strcmp(import.name, symbol) == 0 && import.target() != replacement &&
          object.redirect(import, replacement)) {
        redirected().insert(import.slot);
        ++changed;
      }
    });
    return false;
  });
  return changed;
}
