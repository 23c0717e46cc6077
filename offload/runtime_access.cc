// The ways in which the job reaches a block's bytes: operators, faults and locks.
#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "tierline/offload/churn.h"
#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

constexpr std::size_t kReadAhead = 2;

Bytes place_in(const BlockTable::Part& part, const void* address) {
  return Bytes(static_cast<const std::byte*>(address) - part.range.data());
}

// Notes the pages that an operand covers, unless they are all that the part has in use.
void narrow(Item& item, const BlockTable::Part& part, const TierlineOperand& operand) {
  const Block& block = *part.block;
  const auto place = [&](const void* address) {
    const Range whole = contains(block.backstage, address) ? block.backstage : block.range;
    return Bytes(static_cast<const std::byte*>(address) - whole.data());
  };
  const Bytes start = place(part.range.data());
  const Bytes used = std::min(Bytes::of(part.range.size()), block.size - start);
  const Bytes from = kPage * (std::max(place(operand.address) - start, Bytes()) / kPage);
  const Bytes to = std::min(place(operand.address) + Bytes::of(operand.size) - start, used);
  if (to <= from || (from == Bytes() && to == used)) return;
  item.offset = from;
  item.size = to.round_up(kPage) - from;
}

}  // namespace

OperatorId Runtime::operator_id(std::string_view name) {
  const Lock lock = enter();
  return reporter_.name_operator(name);
}

NameId Runtime::name_id(std::string_view name) {
  const Lock lock = enter();
  return reporter_.add_name(name);
}

void Runtime::label(const void* address, std::size_t size, NameId name) {
  const Lock lock = enter();
  const Block* block = memory_.blocks().find(address);
  Recorder* recorder = reporter_.recorder();
  // A slab holds other tensors too.
  if (recorder == nullptr || block == nullptr || block->origin == Origin::kSlab) return;
  recorder->trace().write(
      Label{.name = name, .items = memory_.blocks().overlapping(address, size)});
}

ScopeId Runtime::begin_operator(OperatorId op, Phase phase,
                                std::span<const TierlineOperand> operands, NameId module) {
  Lock lock = enter();
  ++operator_calls_;
  for (const TierlineOperand& each : operands)
    reach(lock, each.address, each.size, Runner::kCaller);
  items_.clear();
  const std::size_t count =
      std::min<std::size_t>(operands.size(), std::numeric_limits<std::uint16_t>::max());
  for (std::size_t at = 0; at < count; ++at) {
    const TierlineOperand& operand = operands[at];
    // It cannot be fetched ahead, and the operator may read little of it, as in a table lookup.
    if (Bytes::of(operand.size) > allowance_.capacity()) continue;
    for (const Item& item : memory_.blocks().overlapping(operand.address, operand.size)) {
      items_.push_back({.part = item.part,
                        .operand = static_cast<std::uint16_t>(at),
                        .trainable = operand.trainable,
                        .written = operand.written});
      if (reporter_.recorder() != nullptr)
        narrow(items_.back(), memory_.blocks()[item.part], operand);
    }
  }
  if (items_.empty()) return ScopeId::kNone;
  const ScopeId scope = scopes_.take();
  observe({.kind = Event::Kind::kBegin, .scope = scope, .phase = phase, .op = op, .items = items_},
          {}, module);
  settle();
  return scope;
}

void Runtime::end_operator(ScopeId scope) {
  Lock lock = enter();
  observe({.kind = Event::Kind::kEnd, .scope = scope});
  scopes_.give(scope);
  settle();
  if (!churning()) return;
  memory_.blocks().for_each([this](PartId id, BlockTable::Part&) { scheduler_.flush(id, true); });
  settle();
  wait(lock, [this] { return scheduler_.idle(); });
}

bool Runtime::fault(const void* address, bool write) {
  if (!owns(address)) return false;
  Lock lock = enter();
  reach(lock, address, 1, Runner::kDeputy);
  const std::span<const Item> found = memory_.blocks().overlapping(address, 1);
  if (found.empty() || !contains(memory_.blocks()[found.front().part].range, address)) return false;
  const PartId part = found.front().part;
  const PartState state = scheduler_.state(part);
  if (is_writable(state) && !memory_.blocks()[part].guarded && !memory_.blocks()[part].armed) {
    BlockTable::Part& held = memory_.blocks()[part];
    // Another thread has just served the fault, or the job has protected this memory itself. Only
    // in the second case does the same access fail twice.
    const BlockTable::Access access{address, std::this_thread::get_id()};
    if (held.ceded) return std::exchange(held.last_fault, access) != access;
    memory_.unprotect(part);
    return true;
  }

  scheduler_.lock(part);
  scheduler_.faulted(part, follow(address, write));
  scheduler_.reached(part, place_in(memory_.blocks()[part], address), Bytes(1));
  if (!is_readable(scheduler_.state(part)) && state != PartState::kEmpty) {
    note_miss(part, state == PartState::kReading);
  }
  await(lock, address, 1, write, false);
  for (const Item& item : memory_.blocks().overlapping(address, 1)) scheduler_.unlock(item.part);
  return true;
}

std::vector<PartId> Runtime::follow(const void* address, bool write) {
  const std::span<const Item> rest =
      memory_.blocks().overlapping(address, (memory_.geometry().part.size() * kReadAhead) + 1);
  const PartId part = rest.front().part;
  if (scheduler_.visits().knows(part)) {
    std::vector<PartId> ahead = note_visit(part, write);
    if (scheduler_.visits().lead()) return ahead;
  }
  const Item* first = memory_.blocks().find(address)->parts.data();
  const bool scanning =
      rest.data() == first || takes_memory(scheduler_.state(rest.data()[-1].part));
  if (!scanning || is_readable(scheduler_.state(part))) return {};
  return {std::from_range, rest.subspan(1) | std::views::transform(&Item::part)};
}

void Runtime::lock(const void* address, std::size_t size, bool write) {
  if (!owns(address)) return;
  Lock lock = enter();
  acquire(lock, address, size, write);
}

void Runtime::unlock(const void* address, std::size_t size) {
  if (!owns(address)) return;
  const Lock lock = enter();
  for (const Item& item : memory_.blocks().overlapping(address, size)) scheduler_.unlock(item.part);
  settle();
}

Bytes Runtime::lock_limit() {
  const Lock lock = enter();
  const Bytes part = memory_.geometry().part;
  return std::max(part, part * ((allowance_.capacity() - scheduler_.parts().locked()) / 8 / part));
}

std::optional<std::string> Runtime::pin(const void* address, std::size_t size) {
  if (!owns(address)) return std::nullopt;
  Lock lock = enter();
  Bytes more;
  for (const Item& item : memory_.blocks().overlapping(address, size)) {
    if (!scheduler_.is_locked(item.part)) more += item.size;
  }
  allowance_.renew();
  if (std::optional<std::string> message = allowance_.shortfall(more)) return message;
  // The kernel lends no page of a DAX file to a device for long.
  for (const Item& item : memory_.blocks().overlapping(address, size)) {
    scheduler_.keep_near(item.part);
    if (scheduler_.state(item.part) == PartState::kInPlace) {
      return "memory cannot be pinned or protected while a system call is using it in a far tier. "
             "Pin it before that call.";
    }
  }
  acquire(lock, address, size, true);
  for (const Item& item : memory_.blocks().overlapping(address, size)) {
    scheduler_.pin(item.part);
    BlockTable::Part& part = memory_.blocks()[item.part];
    part.lent = part.block->origin == Origin::kMalloc;
  }
  return std::nullopt;
}

std::optional<std::string> Runtime::cede_protection(const void* address, std::size_t size) {
  if (std::optional<std::string> refusal = pin(address, size)) return refusal;
  const Lock lock = enter();
  for (const Item& item : memory_.blocks().overlapping(address, size)) {
    memory_.blocks()[item.part].ceded = true;
  }
  return std::nullopt;
}

void Runtime::lift_protection(const void* address, std::size_t size) {
  const Lock lock = enter();
  auto* begin = static_cast<std::byte*>(const_cast<void*>(address));
  for (const Item& item : memory_.blocks().overlapping(address, size)) {
    const BlockTable::Part& part = memory_.blocks()[item.part];
    if (!part.ceded) continue;
    os::protect({std::max(begin, part.range.data()),
                 std::min(begin + size, part.range.data() + part.range.size())},
                os::Access::kWrite);
  }
}

void Runtime::acquire(Lock& lock, const void* address, std::size_t size, bool write) {
  reach(lock, address, size, Runner::kDeputy);
  const std::span<const Item> items = memory_.blocks().overlapping(address, size);
  for (const Item& item : items) scheduler_.lock(item.part);
  for (const Item& item : items) {
    if (!scheduler_.visits().knows(item.part)) continue;
    scheduler_.read_ahead(note_visit(item.part, write));
  }
  if (!items.empty()) {
    const PartId first = items.front().part;
    scheduler_.reached(first, place_in(memory_.blocks()[first], address), Bytes::of(size));
  }
  await(lock, address, size, write, true);
}

// The parts are looked up afresh after each wait, in case another thread has freed them.
void Runtime::await(Lock& lock, const void* address, std::size_t size, bool write, bool whole) {
  const auto ready = [&](const Item& item) {
    if (!scheduler_.is_locked(item.part)) return true;
    if (!is_readable(scheduler_.state(item.part))) return false;
    return !write || memory_.frozen().thaw(item.part, whole ? nullptr : address,
                                           [this] { return room_for_copies(); });
  };
  settle();
  const auto first_missing = [&] {
    const std::span<const Item> items = memory_.blocks().overlapping(address, size);
    const auto found = std::ranges::find_if_not(items, ready);
    return found == items.end() ? std::nullopt : std::optional(found->part);
  };
  if (const std::optional<PartId> missing = first_missing()) {
    wait(lock, [&] { return !first_missing(); }, missing);
  }
  for (const Item& item : memory_.blocks().overlapping(address, size)) {
    disarm(item.part);
    if (!write || !scheduler_.is_locked(item.part)) continue;
    if (!is_writable(scheduler_.state(item.part))) {
      scheduler_.modify(item.part);
    } else if (memory_.blocks()[item.part].guarded) {
      memory_.unprotect(item.part);
    }
  }
}

}  // namespace tierline
