// Redirects one loaded object's imports, for an adapter that wraps a call of one library alone.
#pragma once

#include <cstddef>

#pragma GCC visibility push(default)
extern "C" {

// Points the imports of `symbol` in the object that holds the address `inside` at `replacement`.
// Returns how many table entries changed.
std::size_t tierline_redirect(const void* inside, const char* symbol, void* replacement) noexcept;

}  // extern "C"
#pragma GCC visibility pop

namespace tierline::libc {

// Whether tierline_redirect has changed this table entry. Only during a visit of objects.
bool is_redirected(void* const* slot);

}  // namespace tierline::libc
