#include "tierline/offload/host_memory.h"

#include <algorithm>
#include <chrono>
#include <format>
#include <ranges>
#include <tuple>
#include <utility>

#include "tierline/allocator/machine.h"
#include "tierline/allocator/os/seam.h"

namespace tierline {
namespace {

// A block is never so large that its table entries alone would be a burden.
constexpr std::int64_t kMostPartsPerBlock = 1 << 17;

void say_emulated(const Tier& tier) {
  os::say(tier.name() +
          (tier.traits().kind == TierKind::kPmem
               ? " is not DAX, so persistent memory is emulated: copies go to its "
                 "drive, and parts used in place lie in the page cache, outside --ram."
               : " is the job's own, so far memory is emulated: what lies there is "
                 "ordinary DRAM, outside --ram."));
}

}  // namespace

HostMemory::HostMemory(Geometry geometry, std::mutex& mutex, Owner owner)
    : geometry_(geometry),
      // A frame and the gap after it are two mappings. A quarter of the limit is left to the job.
      most_frames_(os::mapping_limit() * 3 / 8),
      machine_size_(machine_memory().total),
      mutex_(mutex),
      owner_(std::move(owner)),
      dram_(arena_, geometry),
      blocks_(arena_, geometry),
      transfers_(std::make_unique<Transfers>(mutex, [this](Transfer& done) { finish(done); })) {}

void HostMemory::use_tiers(std::vector<std::unique_ptr<Tier>> tiers) {
  while (!links_.empty() && links_.back().written == Bytes()) links_.pop_back();
  first_open_link_ = links_.size();
  const auto is_far = [](const std::unique_ptr<Tier>& tier) { return tier->traits().is_far(); };
  stripes_.open(first_open_link_, tiers.size(), std::ranges::count_if(tiers, is_far));
  has_far_tier_ = has_far_tier_ || std::ranges::any_of(tiers, is_far);
  for (std::unique_ptr<Tier>& tier : tiers) links_.push_back({.tier = std::move(tier)});
}

std::vector<std::string> HostMemory::tier_names() const {
  std::vector<std::string> names{"mapped files"};
  for (const Link& each : links_) names.push_back(each.tier->name());
  return names;
}

std::vector<TierTraits> HostMemory::tier_traits() const {
  std::vector<TierTraits> traits(1);
  for (const Link& each : links_) traits.push_back(each.tier->traits());
  return traits;
}

std::vector<double> HostMemory::tier_speeds() const {
  std::vector<double> speeds{0};
  for (std::size_t at = 0; at < links_.size(); ++at) speeds.push_back(stripes_.watch(at).average());
  return speeds;
}

HostMemory::Created HostMemory::create(Bytes size, Origin origin, bool blank) {
  if (size <= Bytes() || size / geometry_.part > kMostPartsPerBlock || !could_hold(size)) return {};
  const Bytes footprint = geometry_.footprint(size);
  if (const std::optional<Range> shelved = blank ? std::nullopt : dram_.unshelve(footprint)) {
    return {&blocks_.add(*shelved, size, origin), PartState::kDirty};
  }
  const std::optional<Range> range = dram_.frames() < most_frames_ || size >= geometry_.frame
                                         ? arena_.take(footprint)
                                         : std::nullopt;
  if (!range) return {};
  Block& block = blocks_.add(*range, size, origin);
  block.zeroed = blank;
  return {&block, PartState::kEmpty};
}

bool HostMemory::could_hold(Bytes size) {
  if (size <= machine_size_) return true;
  Bytes room = machine_size_;
  for (std::size_t at = first_open_link_; at < links_.size(); ++at) room += links_[at].tier->room();
  return size <= room;
}

void HostMemory::retire(Block& block, bool intact) {
  blocks_.unlist(block);
  const auto any = [&](auto property) {
    return std::ranges::any_of(block.parts,
                               [&](const Item& item) { return property(blocks_[item.part]); });
  };
  block.shelved = intact && !any([](const BlockTable::Part& part) {
                    return !part.recyclable() || part.is_backstage() || part.in_place;
                  });
  if (block.shelved &&
      any([](const BlockTable::Part& part) { return part.copy || part.guarded; })) {
    os::protect(block.range, os::Access::kWrite);
  }
}

bool HostMemory::give_backstage(Block& block) {
  if (!block.backstage.empty()) return true;
  const std::optional<Range> range = arena_.take(Bytes::of(block.range.size()));
  if (range) blocks_.add_backstage(block, *range);
  return range.has_value();
}

void HostMemory::relocate(PartId id, PartState state) {
  BlockTable::Part& part = blocks_[id];
  Range from = part.block->range;
  Range to = part.block->backstage;
  if (part.is_backstage()) std::swap(from, to);
  const Range place = to.subspan(part.range.data() - from.data(), part.range.size());
  if (part.in_place) {
    part.copy->unmap(part.range);
    part.copy->map(place);
  } else if (is_readable(state)) {
    const bool writable = is_writable(state) && !part.guarded;
    dram_.move(part.range, place, writable ? os::Access::kWrite : os::Access::kRead);
  }
  part.range = place;
}

Duration HostMemory::now() { return std::chrono::steady_clock::now().time_since_epoch(); }

void HostMemory::back(PartId id) { dram_.back(blocks_[id].range, blocks_[id].block->zeroed); }

void HostMemory::unprotect(PartId id) {
  frozen_.open(id);
  if (!blocks_[id].in_place) blocks_[id].copy.reset();
}

void HostMemory::evict(PartId id) {
  if (blocks_[id].in_place) return unmap(blocks_[id]);
  blocks_[id].guarded = false;
  release_frames(blocks_[id]);
}

HostMemory::Reserved HostMemory::reserve(Bytes size) {
  for (const std::size_t at : stripes_.order(size)) {
    Link& link = links_[at];
    std::shared_ptr<Extent> extent = link.tier->reserve(size);
    if (!extent) {
      owner_.drop_copies();
      extent = link.tier->reserve(size);
    }
    link.full = !extent;
    if (!extent) {
      stripes_.had_no_room(at);
      continue;
    }
    if (link.written == Bytes() && link.tier->traits().emulated) say_emulated(*link.tier);
    link.written += size;
    stripes_.took(at, size);
    return {static_cast<TierId>(at + 1), std::move(extent)};
  }
  fail_for_space();
}

void HostMemory::stop_growing() {
  for (Link& each : links_) {
    if (each.written > Bytes()) each.tier->stop_growing();
  }
}

TierId HostMemory::start_write(PartId id) {
  BlockTable::Part& part = blocks_[id];
  const Bytes size = Bytes::of(part.range.size());
  const auto [tier, extent] = reserve(size);
  part.copy = extent;
  os::protect(part.range, os::Access::kRead);
  const std::size_t link = index(tier) - 1;
  if (index(id) >= copies_.size()) copies_.resize(index(id) + 1);
  copies_[index(id)] = {
      .extent = extent,
      .link = link,
      .ticket = stripes_.watch(link).start(now(), LinkWatch::Direction::kWrite, size)};
  transfers_->start({.part = id,
                     .extent = part.copy,
                     .from = part.range,
                     .cpus = links_[link].tier->traits().cpus});
  return tier;
}

void HostMemory::start_read(PartId id) {
  const BlockTable::Part& part = blocks_[id];
  const Bytes size = Bytes::of(part.range.size());
  Transfer transfer{.part = id, .extent = part.copy, .into = dram_.stage(size)};
  if (Copy* copy = copy_of(id, part.copy)) {
    copy->ticket = stripes_.watch(copy->link).start(now(), LinkWatch::Direction::kRead, size);
    transfer.cpus = links_[copy->link].tier->traits().cpus;
  }
  transfers_->start(std::move(transfer));
}

bool HostMemory::take_in(PartId id, bool spent) {
  const bool keeps = keeps_copy(id, spent);
  dram_.install(std::exchange(arrived_, {}), blocks_[id].range,
                keeps ? os::Access::kRead : os::Access::kWrite);
  return keeps;
}

bool HostMemory::keeps_copy(PartId id, bool spent) {
  BlockTable::Part& part = blocks_[id];
  if (!part.frozen.empty()) return true;
  if (std::exchange(part.misplaced, false) && far_has_room()) return false;
  const Copy* copy = copy_of(id, part.copy);
  // Write protection would only have to be lifted again, and each change interrupts every core.
  return copy == nullptr || !(spent || stripes_.is_worth_leaving(copy->link));
}

HostMemory::Copy* HostMemory::copy_of(PartId id, const std::shared_ptr<Extent>& extent) {
  const bool known = index(id) < copies_.size() && copies_[index(id)].extent.lock() == extent;
  return known ? &copies_[index(id)] : nullptr;
}

void HostMemory::measure(const Copy& copy, const Transfer& transfer) {
  LinkWatch& watch = stripes_.watch(copy.link);
  if (transfer.refused) return watch.cancel(now(), copy.ticket);
  const std::optional<LinkWatch::Drop> drop = watch.finish(now(), copy.ticket, transfer.in_tier);
  // Far memory is as fast as the job leaves the cores and the bus to it.
  if (!drop || links_[copy.link].tier->traits().is_far()) return;
  const auto text = [](double speed) { return Bytes(static_cast<std::int64_t>(speed)).str(); };
  os::say(std::format("{} {} have slowed from {}/s to {}/s. {}",
                      drop->direction == LinkWatch::Direction::kRead ? "reads from" : "writes to",
                      links_[copy.link].tier->name(), text(drop->usual), text(drop->now),
                      links_.size() - first_open_link_ > 1
                          ? "The spill folders now share the traffic by their speeds."
                          : "Check the drive, or add another with --spill."));
}

void HostMemory::finish(Transfer& transfer) {
  if (const Copy* copy = copy_of(transfer.part, transfer.extent)) measure(*copy, transfer);
  if (transfer.refused) stop_growing();
  arrived_ = std::move(transfer.into);
  transfer.extent.reset();
  owner_.transferred(transfer.part, transfer.refused);
}

void HostMemory::dispose(PartId id, bool resident) {
  if (resident && !blocks_[id].block->shelved) release_frames(blocks_[id]);
  const std::unique_ptr<Block> block = blocks_.remove(id);
  if (!block) return;
  if (!block->backstage.empty()) arena_.give(block->backstage);
  if (block->shelved) {
    dram_.shelve(block->range);
  } else {
    arena_.give(block->range);
  }
}

void HostMemory::release_frames(BlockTable::Part& part) {
  if (std::exchange(part.inherited, false)) inherited_ -= Bytes::of(part.range.size());
  if (part.recyclable()) {
    dram_.unback(part.range);
  } else {
    dram_.discard(part.range);
  }
  part.shared = false;
}

void HostMemory::fail_for_space() {
  Bytes live = lent_;
  blocks_.for_each(
      [&](PartId, const BlockTable::Part& part) { live += Bytes::of(part.range.size()); });
  std::vector<std::string> names = tier_names();
  names.erase(names.begin(), names.begin() + 1 + static_cast<std::ptrdiff_t>(first_open_link_));
  if (names.empty()) {
    throw Error(
        "the job has outgrown its memory, and this machine has no local folder to spill to. "
        "Name one with --spill, or raise --ram.");
  }
  throw Error(std::format(
      "no space is left to spill to in {}. The job needs up to {} there so far. "
      "Free some space, add a folder with --spill, or raise --ram.",
      std::string(std::from_range, std::views::join_with(names, std::string_view(" and "))),
      live.str()));
}

void HostMemory::before_fork(const std::vector<PartId>& shared) {
  os::set_inherited(arena_.whole(), false);
  for (const PartId id : shared) {
    os::set_inherited(blocks_[id].range, true);
    blocks_[id].shared = true;
  }
}

void HostMemory::after_fork_in_parent() {
  os::set_inherited(arena_.whole(), true);
  for_child_.clear();
}

void HostMemory::after_fork_in_child(const std::vector<PartId>& shared) {
  std::vector<Range> kept;
  inherited_ = {};
  blocks_.for_each([](PartId, BlockTable::Part& part) { part.inherited = false; });
  for (const PartId id : shared) {
    kept.push_back(blocks_[id].range);
    blocks_[id].inherited = true;
    inherited_ += Bytes::of(blocks_[id].range.size());
  }
  std::ranges::sort(kept, {}, [](Range range) { return range.data(); });
  kept.push_back(arena_.whole().last(0));
  std::byte* hole = arena_.whole().data();
  for (const Range range : kept) {
    if (range.data() > hole) os::clear({hole, range.data()});
    hole = range.data() + range.size();
  }
  dram_.forget_spare();
  frozen_.forget();
  leave_places_in_child();
  for (Link& each : links_) each.tier->detach_from_parent();
  // The parent's threads do not exist here, so their pool can be neither used nor destroyed.
  std::ignore = std::exchange(transfers_, std::make_unique<Transfers>(
                                              mutex_, [this](Transfer& done) { finish(done); }))
                    .release();
}

}  // namespace tierline
