// Redirects one loaded object's imports, for an adapter that wraps a call of one library alone.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)
extern "C" {

// Points the imports of `symbol` in the object that holds the address `inside` at `replacement`.
// If `inside` is null, does so in every object, those loaded later too. `symbol` must last.
// Returns how many table entries changed.
std::size_t tierline_redirect(const void* inside, const char* symbol, void* replacement) noexcept;

}  // extern "C"
#pragma GCC visibility pop

namespace tierline::libc {

class LoadedObject;
struct Import;

// Whether the import is tierline_redirect's, which is then in force. Only during a visit of
// objects.
bool keep_redirected(LoadedObject& object, const Import& import);

}  // namespace tierline::libc
