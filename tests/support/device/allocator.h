// The device's caching allocator, which follows CUDA's rules. Any thread may call.
#pragma once

#include <c10/core/Device.h>

#include <cstddef>

namespace sim {

inline const c10::Device kDevice(c10::DeviceType::PrivateUse1, 0);

// `granule` is the size of a small segment. Others reach the allocator by c10::GetAllocator.
void install_allocator(bool expandable, std::size_t granule);
void set_capacity(std::size_t size);
void limit_reserved(std::size_t size);
std::size_t page_size();
// As in DeviceCalls, and from the same figures as CUDA offers.
bool fits(std::size_t size, std::size_t most);

}  // namespace sim
