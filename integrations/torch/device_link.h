// The streams and events that keep a device's copies in order with the job's kernels. Nothing here
// makes the device as a whole wait. Only `await` may be called from several threads at once.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "device_calls.h"

namespace tierline::plugin {

// Who uses one allocation, and what they have yet to wait for.
struct Ordering {
  struct Copy {
    std::shared_ptr<c10::Event> end;
    c10::SmallVector<c10::Stream, 2> awaited_by;

    void precede(c10::Stream stream);
  };

  // The first is the one that its memory is allocated on.
  c10::SmallVector<c10::Stream, 2> streams;
  Copy arrival;
  Copy departure;
  // Copies out already come after its last write, and need not wait for the kernels queued since.
  bool followed = false;

  void note(c10::Stream stream);
  // Before a kernel on `stream` uses the memory.
  void use(c10::Stream stream, bool writes);
  // After a kernel that the job knows nothing of has filled the memory, or has read it.
  void note_arrival(c10::Stream stream);
  void note_late_reader(c10::Stream stream);
  // Before the memory goes back to the allocator.
  void join();
  // Waits on the host, for users on streams that are not known.
  void settle();
};

class DeviceLink {
 public:
  DeviceLink(const DeviceCalls& calls, c10::Device device);

  // `first` is true for the first piece of an allocation's copy. Returns a ticket.
  std::uint64_t copy(Ordering& ordering, void* memory, void* host, std::size_t size, bool out,
                     bool first);
  // For a copy out that will be queued later, and should start no later for that.
  void follow(Ordering& ordering);
  // For a copy in that overwrites what the job's streams may still be reading.
  void precede_rewrite(const Ordering& ordering);
  bool await(std::uint64_t ticket, bool block);
  void await_all();

  // Bytes per second in one direction.
  double speed();

 private:
  // The copies in one direction, which end in order.
  struct Lane {
    c10::Stream stream;
    std::deque<std::shared_ptr<c10::Event>> endings{};
    std::uint64_t ended = 0;  // Copies before the first of `endings`.
  };
  struct Sample {
    c10::Event start;
    std::shared_ptr<c10::Event> end;
    std::size_t size;
  };

  const DeviceCalls& calls_;
  std::mutex mutex_;
  std::array<Lane, 2> lanes_;
  std::deque<Sample> samples_;
  std::uint64_t copies_ = 0;
  double bytes_ = 0;
  double seconds_ = 0;
};

}  // namespace tierline::plugin
