// Fixes the bytes of a shard at the call: where they are if that can be done, and else in a copy.
#pragma once

#include <memory>
#include <span>

#include "tierline/offload/checkpoint/snapshot.h"
#include "tierline/offload/checkpoint_api.h"

// What an adapter passes from tierline_device_freeze to a save, which then owns it.
struct TierlineFrozen {
  std::unique_ptr<tierline::Snapshot> snapshot;
};

namespace tierline {

class Runtime;

// `runtime` may be null. Adds what it copies to `copied`. Throws Error.
std::unique_ptr<Snapshot> capture(std::span<const TierlineSpan> spans, Runtime* runtime,
                                  const TierlineSource& source, const Snapshot::Hurry& hurry,
                                  Bytes& copied);

}  // namespace tierline
