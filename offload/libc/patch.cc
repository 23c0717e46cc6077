#include "tierline/offload/libc/patch.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "tierline/offload/libc/objects.h"

namespace tierline::libc {
namespace {

struct Redirection {
  const void* inside;
  const char* symbol;
  void* replacement;

  [[nodiscard]] bool covers(const LoadedObject& object, const Import& import) const {
    return std::strcmp(import.name, symbol) == 0 && (inside == nullptr || object.holds(inside));
  }
  bool apply(LoadedObject& object, const Import& import) const {
    return import.target() != replacement && object.redirect(import, replacement);
  }
};

// Never destroyed: the monitor thread runs on while the process exits.
std::vector<Redirection>& redirections() {
  static auto* const all = new std::vector<Redirection>;
  return *all;
}

}  // namespace

bool keep_redirected(LoadedObject& object, const Import& import) {
  const auto found =
      std::find_if(redirections().rbegin(), redirections().rend(),
                   [&](const Redirection& each) { return each.covers(object, import); });
  if (found == redirections().rend()) return false;
  found->apply(object, import);
  return true;
}

}  // namespace tierline::libc

std::size_t tierline_redirect(const void* inside, const char* symbol, void* replacement) noexcept {
  using tierline::libc::Import;
  const tierline::libc::Redirection redirection{inside, symbol, replacement};
  std::size_t changed = 0;
  tierline::libc::visit_objects([&, first = true](tierline::libc::LoadedObject& object) mutable {
    if (std::exchange(first, false)) tierline::libc::redirections().push_back(redirection);
    if (!object.is_relocated() || (inside != nullptr && !object.holds(inside))) return true;
    object.for_each_import([&](const Import& import) {
      if (redirection.covers(object, import) && redirection.apply(object, import)) ++changed;
    });
    return true;
  });
  return changed;
}
