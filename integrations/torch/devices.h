// The accelerator's side of the plugin: which storages are managed, and the lock that guards them.
#pragma once

#include <functional>
#include <memory>

#include "device_memory.h"

namespace tierline::plugin {

// One lock for all devices. It also settles the frees that came while it was taken, since a
// deleter may run anywhere, and so cannot wait for it.
class DeviceLock {
 public:
  DeviceLock();
  DeviceLock(const DeviceLock&) = delete;
  DeviceLock& operator=(const DeviceLock&) = delete;
  ~DeviceLock();

  // True under the lock, in a forked child, and at exit.
  static bool is_unusable();
  // True then, and during a graph's capture.
  static bool must_stand_aside();
};

// In a forked child, and at exit.
bool device_is_lost();

// The accelerator that Tierline has taken on. `calls` is null if there is none.
const Backend& backend();
void set_backend(const Backend& taken);

// Operators are watched. Once true it stays true.
bool managing_devices();
void start_managing_devices();

// The rest needs the lock.

DeviceMemory& device_memory(c10::DeviceIndex index);
void for_each_device(const std::function<void(DeviceMemory&)>& visit);

// Null unless the pointer is that of a managed storage.
std::shared_ptr<Allocation> find_allocation(const c10::DataPtr& pointer);
std::shared_ptr<Allocation> find_allocation(c10::StorageImpl& storage);

// Whether the storage has plain memory from the allocator, of which nobody else keeps track.
bool is_plain(c10::StorageImpl& storage);
// Whether a graph may have kept the addresses of storages that Tierline has not seen yet.
bool graphs_exist();

// Makes the allocation the storage's, for as long as that keeps its pointer.
void take_on_storage(const std::shared_ptr<Allocation>& allocation, c10::StorageImpl& storage);
// The opposite, for a held allocation.
void let_go_of_storage(Allocation& allocation);

// Around a graph's capture, or the use of a private pool. These take the lock themselves.
void open_pool(c10::MempoolId_t pool);
void close_pool(c10::MempoolId_t pool);

}  // namespace tierline::plugin
