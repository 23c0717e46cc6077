// One file's account of a limit on disk space that other files count against too. Calls need the
// lock of the file's tier.
#pragma once

#include <functional>
#include <memory>

#include "tierline/allocator/units.h"

namespace tierline {

class Quota {
 public:
  Quota() = default;
  Quota(const Quota&) = delete;
  Quota& operator=(const Quota&) = delete;
  // Gives back all that was taken.
  virtual ~Quota() = default;

  // False if the limit leaves too little, even after the others have trimmed their files.
  virtual bool take(Bytes size) = 0;
  virtual void give(Bytes size) = 0;
  // How much a trim would give back.
  virtual void set_idle(Bytes size) = 0;
};

// Opens an account. `trim` is called, under that lock, when space is short.
using OpenQuota = std::function<std::unique_ptr<Quota>(std::function<void()> trim)>;

}  // namespace tierline
