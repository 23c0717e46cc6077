// Keeps the copies that forked children may still read from being overwritten. A child is known to
// be gone when its end of a pipe closes, which covers its own children, and exec. Not thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/tier.h"

namespace tierline {

class Forks {
 public:
  // Throws Error.
  void before_fork(std::vector<std::shared_ptr<Extent>> copies);
  void after_fork_in_parent();
  void after_fork_in_child();

  // Lets go of the copies of children that are gone.
  void reap();

 private:
  struct Child {
    os::Descriptor watch;
    std::vector<std::shared_ptr<Extent>> copies;
  };

  std::vector<Child> children_;
  os::Descriptor for_child_;
  std::vector<os::Descriptor> for_ancestors_;
};

}  // namespace tierline
