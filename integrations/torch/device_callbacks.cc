// What the runtime and a storage's deleter ask of a device's memory. None of it may throw.
#include <c10/core/DeviceGuard.h>

#include <exception>

#include "device_memory.h"
#include "devices.h"

namespace tierline::plugin {
namespace {

// The runtime cannot be unwound, and a device that has failed has lost the job's data anyway.
template <typename Body>
auto or_stop(void* context, Body body) noexcept {
  try {
    return body(*static_cast<DeviceMemory*>(context));
  } catch (const c10::Error& error) {
    tierline_stop(("the device has failed: " + error.msg()).c_str());
  } catch (const std::exception& error) {
    tierline_stop(error.what());
  }
}

}  // namespace

TierlineLink DeviceMemory::callbacks() {
  return {
      .context = this,
      .usage =
          [](void* context) {
            return or_stop(context, [](DeviceMemory& self) {
              return TierlineDeviceUsage{.allocated = self.allocated(),
                                         .link_speed = self.link().speed()};
            });
          },
      .outside =
          [](void* context) {
            return or_stop(context,
                           [](DeviceMemory& self) { return self.total_ - self.available(); });
          },
      .fits =
          [](void* context, std::size_t size, std::size_t most) {
            return or_stop(context, [&](DeviceMemory& self) {
              return self.backend_.calls->fits(self.device_.index(), size, most);
            });
          },
      .release_cache =
          [](void* context) {
            or_stop(context, [](DeviceMemory& self) { self.backend_.allocator->emptyCache(); });
          },
      .attach =
          [](void* context, std::uint32_t part) {
            return or_stop(context, [&](DeviceMemory& self) {
              Allocation& allocation = *self.parts_[part];
              if (!succeeds([&] { allocation.memory = self.allocate_for(allocation); }))
                return false;
              self.point(allocation, true);
              return true;
            });
          },
      .detach =
          [](void* context, std::uint32_t part) {
            or_stop(context, [&](DeviceMemory& self) {
              Allocation& allocation = *self.parts_[part];
              any_pressed_ = true;
              self.point(allocation, false);
              self.give_back(allocation);
            });
          },
      .dispose =
          [](void* context, std::uint32_t part) {
            or_stop(context, [&](DeviceMemory& self) { self.dispose(part); });
          },
      .copy =
          [](void* context, std::uint32_t part, std::size_t offset, void* host, std::size_t size,
             bool out, bool first) {
            return or_stop(context, [&](DeviceMemory& self) {
              Allocation& allocation = *self.parts_[part];
              void* memory = static_cast<std::byte*>(allocation.memory.get()) + offset;
              return self.link().copy(allocation.ordering, memory, host, size, out, first);
            });
          },
      .await =
          [](void* context, std::uint64_t ticket, bool block) {
            return device_is_lost() || or_stop(context, [&](DeviceMemory& self) {
                     const c10::DeviceGuard guard(self.device_);
                     return self.link().await(ticket, block);
                   });
          },
      .register_host =
          [](void* context, void* address, std::size_t size) {
            or_stop(context, [&](DeviceMemory& self) {
              const c10::DeviceGuard guard(self.device_);
              self.backend_.calls->register_host(address, size);
            });
          },
      .unregister_host =
          [](void* context, void* address) {
            if (device_is_lost()) return;
            or_stop(context, [&](DeviceMemory& self) {
              const c10::DeviceGuard guard(self.device_);
              self.backend_.calls->unregister_host(address);
            });
          },
      .locked =
          [](void* context, void (*call)(void*), void* argument) {
            if (device_is_lost())
              tierline_stop("a save was still under way when the device shut down.");
            or_stop(context, [&](DeviceMemory& self) {
              const c10::DeviceGuard guard(self.device_);
              const DeviceLock lock;
              call(argument);
            });
          },
  };
}

void DeviceMemory::catch_up_or_stop(Allocation& allocation) {
  or_stop(this, [&](DeviceMemory& self) { self.catch_up(allocation); });
}

}  // namespace tierline::plugin
