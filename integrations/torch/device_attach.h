// Takes on an accelerator's allocator.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <cstddef>
#include <functional>

#include "device_calls.h"

namespace tierline::plugin {

// Looks for an accelerator, or gives the one that was found the present options. Throws Error if
// those name a budget for it and there is none.
void attach_devices();

// Watches the accelerator's operators from now on, whether or not its memory is short.
void start_managing();

// For the allocator's other ways in, which a backend's own file knows.
void* allocate_raw(std::size_t size, const std::function<void*()>& allocate);
// False if the pointer is not that of a managed storage, and so is the allocator's business.
bool note_stream(const c10::DataPtr& pointer, c10::Stream stream);

// From cuda/, which is built only for a CUDA build of torch. Null if the machine has no such GPU.
// Throws Error if it has one that cannot be managed.
[[gnu::weak]] const DeviceCalls* attach_cuda();

}  // namespace tierline::plugin
