// NCCL's stream starts a collective after what the caller's stream has queued, so the operands
// arrive as for any kernel. Its Work says when it has ended on the device, and what is queued after
// that needs no ordering. Having a stream wait for the Work instead could deadlock: a receive may
// end only after this rank has sent something, for which it first needs memory.
#include "device_collectives.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <string_view>
#include <thread>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <typeinfo>
#include <utility>
#include <vector>

#include "virtual_slot.h"

namespace tierline::plugin {
namespace {

using Clock = std::chrono::steady_clock;
using Work = c10::intrusive_ptr<c10d::Work>;

constexpr auto kTimeBetweenLooks = std::chrono::microseconds(200);
// For the slowest rank. After that, the collective is taken to be waiting for this one.
constexpr auto kTimeForOtherRanks = std::chrono::seconds(60);

struct Collective {
  Work work;
  Held operands;
  const std::string* name;
};
using Collectives = std::vector<std::shared_ptr<Collective>>;

// Under the DeviceLock. Never destroyed: a Work must not outlast the device's libraries and run.
Collectives& unfinished() {
  static auto* const all = new Collectives;
  return *all;
}

std::atomic<bool> any_unfinished = false;
std::atomic<std::uint64_t> released_so_far = 0;
std::atomic<Clock::time_point> next_look;

// Inside a batch, kernels are launched only at its end, and until then a Work claims to be
// complete.
std::atomic<bool> batches_watched = false;
std::atomic<int> open_batches = 0;
void (*stock_start_batch)(c10d::ProcessGroup*, c10::DeviceType) = nullptr;
Work (*stock_end_batch)(c10d::ProcessGroup*, c10::DeviceType) = nullptr;

void start_batch(c10d::ProcessGroup* group, c10::DeviceType type) {
  stock_start_batch(group, type);
  ++open_batches;
}

Work end_batch(c10d::ProcessGroup* group, c10::DeviceType type) {
  Work work = stock_end_batch(group, type);
  --open_batches;
  return work;
}

Work work_among(c10::ArrayRef<c10::IValue> results) {
  if (results.empty() || !results.back().isCustomClass()) return {};
  return c10::static_intrusive_pointer_cast<c10d::Work>(
      results.back().toObjectRef().getSlot(0).toCapsule());
}

// Others, such as gloo's, are complete while their last copy is still queued.
bool tells_of_its_end(const c10d::Work& work) {
  return std::string_view(typeid(work).name()).find("WorkNCCL") != std::string_view::npos;
}

void pin_operands(const Held& operands, const std::string& name) {
  for (const std::shared_ptr<Allocation>& each : operands) {
    if (each->part) each->device->pin(each, name);
  }
}

enum class Progress : std::uint8_t { kRunning, kEnded, kFailed };

Progress progress_of(c10d::Work& work) {
  try {
    if (!work.isCompleted()) return Progress::kRunning;
    return work.exception() ? Progress::kFailed : Progress::kEnded;
  } catch (const std::exception&) {
    return Progress::kFailed;
  }
}

}  // namespace

void watch_collectives() {
  // By name, since torch may have been built without it. Its objects point past two entries.
  auto** table = static_cast<void**>(dlsym(RTLD_DEFAULT, "_ZTVN4c10d12ProcessGroupE"));
  if (table == nullptr) return;
  table += 2;
  auto& any_group = *reinterpret_cast<c10d::ProcessGroup*>(&table);
  replace_virtual(any_group, &c10d::ProcessGroup::startCoalescing, start_batch, stock_start_batch);
  replace_virtual(any_group, &c10d::ProcessGroup::endCoalescing, end_batch, stock_end_batch);
  batches_watched = true;
}

void hold_for_collective(const Held& operands, const std::string& name,
                         const c10::ArrayRef<c10::IValue>* results) {
  const Work work = results != nullptr ? work_among(*results) : Work();
  // With no Work, a collective has run on the caller's stream, but a transfer is part of a batch.
  const bool transfer = name.starts_with("c10d::send") || name.starts_with("c10d::recv");
  const bool known = results != nullptr && batches_watched && open_batches == 0 &&
                     (work ? tells_of_its_end(*work) : !transfer);
  if (known && !work) return;
  const DeviceLock lock;
  if (!known) return pin_operands(operands, name);
  Held held;
  for (const std::shared_ptr<Allocation>& each : operands) {
    if (each->part) each->device->hold({&held.emplace_back(each), 1}, name);
  }
  unfinished().push_back(std::make_shared<Collective>(Collective{work, std::move(held), &name}));
  any_unfinished = true;
}

// A Work is asked and dropped without the lock, since either may run the job's own code.
void release_finished_collectives(bool now) {
  thread_local bool looking = false;
  if (!any_unfinished || looking || DeviceLock::must_stand_aside()) return;
  if (!now && Clock::now() < next_look.load()) return;
  Collectives seen;
  {
    const DeviceLock lock;
    seen = unfinished();
  }
  for (const std::shared_ptr<Collective>& each : seen) {
    looking = true;
    const Progress progress = progress_of(*each->work);
    looking = false;
    if (progress == Progress::kRunning) continue;
    const DeviceLock lock;
    if (std::erase(unfinished(), each) == 0) continue;
    if (progress == Progress::kFailed) pin_operands(each->operands, *each->name);
    for (const std::shared_ptr<Allocation>& held : each->operands) held->device->release(*held);
    ++released_so_far;
    any_unfinished = !unfinished().empty();
  }
  next_look = Clock::now() + kTimeBetweenLooks;
}

std::uint64_t collectives_released() { return released_so_far; }

bool await_collective(std::uint64_t released) {
  const Clock::time_point deadline = Clock::now() + kTimeForOtherRanks;
  while (any_unfinished && Clock::now() < deadline) {
    release_finished_collectives(true);
    if (released_so_far != released) break;
    std::this_thread::sleep_for(kTimeBetweenLooks);
  }
  return released_so_far != released;
}

}  // namespace tierline::plugin
