// Starts the runtime when a program first asks for much memory, so that shells and small tools
// never do. Any thread may call.
#pragma once

#include <cstddef>

namespace tierline::preload {

// A block for the code at the address `caller`, or null if that should use the next allocator.
// Preserves errno. Bad options end the process, after one message.
void* allocate_block(std::size_t size, bool zeroed, void* caller);

}  // namespace tierline::preload
