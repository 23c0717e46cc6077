// What Python reaches through ctypes, and Tierline through dlsym.
#include <chrono>
#include <string>
#include <thread>
#include <utility>

#include "../../../integrations/torch/device_calls.h"
#include "allocator.h"
#include "streams.h"
#include "tensors.h"
#include "waits.h"
#include "workers.h"

namespace sim {
namespace {

// Valid until this thread's next call.
const char* lend(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

void copy_over_link(void* to, const void* from, std::size_t size, c10::Stream stream) {
  TORCH_CHECK(is_device_memory(to) != is_device_memory(from),
              "sim: exactly one end of a copy must be device memory");
  submit(static_cast<int>(stream.id()),
         {.name = "copy",
          .kind = is_device_memory(to) ? Kind::kToDevice : Kind::kToHost,
          .accesses = {{to, size, true}, {from, size, false}},
          .bytes = size,
          .body = [=] { copy_bytes(to, from, size); }});
}

}  // namespace
}  // namespace sim

#pragma GCC visibility push(default)
extern "C" {

const tierline::DeviceCalls* tierline_device_calls() {
  static const tierline::DeviceCalls calls{
      .type = sim::kDevice.type(),
      .copy = sim::copy_over_link,
      .register_host = sim::register_host,
      .unregister_host = sim::unregister_host,
      .limit_reserved = [](c10::DeviceIndex, std::size_t size) { sim::limit_reserved(size); },
      .fits = [](c10::DeviceIndex, std::size_t size,
                 std::size_t most) { return sim::fits(size, most); },
      .page_size = sim::page_size,
      .nearest_node = [](c10::DeviceIndex) { return -1; }};
  return &calls;
}

void sim_register(bool expandable, std::size_t granule) {
  sim::install_allocator(expandable, granule);
  sim::install_hooks();
  sim::install_operators();
}

void sim_drain() {
  if (!sim::in_forked_child()) sim::workers::drain_all();
}

const char* sim_violations(bool clear) {
  // A kernel fails only when it runs.
  sim_drain();
  return sim::lend(sim::violations_as_json(clear));
}

void sim_reseed(std::int64_t seed) { sim::workers::reseed(seed); }

void sim_set_capacity(std::size_t size) { sim::set_capacity(size); }

void sim_set_speeds(double flops, double memory, double link, double least, double page) {
  sim::set_speeds({flops, memory, link, least, page});
}

const char* sim_counters() { return sim::lend(sim::counters_as_json()); }

void sim_start_log() { sim::start_log(); }

const char* sim_take_log() { return sim::lend(sim::take_log()); }

const char* sim_take_waits() { return sim::lend(sim::waits::take_kinds()); }

void sim_leave_out(const char* kind) { sim::waits::leave_out(kind); }

void sim_launch_scale_add(float* to, const float* from, std::size_t count, float factor) {
  const std::size_t size = count * sizeof(float);
  const auto body = [=] {
    for (std::size_t at = 0; at < count; ++at) to[at] = (to[at] * factor) + from[at];
  };
  sim::submit(sim::current_stream(), {.name = "scale_add",
                                      .accesses = {{to, size, true}, {from, size, false}},
                                      .bytes = 2 * size,
                                      .body = body});
}

void sim_stall(double seconds) {
  const auto body = [=] { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); };
  sim::submit(sim::current_stream(), {.name = "stall", .kind = sim::Kind::kUntimed, .body = body});
}

}  // extern "C"
#pragma GCC visibility pop
