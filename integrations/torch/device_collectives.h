// Keeps a collective's operands on the device for as long as its kernels may run, on a stream that
// Tierline does not know. No function here may be called under a DeviceLock.
#pragma once

#include <ATen/core/ivalue.h>

#include <cstdint>
#include <string>

#include "devices.h"

namespace tierline::plugin {

// Until this has been called, the operands of every collective are pinned.
void watch_collectives();

// For operands that the operator `name` still holds. `results` are null if it has failed.
void hold_for_collective(const Held& operands, const std::string& name,
                         const c10::ArrayRef<c10::IValue>* results);

// Unless `now`, it does nothing if it has just looked.
void release_finished_collectives(bool now = false);

std::uint64_t collectives_released();
// Waits until there are more than `released`. False if none is left, or none ends in good time.
bool await_collective(std::uint64_t released);

// Runs `body` again after a Shortage, for as long as collectives end and let go of their operands.
template <typename Body>
auto despite_collectives(Body body) {
  while (true) {
    const std::uint64_t released = collectives_released();
    try {
      return body();
    } catch (const Shortage&) {
      if (!await_collective(released)) throw;
    }
  }
}

}  // namespace tierline::plugin
