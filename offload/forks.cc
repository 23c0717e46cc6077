#include "tierline/offload/forks.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <format>
#include <utility>

#include "tierline/allocator/os/seam.h"

namespace tierline {

void Forks::before_fork(std::vector<std::shared_ptr<Extent>> copies) {
  reap();
  if (copies.empty()) return;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw Error(std::format("cannot prepare for a fork: {}. Raise the limit of `ulimit -n`.",
                            os::describe(errno)));
  }
  children_.push_back({os::Descriptor(ends[0]), std::move(copies)});
  for_child_ = os::Descriptor(ends[1]);
}

void Forks::after_fork_in_parent() { for_child_ = os::Descriptor(); }

void Forks::after_fork_in_child() {
  children_.clear();
  for_ancestors_.push_back(std::move(for_child_));
}

void Forks::reap() {
  std::erase_if(children_, [](const Child& child) {
    pollfd watch{.fd = child.watch.number()};
    return poll(&watch, 1, 0) > 0 && (watch.revents & POLLHUP) != 0;
  });
}

}  // namespace tierline
