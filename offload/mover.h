// What the scheduler commands: real memory in the runtime, a model of it on a virtual clock.
// No call waits for a transfer. Failures throw Error.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "tierline/allocator/units.h"

namespace tierline {

class Mover {
 public:
  Mover() = default;
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  virtual ~Mover() = default;

  virtual Duration now() = 0;
  // The memory that parts may take at the moment.
  virtual Bytes capacity() = 0;
  // Of that, what had better not be filled ahead of need.
  virtual Bytes slack() { return {}; }
  // How many transfers in one direction keep the links busy.
  virtual int depth() = 0;
  // Whether writes leave the speed of reads alone.
  virtual bool duplex() { return false; }
  // How late a transfer may be for reasons other than its size. One is the age of the advice, which
  // costs more to renew when there are many `parts`.
  virtual Duration latency(std::int64_t parts) {
    return std::chrono::microseconds(30) * std::clamp<std::int64_t>(parts, 1000, 8000);
  }

  // Gives a part that was never touched its memory.
  virtual void back(PartId part) = 0;
  // Makes a resident part writable, and forgets its copy.
  virtual void unprotect(PartId part) = 0;
  // Takes the memory of a part that has a copy, or the mapping of one that is in place.
  virtual void evict(PartId part) = 0;
  // Write-protects the part and starts to copy it. Scheduler::transferred reports the end.
  virtual TierId start_write(PartId part) = 0;
  // Whether there is a place for a part of this size, given that the capacity has room for it.
  virtual bool can_place(Bytes /*size*/) { return true; }
  // If memory for a part of this size would have to be zeroed anew: the frame that is not spare.
  virtual std::optional<Bytes> lacking_frame(Bytes /*size*/) { return std::nullopt; }
  virtual bool has_frame(Bytes /*size*/, Bytes /*frame*/) { return false; }
  virtual void start_read(PartId part) = 0;
  // Puts a part that has just been read in its place. Its copy is `spent` if it is not expected to
  // be read again. False if the part is to be writable, and do without that copy.
  virtual bool take_in(PartId /*part*/, bool /*spent*/) { return true; }
  // Whether `map` can ever succeed.
  virtual bool has_far_tier() { return false; }
  // Lets the job use a stored part where its copy lies. False if it has to be read after all.
  virtual bool map(PartId /*part*/) { return false; }
  // The part is gone, and its id may be reused.
  virtual void dispose(PartId part, bool resident) = 0;
};

}  // namespace tierline
