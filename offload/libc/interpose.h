// Keeps blocks addressable for the code that page faults alone cannot serve.
#pragma once

namespace tierline::libc {

// Puts our SIGSEGV handler first, and routes the process's libc calls through the wrappers unless
// the preload library already does. Called once, before the first block exists.
void interpose();

// Extends that routing to objects loaded since the last call. Cheap when there are none. The
// runtime's monitor thread calls it on every tick, holding no lock.
void cover_new_objects();

}  // namespace tierline::libc
