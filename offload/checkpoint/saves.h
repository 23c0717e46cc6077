// A process's saves: at most two under way, which end in order, and the failures that the user has
// not been given. Any thread may call. Failures throw Error.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "tierline/offload/checkpoint/known_shards.h"
#include "tierline/offload/checkpoint/portions.h"
#include "tierline/offload/checkpoint/shard_writer.h"
#include "tierline/offload/checkpoint_api.h"

namespace tierline {

class Runtime;

// How a save has ended, once it has.
struct SaveOutcome {
  pid_t process = 0;
  bool ended = false;
  std::optional<std::string> failure;
  Bytes size;
  SaveFigures figures;
  Duration time{};
  std::unique_ptr<Portion> portion;
};

enum class SaveKind : std::uint8_t { kCheckpoint, kPortion };

// `runtime` may be null. It must outlive the save.
std::shared_ptr<SaveOutcome> start_save(const TierlineSaveRequest& request, Runtime* runtime,
                                        SaveKind kind = SaveKind::kCheckpoint);
// Of a portion, only these views are needed.
void narrow_save(const SaveOutcome& save, std::span<const std::size_t> views);
// Throws its failure.
void await_save(const SaveOutcome& save);
void acknowledge(const SaveOutcome& save);

// As tierline_commit_portions.
void commit_save(const TierlineSaveRequest& request);

// For those that are under way now.
void await_saves();
// Throws the failures that have not been acknowledged, which acknowledges them.
void raise_unseen_failures();

KnownShards& known_shards();

}  // namespace tierline
