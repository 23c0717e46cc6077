// Keeps blocks addressable for the code that page faults alone cannot serve.
#pragma once

namespace tierline::libc {

// Puts our SIGSEGV handler first, and routes to the wrappers those of the process's calls that the
// preload library does not. Called before the first block exists; a second call does no harm.
void interpose();

// Whether interpose has run. Until then there are no blocks.
bool is_interposing();

// Extends that routing to objects loaded since the last call, and puts our handler first again if
// one of them displaced it. Cheap when there are none, and never waits for a dlopen to finish.
// The runtime's monitor thread calls it on every tick, holding no lock.
void cover_new_objects();

}  // namespace tierline::libc
