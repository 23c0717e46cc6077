#include "streams.h"

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <deque>
#include <future>
#include <iomanip>
#include <mutex>
#include <utility>

#include "workers.h"

namespace sim {
namespace {

// CUDA also makes the host wait once it is about this far ahead.
constexpr std::uint64_t kMostQueued = 1024;
constexpr std::array kKindNames{"to_device", "to_host", "operator"};

// One direction of the link.
struct Link {
  // Gives a copy the first gap that it fits, since hardware serves copies as they become ready.
  double reserve(double start, double seconds, double host_time) {
    while (!busy.empty() && busy.begin()->second <= host_time) busy.erase(busy.begin());
    auto next = busy.upper_bound(start);
    if (next != busy.begin()) start = std::max(start, std::prev(next)->second);
    for (; next != busy.end() && next->first < start + seconds; ++next) start = next->second;
    if (seconds > 0) busy[start] = start + seconds;
    return start;
  }

  std::map<double, double> busy;
  std::size_t bytes = 0;
};

struct State {
  std::mutex mutex;
  Checker checker;
  Mark host;
  std::array<Mark, kStreams> tails;
  std::array<Link, 2> links;
  Speeds speeds;
  std::size_t device_synchronizations = 0;
  bool logging = false;
  std::deque<std::string> log;
};

// Never destroyed: tensors are freed until the very end of the process.
State& state = *new State;

thread_local bool launches_operators = false;

void merge(Mark& into, const Mark& from, bool with_time = true) {
  for (int at = 0; at < kStreams; ++at) into.known[at] = std::max(into.known[at], from.known[at]);
  if (with_time) into.time = std::max(into.time, from.time);
}

Mark& tail(int stream) {
  TORCH_CHECK(stream >= 0 && stream < kStreams, "sim has no stream ", stream);
  state.tails[stream].stream = stream;
  merge(state.tails[stream], state.host);
  return state.tails[stream];
}

void add_to_log(const char* kind, const char* name, int stream, double start, double seconds,
                const std::string& operands) {
  if (!state.logging) return;
  state.log.push_back(c10::str(std::setprecision(17), "[\"", kind, "\",\"", name, "\",", stream,
                               ",", start, ",", seconds, ",[", operands, "]]\n"));
}

std::string as_json(const Region& region, bool written) {
  return c10::str("[", region.serial, ",", region.size, written ? ",true]" : ",false]");
}

double duration(const Work& work) {
  const auto bytes = static_cast<double>(work.bytes);
  const Speeds& speeds = state.speeds;
  if (work.kind == Kind::kUntimed) return 0;
  if (work.kind != Kind::kOperator) return bytes / speeds.link;
  return std::max({work.flops / speeds.flops, bytes / speeds.memory, speeds.least_seconds});
}

// Checks and times the stream's next job. Returns whether all its memory exists.
bool account(int stream, const Work& work) {
  Mark& now = tail(stream);
  const User user{work.name, stream, ++now.known[stream]};
  bool exists = true;
  double start = now.time;
  std::string operands;
  for (const Access& access : work.accesses) {
    Region stray;
    Region* region = state.checker.find(access.address, access.size);
    if (region == nullptr) {
      state.checker.report(c10::str("stray access: ", work.name, " on stream ", stream, " uses ",
                                    access.size, " bytes at ", access.address,
                                    ", outside every live block and registered range"));
      exists = exists && is_device_memory(access.address);
      region = &stray;
    }
    region->used = true;
    // A successful query does not move the host's time, so conflicts must hold work back here.
    start = std::max(start, state.checker.check(access, user, now.known));
    if (state.logging) operands += (operands.empty() ? "" : ",") + as_json(*region, access.written);
  }
  if (work.kind == Kind::kUntimed) return exists;

  const auto kind = static_cast<std::size_t>(work.kind);
  const double seconds = duration(work);
  if (work.kind != Kind::kOperator) {
    start = state.links[kind].reserve(start, seconds, state.host.time);
    state.links[kind].bytes += work.bytes;
  }
  now.time = start + seconds;
  for (const Access& access : work.accesses) state.checker.remember(access, user, now.time);
  add_to_log(kKindNames[kind], work.name, stream, start, seconds, operands);
  return exists;
}

void run(const Work& work) {
  try {
    work.body();
  } catch (const std::exception& error) {
    const std::scoped_lock lock(state.mutex);
    state.checker.report(c10::str("failed kernel: ", work.name, ": ", error.what()));
  }
  note_touched(work.bytes);
}

}  // namespace

int& current_stream() {
  thread_local int stream = 0;
  return stream;
}

void submit(int stream, Work work) {
  TORCH_CHECK(!in_forked_child(), "sim cannot be used in a forked child");
  launches_operators = launches_operators || work.kind == Kind::kOperator || work.on_caller;
  std::erase_if(work.accesses, [](const Access& each) { return each.size == 0; });
  workers::drain(stream, kMostQueued);
  std::unique_lock lock(state.mutex);
  if (!account(stream, work)) work.body = [] {};
  if (!work.on_caller) return workers::push(stream, [work = std::move(work)] { run(work); });

  std::promise<void> finished;
  workers::push(stream, [turn = finished.get_future().share()] { turn.wait(); });
  const std::uint64_t tick = tail(stream).known[stream];
  lock.unlock();
  workers::wait(stream, tick - 1);
  const auto let_go = c10::make_scope_exit([&] { finished.set_value(); });
  work.body();
  note_touched(work.bytes);
}

Mark mark(int stream) {
  const std::scoped_lock lock(state.mutex);
  return tail(stream);
}

void block(int stream, const Mark& until) {
  const std::scoped_lock lock(state.mutex);
  merge(tail(stream), until);
  ++tail(stream).known[stream];
  workers::push(stream, [other = until.stream, tick = until.known[until.stream]] {
    workers::wait(other, tick);
  });
}

bool query(const Mark& point) {
  if (!workers::has_run(point.stream, point.known[point.stream])) return false;
  const std::scoped_lock lock(state.mutex);
  merge(state.host, point, /*with_time=*/false);
  return true;
}

void synchronize(const Mark& point) {
  workers::wait(point.stream, point.known[point.stream]);
  const std::scoped_lock lock(state.mutex);
  merge(state.host, point, /*with_time=*/launches_operators);
}

void synchronize_device() {
  for (int stream = 0; stream < kStreams; ++stream) synchronize(mark(stream));
  const std::scoped_lock lock(state.mutex);
  ++state.device_synchronizations;
}

bool host_has_seen(const Mark& point) {
  const std::scoped_lock lock(state.mutex);
  return state.host.known[point.stream] >= point.known[point.stream];
}

void note_mapped(std::size_t pages) {
  const std::scoped_lock lock(state.mutex);
  state.host.time += static_cast<double>(pages) * state.speeds.page_seconds;
}

void note_allocated(void* address, std::size_t size, int stream) {
  const std::scoped_lock lock(state.mutex);
  const Region region = state.checker.add(address, size);
  if (state.logging)
    add_to_log("allocate", "", stream, tail(stream).time, 0, as_json(region, false));
}

void note_freed(void* address, int stream) {
  const std::scoped_lock lock(state.mutex);
  const Region region = state.checker.remove(address);
  Mark& now = tail(stream);
  if (state.logging) add_to_log("free", "", stream, now.time, 0, as_json(region, false));
  // A huge block that nothing touched must cost no pages.
  if (!region.used) return;
  const Access all{address, region.size, true};
  const User user{"free", stream, ++now.known[stream]};
  state.checker.remember(all, user, state.checker.check(all, user, now.known));
  workers::push(stream, [address, size = region.size] { poison(address, size); });
}

void register_host(void* address, std::size_t size) {
  const std::scoped_lock lock(state.mutex);
  TORCH_CHECK(size > 0 && !state.checker.find(address, 1) &&
                  !state.checker.find(static_cast<char*>(address) + size - 1, 1),
              "sim: the range at ", address, " is empty or registered already");
  state.checker.add(address, size);
}

void unregister_host(void* address) {
  {
    const std::scoped_lock lock(state.mutex);
    const Region region = state.checker.remove(address);
    TORCH_CHECK(region.serial != 0, "sim: no range is registered at ", address);
    state.checker.check({address, region.size, true}, {"unregister_host"}, state.host.known);
  }
  // The caller may unmap it next, and a race must be reported rather than crash.
  workers::drain_all();
}

bool is_reachable(const void* address, std::size_t size) {
  const std::scoped_lock lock(state.mutex);
  return state.checker.find(address, size) != nullptr;
}

void set_speeds(const Speeds& speeds) {
  const std::scoped_lock lock(state.mutex);
  state.speeds = speeds;
}

std::string violations_as_json(bool clear) {
  const std::scoped_lock lock(state.mutex);
  return state.checker.violations_as_json(clear);
}

std::string counters_as_json() {
  const std::scoped_lock lock(state.mutex);
  const double end = std::ranges::max(state.tails, {}, &Mark::time).time;
  return c10::str(std::setprecision(17), "[", end, ",", state.host.time, ",", state.links[0].bytes,
                  ",", state.links[1].bytes, ",", state.device_synchronizations, "]");
}

void start_log() {
  const std::scoped_lock lock(state.mutex);
  state.log.clear();
  state.logging = true;
}

std::string take_log() {
  std::unique_lock lock(state.mutex);
  state.logging = false;
  const std::deque<std::string> lines = std::exchange(state.log, {});
  // Under Tierline a large malloc may wait for a mover, which may need this lock.
  lock.unlock();
  std::string text;
  for (const std::string& line : lines) text += line;
  return text;
}

}  // namespace sim
