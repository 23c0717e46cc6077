// The runtime's allocating calls.
#include <algorithm>

#include "tierline/allocator/mapped_file.h"
#include "tierline/offload/churn.h"
#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

// Slabs never move until they take this share of the budget: a job has few small tensors as a
// rule, uses them all the time, and would gain nothing.
constexpr std::int64_t kFixedSlabsPerBudget = 64;

// Announcing an operator costs a fraction of a microsecond, which matters only to a job whose
// tensors are small. It starts once this many allocations in a row come to this many bytes, each
// counted up to a limit so that one data set does not pass for many tensors.
constexpr std::int64_t kAllocationsWeighed = 256;
constexpr Bytes kWorthWatching = MiB(32);
constexpr Bytes kMostWeight = MiB(1);

thread_local bool leaves_empty = false;

}  // namespace

bool Runtime::leaving_empty(const std::function<bool()>& allocate) {
  leaves_empty = true;
  const bool result = allocate();
  leaves_empty = false;
  return result;
}

void* Runtime::allocate(Bytes size, bool zeroed, const CallSite* site) {
  const Lock lock = enter();
  const Block* block = create(size, Origin::kMalloc, zeroed);
  if (block == nullptr) return nullptr;
  if (site != nullptr) add_site(*block, *site);
  return block->range.data();
}

void Runtime::count_foreign(const void* address, Bytes size, const CallSite& site) {
  const Lock lock = enter();
  sites_.add(address, size, site);
}

void Runtime::forget_foreign(const void* address) {
  const Lock lock = enter();
  sites_.remove(address);
}

std::vector<SiteFigures> Runtime::call_sites(bool with_functions) {
  Lock lock = enter();
  std::vector<SiteFigures> sites = sites_.largest();
  lock.unlock();
  name_frames(sites, with_functions);
  return sites;
}

void* Runtime::allocate_tensor(Bytes size, ScopeId* scope, Phase phase, NameId module) {
  if (size <= Bytes()) return nullptr;
  if (!wants_operators()) weigh_allocation(size);
  if (size < kSmallestBlock && !churning()) return allocate_small(size, phase);
  const bool empty = leaves_empty;
  const Lock lock = enter();
  const Block* block = create(size, Origin::kTensor, empty, scope, phase, module);
  return block != nullptr ? block->range.data() : nullptr;
}

void* Runtime::map_file(int descriptor, Bytes offset, Bytes size) {
  const Lock lock = enter();
  const std::unique_ptr<MappedFile> file = MappedFile::open(descriptor, offset + size);
  if (!file) return nullptr;
  const Block* block = create(size, Origin::kFile, true);
  if (block == nullptr) return nullptr;
  for (const Item& item : block->parts) {
    memory_.blocks()[item.part].copy = file->extent(offset);
    offset += item.size;
  }
  watching_ = true;
  return block->range.data();
}

void Runtime::free(void* pointer) {
  Block* block = memory_.blocks().find(pointer);
  if (block == nullptr) throw Error("the job freed memory twice, or memory that it never had.");
  if (block->origin == Origin::kSlab && !small_heap_.free(block->slab, pointer)) return;

  Lock lock = enter();
  finish_writers(lock, *block);
  block->doomed = true;
  if (block->keepers == 0) destroy(*block);
}

void Runtime::destroy(Block& block) {
  count(block, -1);
  forget_uses(block);
  // The block itself may be gone before the event has been observed to its end.
  items_ = block.parts;
  memory_.retire(block, std::ranges::all_of(items_, [this](const Item& item) {
                   const PartState state = scheduler_.state(item.part);
                   return is_readable(state) && !is_in_flight(state);
                 }));
  observe({.kind = Event::Kind::kFree, .items = items_});
  settle();
}

Bytes Runtime::usable_size(const void* pointer) {
  const Block* block = memory_.blocks().find(pointer);
  const bool plain = block != nullptr && block->range.data() == pointer && block->mapped.empty() &&
                     (block->origin == Origin::kMalloc || block->origin == Origin::kFile);
  return plain ? Bytes::of(block->range.size()) : Bytes();
}

bool Runtime::movable(const void* address) {
  const Block* block = memory_.blocks().find(address);
  return block != nullptr && block->movable;
}

Block* Runtime::create(Bytes size, Origin origin, bool zeroed, ScopeId* scope, Phase phase,
                       NameId module) {
  if (origin != Origin::kMalloc) reporter_.claim(allowance_.ledger(), true, memory_.blocks());
  const auto [block, state] = memory_.create(size, origin, zeroed);
  if (block == nullptr) return nullptr;
  if (scope != nullptr && *scope == ScopeId::kNone) *scope = scopes_.take();
  observe({.kind = Event::Kind::kAllocate,
           .scope = scope != nullptr ? *scope : ScopeId::kNone,
           .phase = phase,
           .origin = origin,
           .items = block->parts},
          origin == Origin::kFile ? PartState::kStored : state, module);
  // Early enough that the steps are known by the time that memory runs short.
  if (scheduler_.parts().live() * 2 > allowance_.capacity()) watching_ = true;
  if (origin != Origin::kFile) settle();
  count(*block, 1);
  return block;
}

void* Runtime::allocate_small(Bytes size, Phase phase) {
  // Activations, gradients and optimizer state are each made in a phase of their own.
  const std::size_t group = index(phase);
  if (void* cell = small_heap_.allocate(size, group)) return cell;
  Lock lock = enter();
  Block* block = create(SmallHeap::slab_size(size), Origin::kSlab, false);
  if (block == nullptr) return nullptr;
  if ((fixed_slabs_ + block->size) * kFixedSlabsPerBudget <= allowance_.budget()) {
    fixed_slabs_ += block->size;
    block->movable = false;
    acquire(lock, block->range.data(), block->range.size(), true);
    scheduler_.pin(block->parts.front().part);
  }
  lock.unlock();
  return small_heap_.add(block->slab, block->range, size, group);
}

void Runtime::weigh_allocation(Bytes size) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const std::int64_t allocations = recent_allocations_.load(kRelaxed) + 1;
  const Bytes bytes = Bytes(recent_bytes_.load(kRelaxed)) + std::min(size, kMostWeight);
  if (bytes >= kWorthWatching) watching_ = true;
  const bool full = allocations == kAllocationsWeighed;
  recent_allocations_.store(full ? 0 : allocations, kRelaxed);
  recent_bytes_.store(full ? 0 : bytes.count(), kRelaxed);
}

void Runtime::count(const Block& block, std::int64_t sign) {
  if (!block.movable && sign < 0) fixed_slabs_ -= block.size;
  reporter_.count(block, sign, scheduler_.parts().holdings());
}

}  // namespace tierline
