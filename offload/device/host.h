// What a device's copies need of the host: a share of its budget, and places on its disks.
// Any thread may call. Failures throw Error.
#pragma once

#include <functional>
#include <memory>

#include "tierline/allocator/tier.h"

namespace tierline {

class Host {
 public:
  Host() = default;
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  virtual ~Host() = default;

  virtual Bytes budget() = 0;
  // If a borrower that has `held` may have `more`, makes room, runs `take` and returns true.
  virtual bool lend(Bytes held, Bytes more, const std::function<void()>& take) = 0;
  // Whether such a borrower must give some back. `spare` says that it has not needed all lately.
  virtual bool recalls(Bytes held, bool spare) = 0;
  // A borrower has taken or given back memory that `recalls` can have it give back.
  virtual void count_recallable(Bytes /*change*/) {}
  // How long `recalls` can go unasked.
  virtual Duration pause() = 0;
  // Any thread may let go of the result. `after_refusal` says that a write has found no space.
  virtual std::shared_ptr<Extent> reserve_copy(Bytes size, bool after_refusal) = 0;
};

}  // namespace tierline
