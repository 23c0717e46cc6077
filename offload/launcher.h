// What a launcher's variables say about this process. Any thread may call.
#pragma once

#include <optional>
#include <string>

namespace tierline::launcher {

// A name that the ranks of one job have in common, and no other job has while they run. Nothing
// unless this process is one of several ranks.
std::optional<std::string> group();

// Among the ranks of all machines, if the launcher tells that.
std::optional<int> rank();

}  // namespace tierline::launcher
