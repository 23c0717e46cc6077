#include "device_scopes.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "arming.h"
#include "device_collectives.h"
#include "phase.h"
#include "tierline/allocator/units.h"

namespace tierline::plugin {
namespace {

std::atomic<std::uint64_t> scopes_so_far = 0;

struct Scope {
  std::uint64_t number = ++scopes_so_far;
  Held held;
};

// The outermost operator of a thread.
struct Operator {
  const std::string* name = nullptr;
  DeviceCall::Kind kind{};
  Scope scope;
  Held allocated;
  DeviceMemory* device = nullptr;  // Where it is announced.
  TierlineScope announcement{};
  std::optional<OperatorTimer::Call> timed;
};

void release(Held& held) {
  for (const std::shared_ptr<Allocation>& each : held) each->device->release(*each);
  held.clear();
}

struct Thread {
  Thread() = default;
  Thread(const Thread&) = delete;
  Thread& operator=(const Thread&) = delete;
  ~Thread() {
    if ((loose.held.empty() && older.empty()) || DeviceLock::is_unusable()) return;
    const DeviceLock lock;
    release(loose.held);
    release(older);
  }

  Operator running;
  std::vector<Scope> scopes;
  // What was reached outside any scope, since the latest backward pass and since the one before.
  Scope loose;
  Held older;
  int pass = -1;
  Held heard;  // By an access outside operators, and not armed again yet.
};

thread_local Thread thread;
std::atomic<int> latest_pass = -1;

Scope& innermost_scope() {
  if (thread.running.name != nullptr) return thread.running.scope;
  return thread.scopes.empty() ? thread.loose : thread.scopes.back();
}

void arm_heard() {
  for (const std::shared_ptr<Allocation>& each : thread.heard) DeviceMemory::arm(*each);
  thread.heard.clear();
}

void age_loose() {
  release(thread.older);
  thread.older = std::exchange(thread.loose, {}).held;
}

void end_loose() {
  age_loose();
  age_loose();
}

// A loop with no backward pass never lets go, so what has been freed must not pile up.
void keep(Scope& scope, const std::shared_ptr<Allocation>& allocation) {
  Held& held = scope.held;
  if (held.size() == held.capacity()) {
    std::erase_if(held, [](const std::shared_ptr<Allocation>& each) { return each->gone; });
    held.reserve(held.size() * 2);
  }
  if (&scope == &thread.loose) {
    if (std::exchange(allocation->loose_scope, scope.number) == scope.number) {
      return allocation->device->release(*allocation);
    }
  }
  allocation->scope = scope.number;
  held.push_back(allocation);
}

// The storage's allocation, which is made here if need be. Null if it does not move.
std::shared_ptr<Allocation> allocation_of(c10::StorageImpl& storage) {
  if (std::shared_ptr<Allocation> known = find_allocation(storage)) return known;
  void* address = storage._mutable_data_ptr_no_checks().get();
  Held& allocated = thread.running.allocated;
  const auto fresh = std::ranges::find(allocated, address, &Allocation::address);
  std::shared_ptr<Allocation> allocation;
  if (fresh != allocated.end()) {
    if ((*fresh)->context != nullptr || ((*fresh)->part && !is_plain(storage))) return nullptr;
    allocation = *fresh;
  } else {
    if (graphs_exist() || !is_plain(storage)) return nullptr;
    DeviceMemory& device = device_memory(storage.device().index());
    if (storage.nbytes() < device.smallest()) return nullptr;
    allocation = device.add(storage.nbytes(), address, nullptr);
    allocation->first_stream_is_guessed = true;
  }
  take_on_storage(allocation, storage);
  if (allocation->part) keep(innermost_scope(), allocation);
  return allocation;
}

// Those of one device together, so that a shortage is told of whole.
void hold(Held& wanted, const std::string& who) {
  Scope& scope = innermost_scope();
  std::erase_if(wanted, [&](const auto& each) { return each->scope == scope.number; });
  std::ranges::stable_sort(wanted, {}, &Allocation::device);
  for (auto first = wanted.begin(); first != wanted.end();) {
    DeviceMemory* device = (*first)->device;
    const auto last =
        std::find_if(first, wanted.end(), [&](const auto& each) { return each->device != device; });
    device->hold({first, last}, who);
    for (; first != last; ++first) keep(scope, *first);
  }
}

void announce(Operator& running, std::uint32_t id, const Held& allocations,
              const c10::SmallVectorImpl<const DeviceOperand*>& operands) {
  DeviceMemory& device = *allocations.front()->device;
  c10::SmallVector<TierlineDeviceOperand, 8> named;
  OperatorTimer::Call call{.op = id, .shapes = id};
  for (std::size_t at = 0; at < allocations.size(); ++at) {
    const Allocation& each = *allocations[at];
    if (each.device != &device || !each.part) continue;
    named.push_back({*each.part, operands[at]->trainable, operands[at]->written});
    call.shapes = c10::hash_combine(call.shapes, each.size);
    call.bytes += each.size;
  }
  if (named.empty()) return;
  // Whether or not the operand has been dropped, so that steps repeat and sources come in time.
  for (const std::shared_ptr<Allocation>& each : allocations) {
    if (!each->contents || each->device != &device || current_phase() != kTierlineBackward)
      continue;
    DeviceMemory::for_each_source(*each->contents, [&](const Allocation& source) {
      if (!source.gone) named.push_back({*source.part, false, false});
    });
  }
  running.device = &device;
  tierline_device_begin(device.runtime(), &running.announcement, id, current_phase(), named.data(),
                        named.size());
  running.timed = std::move(call);
  latest_pass = std::max(latest_pass.load(), torch::autograd::get_current_graph_task_id());
  if (std::exchange(thread.pass, latest_pass) != latest_pass) age_loose();
}

void finish(Operator& running) {
  const DeviceLock lock;
  for (const std::shared_ptr<Allocation>& each : running.allocated) {
    if (each->context == nullptr) each->device->remove(*each);
  }
  release(running.scope.held);
  if (running.announcement.id == 0) return;
  DeviceMemory& device = *running.device;
  double seconds = 0;
  try {
    if (running.timed) seconds = device.timer().end(*running.timed, device.current_stream());
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the job's next call reports it.
  }
  tierline_device_end(device.runtime(), &running.announcement, seconds);
}

const std::string& who_allocates() {
  static const auto* const other = new std::string("an allocation");
  return thread.running.name != nullptr ? *thread.running.name : *other;
}

c10::DataPtr try_to_allocate(std::size_t size, const std::function<c10::DataPtr()>& allocate) {
  const c10::Device current = c10::impl::getDeviceGuardImpl(backend().calls->type)->getDevice();
  const DeviceLock lock;
  DeviceMemory& device = device_memory(current.index());
  Operator& running = thread.running;
  const bool tracked = running.name != nullptr && size >= device.smallest();
  c10::DataPtr memory;
  try {
    device.provide(size, who_allocates(), [&] { memory = allocate(); });
  } catch (const Shortage&) {
    // As on the whole device, this can succeed for as long as nothing touches it.
    if (!tracked || running.kind != DeviceCall::Kind::kEmpty || size > device.total()) throw;
    return {running.allocated.emplace_back(device.promise(size))->address, current};
  }
  if (!memory) return memory;
  // Scratch memory has no deleter of ours, but is plainly gone once its address comes again.
  std::erase_if(running.allocated, [&](const std::shared_ptr<Allocation>& each) {
    if (each->address != memory.get()) return false;
    if (each->context == nullptr) each->device->remove(*each);
    return true;
  });
  if (!tracked) return memory;
  if (running.device == nullptr) running.device = &device;
  running.allocated.push_back(
      device.add(size, memory.get(), running.device == &device ? &running.announcement : nullptr));
  return memory;
}

bool try_to_access(c10::StorageImpl& storage) {
  const DeviceLock lock;
  arm_heard();
  const std::shared_ptr<Allocation> allocation = find_allocation(storage);
  if (!allocation) return false;
  if (allocation->pinned) return true;
  static const auto* const who = new std::string("code that takes raw pointers during one step");
  const std::string* op = thread.running.name;
  Held wanted{allocation};
  hold(wanted, op != nullptr ? *op : *who);
  allocation->device->use(*allocation, true);
  if (op == nullptr) thread.heard.push_back(allocation);
  return true;
}

}  // namespace

void collect_storages(const c10::TensorImpl& tensor, DeviceOperand traits, DeviceOperands& into) {
  const auto collect = [&](const at::Tensor& inner) {
    collect_storages(*inner.unsafeGetTensorImpl(), traits, into);
  };
  if (const c10::Storage& storage = tensor.unsafe_storage()) {
    traits.storage = storage.unsafeGetStorageImpl();
    if (traits.storage->device_type() != backend().calls->type) return;
    static const std::int64_t least = tierline_churning() ? 1 : kPage.count();
    if (traits.storage->sym_nbytes().maybe_as_int() >= least) into.push_back(traits);
  } else if (const auto* sparse = dynamic_cast<const at::SparseTensorImpl*>(&tensor)) {
    collect(sparse->indices());
    collect(sparse->values());
  } else if (const auto* rows = dynamic_cast<const at::SparseCsrTensorImpl*>(&tensor)) {
    collect(rows->compressed_indices());
    collect(rows->plain_indices());
    collect(rows->values());
  }
}

DeviceCall::DeviceCall(const std::string& name, Kind kind)
    : name_(name), kind_(kind), outermost_(thread.running.name == nullptr) {
  if (!outermost_) return;
  release_finished_collectives();
  thread.running.name = &name;
  thread.running.kind = kind;
  thread.running.scope.number = ++scopes_so_far;
}

// NOLINTNEXTLINE(bugprone-exception-escape): what is held already can be pinned with no shortage.
DeviceCall::~DeviceCall() {
  if (!in_collective_.empty()) hold_for_collective(in_collective_, name_, nullptr);
  if (!outermost_) return;
  Operator& running = thread.running;
  if (!running.scope.held.empty() || !running.allocated.empty() || running.device != nullptr) {
    finish(running);
  }
  running.name = nullptr;
  running.allocated.clear();
  running.device = nullptr;
  running.announcement = {};
  running.timed.reset();
}

void DeviceCall::begin(std::uint32_t id, const DeviceOperands& operands) {
  if (!operands.empty()) despite_collectives([&] { bring_in(id, operands); });
}

void DeviceCall::bring_in(std::uint32_t id, const DeviceOperands& operands) {
  const DeviceLock lock;
  arm_heard();
  Held allocations;
  c10::SmallVector<const DeviceOperand*, 8> managed;
  for (const DeviceOperand& operand : operands) {
    if (std::shared_ptr<Allocation> allocation = allocation_of(*operand.storage)) {
      allocations.push_back(std::move(allocation));
      managed.push_back(&operand);
    }
  }
  if (allocations.empty()) return;
  Operator& running = thread.running;
  if (outermost_ && running.announcement.id == 0) announce(running, id, allocations, managed);
  Held wanted = allocations;
  hold(wanted, *running.name);
  for (std::size_t at = 0; at < allocations.size(); ++at) {
    Allocation& each = *allocations[at];
    each.device->use(each, managed[at]->written || kind_ == Kind::kCollective);
    if (kind_ == Kind::kPinning) each.device->pin(allocations[at], name_);
    if (kind_ == Kind::kSharing && !each.gone) let_go_of_storage(each);
  }
  if (outermost_ && running.timed && running.device->pressed()) {
    running.device->timer().begin(*running.timed, running.device->current_stream());
  }
  if (kind_ == Kind::kCollective) in_collective_ = std::move(allocations);
}

void DeviceCall::end(c10::ArrayRef<c10::IValue> results) {
  if (in_collective_.empty()) return;
  // The backend's own buffers too.
  const Held& all = thread.running.scope.held;
  in_collective_.insert(in_collective_.end(), all.begin(), all.end());
  hold_for_collective(std::exchange(in_collective_, {}), name_, &results);
}

bool DeviceCall::has_allocated() {
  return std::ranges::any_of(thread.running.allocated,
                             [](const auto& each) { return each->context == nullptr; });
}

void DeviceCall::adopt(const DeviceOperands& results) {
  if (results.empty()) return;
  const DeviceLock lock;
  for (const DeviceOperand& result : results) allocation_of(*result.storage);
}

std::size_t DeviceCall::allocated_bytes() {
  const DeviceLock lock;
  std::size_t sum = 0;
  for (const auto& each : thread.running.allocated) sum += each->part ? each->size : 0;
  return sum;
}

bool DeviceCall::has_promised() {
  const Operator& running = thread.running;
  return running.name != nullptr && running.kind == Kind::kEmpty && !running.allocated.empty() &&
         !running.allocated.front()->part;
}

c10::DataPtr allocate_in_scope(std::size_t size, const std::function<c10::DataPtr()>& allocate) {
  return despite_collectives([&] { return try_to_allocate(size, allocate); });
}

bool on_access(c10::StorageImpl& storage) {
  if (storage.device_type() != backend().calls->type) return false;
  if (DeviceLock::is_unusable()) return false;
  try {
    return despite_collectives([&] { return try_to_access(storage); });
  } catch (const Shortage&) {
    // The code that has taken all these pointers is about to be unwound.
    const DeviceLock lock;
    if (&innermost_scope() == &thread.loose) end_loose();
    throw;
  }
}

void listen_again() {
  if (thread.heard.empty() || DeviceLock::is_unusable()) return;
  const DeviceLock lock;
  arm_heard();
}

std::size_t scope_depth() { return thread.scopes.size(); }

void enter_scope() { thread.scopes.emplace_back(); }

void leave_scopes(std::size_t depth) {
  while (thread.scopes.size() > depth) {
    Held held = std::move(thread.scopes.back().held);
    thread.scopes.pop_back();
    if (held.empty()) continue;
    const DeviceLock lock;
    release(held);
  }
}

void hold_in_scope(const DeviceOperands& operands, const std::string& who) {
  if (operands.empty() || DeviceLock::must_stand_aside()) return;
  despite_collectives([&] {
    const DeviceLock lock;
    Held allocations;
    for (const DeviceOperand& operand : operands) {
      if (auto allocation = allocation_of(*operand.storage)) allocations.push_back(allocation);
    }
    Held wanted = allocations;
    hold(wanted, who);
    for (const std::shared_ptr<Allocation>& each : allocations) each->device->use(*each, false);
  });
}

std::shared_ptr<Allocation> manage_storage(c10::StorageImpl& storage) {
  const DeviceLock lock;
  enter_scope();
  std::shared_ptr<Allocation> allocation = allocation_of(storage);
  release(thread.scopes.back().held);
  thread.scopes.pop_back();
  return allocation;
}

void pin_storages(const DeviceOperands& operands, const std::string& who) {
  if (operands.empty() || DeviceLock::must_stand_aside()) return;
  despite_collectives([&] {
    const DeviceLock lock;
    for (const DeviceOperand& operand : operands) {
      if (const auto allocation = allocation_of(*operand.storage)) {
        allocation->device->pin(allocation, who);
      }
    }
  });
}

void end_training_step() {
  if (DeviceLock::must_stand_aside()) return;
  const DeviceLock lock;
  end_loose();
}

}  // namespace tierline::plugin
