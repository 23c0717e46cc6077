#include "tierline/offload/block_table.h"

#include <algorithm>

namespace tierline {

BlockTable::BlockTable(const Arena& arena, Geometry geometry)
    : arena_(arena),
      part_size_(geometry.part),
      slots_(os::map_table(Bytes::of(sizeof(void*)) * (arena.size() / kHugePage))) {}

BlockTable::~BlockTable() {
  for_each([this](PartId id, Part&) { remove(id); });
  os::unmap(slots_);
}

Block& BlockTable::add(Range range, Bytes size, Origin origin) {
  // Owned by its parts together: `remove` hands it back with the last of them.
  auto* block = new Block{.range = range, .size = size, .origin = origin};
  for (std::size_t at = 0; at < range.size(); at += part_size_.size()) {
    const PartId id = ids_.take();
    if (index(id) >= parts_.size()) parts_.resize(index(id) + 1);
    const Range part = range.subspan(at, std::min(part_size_.size(), range.size() - at));
    (*this)[id] = {.block = block, .range = part};
    block->parts.push_back({.part = id, .size = Bytes::of(part.size())});
  }
  block->parts_left = block->parts.size();
  list(range, block);
  return *block;
}

void BlockTable::add_backstage(Block& block, Range range) {
  block.backstage = range;
  list(range, &block);
}

void BlockTable::unlist(Block& block) {
  list(block.range, nullptr);
  list(block.backstage, nullptr);
}

std::unique_ptr<Block> BlockTable::remove(PartId id) {
  Block* block = (*this)[id].block;
  (*this)[id] = {};
  ids_.give(id);
  return std::unique_ptr<Block>(--block->parts_left == 0 ? block : nullptr);
}

Block* BlockTable::find(const void* address) const {
  if (!arena_.contains(address)) return nullptr;
  Block* block = slot(address).load(std::memory_order_acquire);
  const bool inside =
      block != nullptr && (contains(block->range, address) || contains(block->backstage, address));
  return inside ? block : nullptr;
}

std::span<const Item> BlockTable::overlapping(const void* address, std::size_t size) const {
  const Block* block = find(address);
  if (block == nullptr || size == 0) return {};
  const Range range = contains(block->range, address) ? block->range : block->backstage;
  const auto begin =
      static_cast<std::size_t>(static_cast<const std::byte*>(address) - range.data());
  const std::size_t last = begin + std::min(size, block->range.size() - begin) - 1;
  const std::size_t first_part = begin / part_size_.size();
  return std::span(block->parts).subspan(first_part, (last / part_size_.size()) - first_part + 1);
}

std::atomic_ref<Block*> BlockTable::slot(const void* address) const {
  return std::atomic_ref(
      reinterpret_cast<Block**>(slots_.data())[arena_.offset_of(address) / kHugePage]);
}

void BlockTable::list(Range range, Block* block) {
  for (std::size_t at = 0; at < range.size(); at += kHugePage.size()) {
    slot(&range[at]).store(block, std::memory_order_release);
  }
}

}  // namespace tierline
