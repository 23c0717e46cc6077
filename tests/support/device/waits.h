// Lists the kinds of event wait that involve Tierline's two streams, and can leave one kind out.
// Any thread may call.
#pragma once

#include <string>

namespace sim::waits {

inline constexpr int kHost = -1;

// Tierline asks for high priority, first for its stream to the device and then for that from it.
void note_urgent(int stream);

// Whether a wait of `waiter`, a stream or the host, for an event on `source` is to happen.
bool is_kept(int waiter, int source);

// A line for each kind since the last call, such as "job waits for arrival".
std::string take_kinds();
// An empty one leaves nothing out.
void leave_out(const std::string& kind);

}  // namespace sim::waits
