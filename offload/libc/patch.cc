#include "tierline/offload/libc/patch.h"

#include <cstring>

#include "tierline/offload/libc/objects.h"

std::size_t tierline_redirect(const void* inside, const char* symbol, void* replacement) noexcept {
  using tierline::libc::Import;
  std::size_t changed = 0;
  tierline::libc::visit_objects([&](tierline::libc::LoadedObject& object) {
    if (!object.holds(inside)) return true;
    object.for_each_import([&](const Import& import) {
      if (std::strcmp(import.name, symbol) == 0 && import.target() != replacement &&
          object.redirect(import, replacement)) {
        ++changed;
      }
    });
    return false;
  });
  return changed;
}
