// Host time of the calls on c10's device-generic events.

#include <c10/core/Event.h>
#include <c10/cuda/CUDAStream.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <chrono>
#include <map>
#include <string>
#include <vector>

namespace {

constexpr int kEvents = 500;

std::map<std::string, double> Microseconds(bool timing) {
  const c10::Stream stream = c10::cuda::getStreamFromPool();
  const c10::Stream other = c10::cuda::getStreamFromPool();
  const auto flag = timing ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT;
  std::vector<c10::Event> events;
  for (int i = 0; i < kEvents; ++i) events.emplace_back(c10::kCUDA, flag);

  std::map<std::string, double> costs;
  auto measure = [&](const char* name, auto call) {
    const auto start = std::chrono::steady_clock::now();
    for (c10::Event& event : events) call(event);
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    costs[name] = time.count() / kEvents;
    stream.synchronize();
  };
  measure("create_and_record", [&](c10::Event& event) { event.record(stream); });
  measure("record", [&](c10::Event& event) { event.record(stream); });
  measure("query", [](c10::Event& event) { event.query(); });
  if (timing) measure("elapsed_time", [&](c10::Event& event) { events[0].elapsedTime(event); });
  measure("record_and_block", [&](c10::Event& event) {
    event.record(stream);
    event.block(other);
  });
  return costs;
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("microseconds", Microseconds); }
