// TierlineSource::freeze for device storages, each named by the address of its StorageImpl.
#pragma once

#include "tierline/offload/checkpoint_api.h"

// Null too if Tierline has not taken on the spans' device.
extern "C" [[gnu::visibility("default")]] TierlineFrozen* tierline_torch_freeze(
    const TierlineSpan* spans, std::size_t count) noexcept;
