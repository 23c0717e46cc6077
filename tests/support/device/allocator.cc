#include "allocator.h"

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "pool.h"
#include "streams.h"

namespace sim {
namespace {

using c10::CachingAllocator::Stat;

constexpr std::size_t kBlockUnit = 512;

std::atomic<std::size_t> capacity = std::size_t{8} << 30;
std::atomic<std::size_t> reserved_limit = SIZE_MAX;

void free_block(void* address);

}  // namespace

// Not final and not local to this file, so that no call is devirtualised: Tierline patches slots
// of the vtable.
class CachingAllocator : public c10::DeviceAllocator {
 public:
  CachingAllocator(bool expandable, std::size_t granule)
      : expandable_(expandable), granule_(granule) {
    for (int at = 0; at < 2 * kStreams; ++at) pools_.emplace_back(at % 2 == 0, expandable, granule);
  }

  c10::DataPtr allocate(std::size_t size) override {
    void* address = size == 0 ? nullptr : take(size);
    return {address, address, &free_block, kDevice};
  }

  void deallocate(void* address) {
    const std::scoped_lock lock(mutex_);
    auto node = live_.extract(address);
    TORCH_CHECK(node, "sim: invalid device pointer ", address);
    Block& block = node.mapped();
    for (Stat* stat : both(stats_.allocated_bytes, block.pool)) stat->decrease(block.span.size());
    if (block.uses.empty()) return recycle(block);
    for (Mark& use : block.uses) use = mark(use.stream);
    deferred_.push_back(std::move(block));
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    if (pointer.get() == nullptr || pointer.get_deleter() != &free_block) return;
    const std::scoped_lock lock(mutex_);
    const auto found = live_.find(pointer.get());
    TORCH_CHECK(found != live_.end(), "sim: invalid device pointer ", pointer.get());
    std::vector<Mark>& uses = found->second.uses;
    const auto id = static_cast<int>(stream.id());
    if (id == found->second.pool / 2 || std::ranges::count(uses, id, &Mark::stream) != 0) return;
    uses.push_back({.stream = id});
  }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    const std::scoped_lock lock(mutex_);
    release_cache();
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {
    const std::scoped_lock lock(mutex_);
    stats_.num_alloc_retries = stats_.num_ooms = 0;
    for_each_stat(&Stat::reset_accumulated);
  }

  void resetPeakStats(c10::DeviceIndex /*device*/) override {
    const std::scoped_lock lock(mutex_);
    for_each_stat(&Stat::reset_peak);
  }

  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex /*device*/) override {
    const std::scoped_lock lock(mutex_);
    const std::size_t total = capacity;
    return {total - std::min(total, reserved()), total};
  }

  [[nodiscard]] bool is_expandable() const { return expandable_; }
  [[nodiscard]] std::size_t page_size() const { return pools_[1].page(); }

  bool fits(std::size_t size, std::size_t most) {
    const std::scoped_lock lock(mutex_);
    return size <= granule_ / 2 || reserved() + size + (2 * page_size()) <= most ||
           std::ranges::any_of(pools_, [&](const Pool& pool) { return pool.largest() >= size; });
  }

  bool initialized() override { return true; }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &free_block; }

  void copy_data(void* to, const void* from, std::size_t size) const override {
    submit(current_stream(), {.name = "copy",
                              .accesses = {{to, size, true}, {from, size, false}},
                              .bytes = 2 * size,
                              .body = [=] { copy_bytes(to, from, size); }});
  }

 private:
  struct Block {
    int pool;
    Span span;
    std::vector<Mark> uses;  // On other streams. Once the block is freed, where they end.
  };

  static std::array<Stat*, 2> both(c10::CachingAllocator::StatArray& stats, int pool) {
    return {&stats[0], &stats[1 + (pool % 2)]};
  }

  void for_each_stat(void (Stat::*change)()) {
    for (auto* stats : {&stats_.allocated_bytes, &stats_.active_bytes, &stats_.reserved_bytes}) {
      for (Stat& stat : *stats) (stat.*change)();
    }
  }

  [[nodiscard]] std::size_t reserved() const { return stats_.reserved_bytes[0].current; }

  void* take(std::size_t size) {
    const std::size_t rounded = round_up(std::min(size, 2 * kAreaSize), kBlockUnit);
    const int pool = (2 * current_stream()) + (rounded <= granule_ / 2 ? 0 : 1);
    const std::scoped_lock lock(mutex_);
    recycle_deferred();
    std::optional<Span> span = take_or_grow(pool, rounded);
    if (!span) {
      ++stats_.num_alloc_retries;
      release_cache();
      span = take_or_grow(pool, rounded);
    }
    if (!span) ++stats_.num_ooms;
    TORCH_CHECK_WITH(OutOfMemoryError, span, "sim out of memory. Tried to allocate ", size,
                     " bytes, with ", stats_.allocated_bytes[0].current, " allocated and ",
                     reserved(), " reserved of ", std::min<std::size_t>(capacity, reserved_limit));
    for (Stat* stat : both(stats_.allocated_bytes, pool)) stat->increase(span->size());
    for (Stat* stat : both(stats_.active_bytes, pool)) stat->increase(span->size());
    void* address = area(pool) + span->begin;
    live_[address] = {pool, *span, {}};
    note_allocated(address, size, pool / 2);
    return address;
  }

  std::optional<Span> take_or_grow(int pool, std::size_t size) {
    if (const std::optional<Span> span = pools_[pool].take(size)) return span;
    const std::optional<Pool::Growth> growth = pools_[pool].plan_growth(size);
    // As in CUDA, the limit is checked against a fixed segment's size in either mode.
    if (!growth || reserved() + growth->new_bytes > capacity ||
        reserved() + pools_[pool].segment_for(size) > reserved_limit) {
      return std::nullopt;
    }
    pools_[pool].grow(*growth);
    note_mapped(growth->new_bytes / pools_[pool].page());
    for (Stat* stat : both(stats_.reserved_bytes, pool)) stat->increase(growth->new_bytes);
    return pools_[pool].take(size);
  }

  void recycle(const Block& block) {
    note_freed(area(block.pool) + block.span.begin, block.pool / 2);
    pools_[block.pool].give_back(block.span);
    for (Stat* stat : both(stats_.active_bytes, block.pool)) stat->decrease(block.span.size());
  }

  // CUDA polls events here. Polling would make addresses depend on real time and hide races, so
  // this behaves as CUDA does when the host is far ahead.
  void recycle_deferred() {
    std::erase_if(deferred_, [this](const Block& block) {
      const bool idle = std::ranges::all_of(block.uses, host_has_seen);
      if (idle) recycle(block);
      return idle;
    });
  }

  void release_cache() {
    ++stats_.num_sync_all_streams;
    for (const Block& block : deferred_) std::ranges::for_each(block.uses, synchronize);
    recycle_deferred();
    bool synchronized = false;
    for (int pool = 0; pool < 2 * kStreams; ++pool) {
      for (const Span span : pools_[pool].shrink()) {
        // cudaFree waits for the whole device, and an expandable segment for its own stream.
        if (expandable_) {
          synchronize(mark(pool / 2));
        } else if (!std::exchange(synchronized, true)) {
          synchronize_device();
        }
        note_mapped(span.size() / pools_[pool].page());
        discard(area(pool) + span.begin, span.size());
        for (Stat* stat : both(stats_.reserved_bytes, pool)) stat->decrease(span.size());
      }
    }
  }

  bool expandable_;
  std::size_t granule_;
  std::mutex mutex_;
  std::vector<Pool> pools_;  // For each stream, the small and then the large.
  std::unordered_map<void*, Block> live_;
  std::vector<Block> deferred_;
  c10::CachingDeviceAllocator::DeviceStats stats_;
};

namespace {

CachingAllocator* the_allocator = nullptr;

void free_block(void* address) {
  if (address != nullptr && !in_forked_child()) the_allocator->deallocate(address);
}

}  // namespace

void install_allocator(bool expandable, std::size_t granule) {
  // Never destroyed: tensors are freed until the very end of the process.
  the_allocator = new CachingAllocator(expandable, granule);
  c10::SetAllocator(kDevice.type(), the_allocator);
}

bool fits(std::size_t size, std::size_t most) { return the_allocator->fits(size, most); }

void set_capacity(std::size_t size) { capacity = size; }

std::size_t page_size() { return the_allocator->page_size(); }

void limit_reserved(std::size_t size) {
  reserved_limit = size - (the_allocator->is_expandable() ? std::min(size, page_size()) : 0);
}

}  // namespace sim
