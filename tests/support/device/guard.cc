// Streams and events, as c10's device-generic classes ask for them.
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "allocator.h"
#include "streams.h"
#include "waits.h"

namespace sim {
namespace {

// Whoever waits takes a copy of the mark, so recording again does not affect earlier waits.
struct Event {
  std::mutex mutex;
  Mark latest;
};

Mark mark_of(void* event) {
  if (event == nullptr) return {};
  const std::scoped_lock lock(static_cast<Event*>(event)->mutex);
  return static_cast<Event*>(event)->latest;
}

bool is_awaited(void* event, int waiter) {
  return event != nullptr && waits::is_kept(waiter, mark_of(event).stream);
}

c10::Stream as_stream(int id) { return c10::Stream(c10::Stream::UNSAFE, kDevice, id); }

int id_of(const c10::Stream& stream) { return static_cast<int>(stream.id()); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kDevice.type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return kDevice; }
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "there is no device ", device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return kDevice;
  }

  c10::Stream getStream(c10::Device /*device*/) const override {
    return as_stream(current_stream());
  }
  c10::Stream getDefaultStream(c10::Device /*device*/) const override { return as_stream(0); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return as_stream(std::exchange(current_stream(), id_of(stream)));
  }
  // As with CUDA, the 33rd new stream is the first again.
  c10::Stream getNewStream(c10::Device /*device*/, int priority) const override {
    static std::atomic<int> made = 0;
    const int id = 1 + (made++ % (kStreams - 1));
    if (priority < 0) waits::note_urgent(id);
    return as_stream(id);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  bool queryStream(const c10::Stream& stream) const override { return query(mark(id_of(stream))); }
  void synchronizeStream(const c10::Stream& stream) const override {
    synchronize(mark(id_of(stream)));
  }
  void synchronizeDevice(c10::DeviceIndex /*device*/) const override { synchronize_device(); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    c10::getDeviceAllocator(type())->recordStream(data, stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    if (*event == nullptr) *event = new Event;
    const std::scoped_lock lock(static_cast<Event*>(*event)->mutex);
    static_cast<Event*>(*event)->latest = mark(id_of(stream));
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (is_awaited(event, id_of(stream))) sim::block(id_of(stream), mark_of(event));
  }
  bool queryEvent(void* event) const override {
    return !is_awaited(event, waits::kHost) || query(mark_of(event));
  }
  void synchronizeEvent(void* event) const override {
    if (is_awaited(event, waits::kHost)) synchronize(mark_of(event));
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*device*/) const override {
    TORCH_CHECK(queryEvent(start) && queryEvent(end), "both events must have completed");
    return (mark_of(end).time - mark_of(start).time) * 1e3;
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

}  // namespace
}  // namespace sim
