#include "tierline/offload/frozen_frames.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tierline {
namespace {

std::byte* start_of(const std::shared_ptr<FrozenFrame>& frame) { return frame->range.data(); }

void hurry(FrozenFrame& frame) {
  if (std::exchange(frame.hurried, true)) return;
  for (const Claimant* claimant : frame.claimants) (*claimant)(frame.range);
}

}  // namespace

std::uint64_t FrozenFrames::claim(PartId id, PartState state, Range wanted,
                                  const Claimant& claimant,
                                  std::vector<std::shared_ptr<FrozenFrame>>& frames) {
  BlockTable::Part& part = blocks_[id];
  if (part.version == 0 && is_writable(state)) {
    os::protect(part.range, os::Access::kRead);
    part.guarded = true;
  }
  for (std::size_t at = 0; at < part.range.size(); at += frame_size_.size()) {
    const Range range =
        part.range.subspan(at, std::min(frame_size_.size(), part.range.size() - at));
    if (!overlap(range, wanted)) continue;
    const auto place = std::ranges::lower_bound(part.frozen, range.data(), {}, start_of);
    if (place != part.frozen.end() && start_of(*place) == range.data()) {
      frames.push_back(*place);
    } else {
      frames.push_back(std::make_shared<FrozenFrame>(id, range, state != PartState::kEmpty));
      if (frames.back()->live) part.frozen.insert(place, frames.back());
    }
    frames.back()->claimants.push_back(&claimant);
  }
  // An empty part gets writable frames without a fault.
  if (state == PartState::kEmpty) return ++versions_;
  if (part.version == 0) part.version = ++versions_;
  return part.version;
}

void FrozenFrames::release(FrozenFrame& frame, const Claimant& claimant) {
  std::erase(frame.claimants, &claimant);
  if (!frame.claimants.empty()) return;
  if (frame.live) {
    std::erase_if(blocks_[frame.part].frozen, [&](const auto& each) { return &*each == &frame; });
  }
  if (with_copy_.erase(&frame) > 0) {
    dram_.unstage({frame.copy});
    copied_ -= Bytes::of(frame.copy.size());
  }
}

bool FrozenFrames::thaw(PartId id, const void* address, const std::function<Bytes()>& room) {
  BlockTable::Part& part = blocks_[id];
  bool thawed = true;
  for (const std::shared_ptr<FrozenFrame>& frame : part.frozen) {
    const Range written{static_cast<std::byte*>(const_cast<void*>(address)), 1};
    if (address != nullptr && !overlap(frame->range, written)) continue;
    if (frame->readers == 0 && room() >= Bytes::of(frame->range.size())) {
      set_aside(*frame);
    } else {
      thawed = false;
      hurry(*frame);
    }
  }
  std::erase_if(part.frozen, [](const auto& frame) { return !frame->live; });
  return thawed;
}

void FrozenFrames::set_aside(FrozenFrame& frame) {
  const Bytes size = Bytes::of(frame.range.size());
  frame.copy = dram_.stage(size).front();
  std::memcpy(frame.copy.data(), frame.range.data(), frame.range.size());
  frame.live = false;
  with_copy_.insert(&frame);
  copied_ += size;
}

void FrozenFrames::hurry_copies() {
  for (FrozenFrame* frame : with_copy_) hurry(*frame);
}

void FrozenFrames::open(PartId id) {
  BlockTable::Part& part = blocks_[id];
  part.version = 0;
  part.guarded = !part.frozen.empty();
  std::byte* from = part.range.data();
  const auto open_up_to = [&](std::byte* end) {
    if (end > from) os::protect({from, end}, os::Access::kWrite);
  };
  for (const std::shared_ptr<FrozenFrame>& frame : part.frozen) {
    open_up_to(frame->range.data());
    from = frame->range.data() + frame->range.size();
  }
  open_up_to(part.range.data() + part.range.size());
}

void FrozenFrames::forget() {
  for (const FrozenFrame* frame : std::exchange(with_copy_, {})) dram_.forget(frame->copy);
  copied_ = {};
  blocks_.for_each([](PartId, BlockTable::Part& part) {
    part.frozen.clear();
    part.block->keepers = 0;
  });
}

}  // namespace tierline
