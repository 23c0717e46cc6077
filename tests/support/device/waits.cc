#include "waits.h"

#include <pthread.h>

#include <array>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

namespace sim::waits {
namespace {

bool is_mover() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string_view(name.data()) == "tierline-mover";
}

struct Kinds {
  std::mutex mutex;
  std::vector<int> urgent;
  std::set<std::string> seen;
  std::string left_out;

  [[nodiscard]] bool is_urgent(int party, std::size_t at) const {
    return at < urgent.size() && urgent[at] == party;
  }
  [[nodiscard]] bool is_urgent(int party) const {
    return is_urgent(party, 0) || is_urgent(party, 1);
  }
  [[nodiscard]] std::string name(int party) const {
    if (party == kHost) return is_mover() ? "disk" : "host";
    if (is_urgent(party)) return is_urgent(party, 0) ? "arrival" : "departure";
    return party == 0 ? "job" : "second stream";
  }
};

// Never destroyed: tensors are freed until the very end of the process.
Kinds& kinds = *new Kinds;

}  // namespace

void note_urgent(int stream) {
  const std::scoped_lock lock(kinds.mutex);
  kinds.urgent.push_back(stream);
}

bool is_kept(int waiter, int source) {
  const std::scoped_lock lock(kinds.mutex);
  if (!kinds.is_urgent(waiter) && !kinds.is_urgent(source)) return true;
  return *kinds.seen.insert(kinds.name(waiter) + " waits for " + kinds.name(source)).first !=
         kinds.left_out;
}

std::string take_kinds() {
  const std::scoped_lock lock(kinds.mutex);
  std::string lines;
  for (const std::string& kind : std::exchange(kinds.seen, {})) lines += kind + "\n";
  return lines;
}

void leave_out(const std::string& kind) {
  const std::scoped_lock lock(kinds.mutex);
  kinds.left_out = kind;
}

}  // namespace sim::waits
