#include "tierline/allocator/os/bus_errors.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <mutex>
#include <utility>

#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

// The handler may take this mutex, since no thread that holds it touches a mapped file.
struct Explanations {
  struct Entry {
    const std::byte* begin;
    std::shared_ptr<const std::string> message;
  };

  std::mutex mutex;
  std::map<const std::byte*, Entry> by_end;
  bool installed = false;
  struct sigaction displaced{};
};

Explanations& explanations() {
  static auto* const all = new Explanations;
  return *all;
}

void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  Explanations& all = explanations();
  // Any other may have interrupted the mutex's holder, and does not come again by itself.
  const bool is_fault = info->si_code > 0 && info->si_code != BUS_MCEERR_AO;
  if (is_fault) {
    const auto* address = static_cast<const std::byte*>(info->si_addr);
    const std::scoped_lock lock(all.mutex);
    const auto found = all.by_end.upper_bound(address);
    if (found != all.by_end.end() && found->second.begin <= address) stop(*found->second.message);
  }
  sigaction(SIGBUS, &all.displaced, nullptr);
  if (!is_fault) syscall(SYS_rt_tgsigqueueinfo, long{getpid()}, long{gettid()}, long{SIGBUS}, info);
}

}  // namespace

void explain_bus_errors(Range range, std::shared_ptr<const std::string> message) {
  Explanations& all = explanations();
  const std::scoped_lock lock(all.mutex);
  all.by_end[range.data() + range.size()] = {range.data(), std::move(message)};
  struct sigaction current{};
  sigaction(SIGBUS, nullptr, &current);
  // A handler that came later may pass signals back to ours, and so round in a circle.
  if (std::exchange(all.installed, true) && current.sa_handler != SIG_DFL) return;
  struct sigaction ours{};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigaction(SIGBUS, &ours, &all.displaced);
}

void forget_bus_errors(Range range) {
  Explanations& all = explanations();
  const std::scoped_lock lock(all.mutex);
  all.by_end.erase(range.data() + range.size());
}

}  // namespace tierline::os
