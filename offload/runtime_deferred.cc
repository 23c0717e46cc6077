// Work that is put off until its result is needed. Its operands' parts go backstage, to addresses
// that the job does not know. So every access of the job's faults, and none sees the work half
// done. A part comes back only when the job reaches for it, which it never does for most optimizer
// state.
#include <algorithm>
#include <ranges>

#include "tierline/allocator/os/threads.h"
#include "tierline/offload/libc/fault_handler.h"
#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

Range range_of(const TierlineOperand& operand) {
  return {static_cast<std::byte*>(const_cast<void*>(operand.address)), operand.size};
}

}  // namespace

bool Runtime::pressed() {
  const Lock lock = enter();
  return scheduler_.pressed();
}

bool Runtime::defer(std::uint64_t id, std::span<TierlineOperand> operands, TierlineDeferred run) {
  auto named = operands | std::views::filter(&TierlineOperand::address);
  Lock lock = enter();
  do {
    if (forking_) wait_for_others(lock, [this] { return !forking_; });
    if (!std::ranges::all_of(named, [this](const auto& each) { return can_go_backstage(each); })) {
      return false;
    }
  } while (!std::ranges::all_of(named, [&](const auto& each) { return go_backstage(lock, each); }));

  deferred_[id] = {.operands = {std::from_range, named}, .run = run};
  BlockTable& blocks = memory_.blocks();
  for (TierlineOperand& operand : named) {
    Block& block = *blocks.find(operand.address);
    ++block.keepers;
    for (const Item& item : blocks.overlapping(operand.address, operand.size)) {
      blocks[item.part].awaited.push_back(id);
    }
    operand.address = &block.backstage[range_of(operand).data() - block.range.data()];
  }
  if (!threads_->deputy.joinable()) {
    threads_->deputy = os::start_service_thread("tierline-deputy", [this] { run_errands(); });
  }
  return true;
}

bool Runtime::can_go_backstage(const TierlineOperand& operand) {
  BlockTable& blocks = memory_.blocks();
  Block* block = blocks.find(operand.address);
  const auto stays = [&](const Item& item) {
    return scheduler_.is_locked(item.part) || !blocks[item.part].frozen.empty();
  };
  // A slab's cells are given out again without a word to the runtime.
  return block != nullptr && block->origin != Origin::kSlab &&
         contains(block->range, &range_of(operand).back()) &&
         std::ranges::none_of(blocks.overlapping(operand.address, operand.size), stays) &&
         memory_.give_backstage(*block);
}

bool Runtime::go_backstage(Lock& lock, const TierlineOperand& operand) {
  if (const std::optional<std::uint64_t> earlier = earlier_work(range_of(operand), false)) {
    finish(lock, *earlier, Runner::kCaller);
    return false;
  }
  std::optional<PartId> busy;
  for (const Item& item : memory_.blocks().overlapping(operand.address, operand.size)) {
    if (memory_.blocks()[item.part].is_backstage()) continue;
    if (is_being_written(scheduler_.state(item.part))) {
      busy = item.part;
    } else {
      memory_.relocate(item.part, scheduler_.state(item.part));
    }
  }
  if (busy) wait(lock, [&] { return !is_being_written(scheduler_.state(*busy)); });
  return !busy;
}

std::optional<std::uint64_t> Runtime::earlier_work(Range range, bool writers_only) {
  const auto conflicts = [&](const TierlineOperand& each) {
    return (each.written || !writers_only) && overlap(range_of(each), range);
  };
  for (const Item& item : memory_.blocks().overlapping(range.data(), range.size())) {
    for (const std::uint64_t id : memory_.blocks()[item.part].awaited) {
      if (std::ranges::any_of(deferred_.at(id).operands, conflicts)) return id;
    }
  }
  return std::nullopt;
}

void Runtime::end_deferred(std::uint64_t id) {
  const Lock lock = enter();
  BlockTable& blocks = memory_.blocks();
  const auto ended = deferred_.extract(id);
  for (const TierlineOperand& operand : ended.mapped().operands) {
    for (const Item& item : blocks.overlapping(operand.address, operand.size)) {
      std::erase(blocks[item.part].awaited, id);
    }
    Block& block = *blocks.find(operand.address);
    if (--block.keepers == 0 && block.doomed) destroy(block);
  }
  settle();
}

void Runtime::finish_deferred() {
  Lock lock = enter();
  while (!deferred_.empty()) finish(lock, deferred_.begin()->first, Runner::kDeputy);
}

void Runtime::reach(const void* address, std::size_t size) {
  Lock lock = enter();
  reach(lock, address, size, Runner::kCaller);
}

void Runtime::reach(Lock& lock, const void* address, std::size_t size, Runner runner) {
  BlockTable& blocks = memory_.blocks();
  // After each wait the block is looked up afresh, in case another thread has freed it.
  for (const Block* block = blocks.find(address);
       block != nullptr && !block->backstage.empty() && contains(block->range, address);
       block = blocks.find(address)) {
    std::optional<PartId> left;
    for (const Item& item : blocks.overlapping(address, size)) {
      const PartState state = scheduler_.state(item.part);
      if (!blocks[item.part].is_backstage()) continue;
      if (blocks[item.part].awaited.empty() && !is_being_written(state)) {
        memory_.relocate(item.part, state);
      } else if (!left) {
        left = item.part;
      }
    }
    if (!left) return;
    if (blocks[*left].awaited.empty()) {
      wait(lock, [&] { return !is_being_written(scheduler_.state(*left)); });
    } else {
      finish(lock, blocks[*left].awaited.front(), runner);
    }
  }
}

// Work whose results have all been freed would keep them for good.
void Runtime::finish_writers(Lock& lock, const Block& block) {
  if (block.backstage.empty()) return;
  while (const std::optional<std::uint64_t> id = earlier_work(block.range, true)) {
    finish(lock, *id, Runner::kDeputy);
  }
}

void Runtime::finish(Lock& lock, std::uint64_t id, Runner runner) {
  if (runner == Runner::kDeputy) {
    threads_->errands.push_back(id);
    threads_->wake_deputy.notify_one();
  } else {
    const TierlineDeferred run = deferred_.at(id).run;
    lock.unlock();
    run(id);
    lock.lock();
  }
  wait_for_others(lock, [&] { return !deferred_.contains(id); });
}

void Runtime::run_errands() {
  libc::unblock_faults();
  Lock lock(mutex_);
  while (true) {
    threads_->wake_deputy.wait(lock, [this] { return stopping_ || !threads_->errands.empty(); });
    if (stopping_) return;
    const std::uint64_t id = threads_->errands.front();
    threads_->errands.pop_front();
    if (deferred_.contains(id)) finish(lock, id, Runner::kCaller);
  }
}

}  // namespace tierline
