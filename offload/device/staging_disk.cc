// Moves pieces between the arena and the disks.
#include <algorithm>
#include <chrono>

#include "tierline/offload/device/staging.h"

namespace tierline {
namespace {

constexpr int kDiskDepth = 4;

Duration now() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

void Staging::read(PartId id, Range into) {
  piece(id).pinned = into;
  piece(id).work = Work::kReading;
  reads_.waiting.push_back(id);
  start_transfers();
}

void Staging::write(PartId id, bool after_refusal) {
  Piece& written = piece(id);
  if (!written.extent) disk_.held += written.pages();
  disk_.peak = std::max(disk_.peak, disk_.held);
  written.extent = host_.reserve_copy(written.pages(), after_refusal);
  written.work = Work::kWriting;
  writes_.waiting.push_back(id);
  start_transfers();
}

void Staging::start_transfers() {
  for (Queue* queue : {&reads_, &writes_}) {
    for (; !queue->waiting.empty() && queue->under_way < kDiskDepth; queue->waiting.pop_front()) {
      const Piece& next = piece(queue->waiting.front());
      Transfer transfer{.part = queue->waiting.front(), .extent = next.extent};
      if (queue == &reads_) {
        transfer.into = {next.pinned};
        meter_.started(now());
      } else {
        transfer.from = next.pinned;
        transfer.prepare = [this, ticket = next.saved] { await(ticket, true); };
      }
      ++queue->under_way;
      transfers_.start(std::move(transfer));
    }
  }
}

void Staging::finish(Transfer& transfer) {
  Piece& moved = piece(transfer.part);
  if (moved.work == Work::kReading) {
    --reads_.under_way;
    disk_.read += moved.pages();
    meter_.finished(now(), moved.pages());
  } else {
    --writes_.under_way;
    moved.saved = 0;
    if (!transfer.refused) disk_.written += moved.pages();
  }
  moved.work = Work::kNone;
  if (moved.owners == 0) {
    discard(transfer.part);
  } else if (transfer.refused) {
    write(transfer.part, true);
  }
  start_transfers();
  progress_.notify_all();
}

}  // namespace tierline
