#include "tierline/offload/checkpoint/draft.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <set>
#include <system_error>
#include <vector>

#include "tierline/allocator/os/seam.h"
#include "tierline/offload/checkpoint/crew.h"
#include "tierline/offload/checkpoint/snapshot.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;
using LockKind = os::FileLock::Kind;

constexpr std::string_view kDraftPrefix = ".tierline-draft-";
// An empty draft may belong to a save that has yet to lock it.
constexpr auto kLifeOfEmptyDraft = std::chrono::hours(1);

std::vector<fs::path> shards_in(const fs::path& folder) {
  std::vector<fs::path> shards;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (is_shard_name(entry.path().filename().native())) shards.push_back(entry.path());
  }
  return shards;
}

// The manifest goes last, since its lock is what says whether a draft is dead.
void remove_draft(const fs::path& draft) {
  std::ranges::for_each(shards_in(draft), os::remove);
  os::remove(draft / kManifestName);
  os::remove(draft);
}

bool is_dead(const fs::path& draft) {
  const bool old =
      fs::file_time_type::clock::now() - fs::last_write_time(draft) > kLifeOfEmptyDraft;
  if (!fs::exists(draft / kManifestName)) return old;
  return (old || !shards_in(draft).empty()) &&
         os::FileLock(draft / kManifestName, LockKind::kExclusiveIfFree).held();
}

void remove_dead_drafts(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.path().filename().native().starts_with(kDraftPrefix)) continue;
    try {
      if (!entry.is_symlink() && is_dead(entry.path())) remove_draft(entry.path());
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // It has just been committed, or it is another user's.
    }
  }
}

void make_durable_folders(const fs::path& folder) {
  if (fs::is_directory(folder)) return;
  make_durable_folders(folder.parent_path());
  os::make_folder(folder);
  os::sync(folder.parent_path());
}

fs::path resolved(const fs::path& target) {
  const fs::path path = fs::weakly_canonical(target);
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace

Draft::Draft(const fs::path& target) : target_(resolved(target)) {
  std::random_device random;
  id_ = std::uniform_int_distribution<std::uint64_t>()(random);
  const bool exists = fs::exists(target_);
  if (exists && !fs::is_directory(target_)) {
    throw Error("a file of that name exists, and a checkpoint is a folder. Choose another path.");
  }
  // A target that exists may be a mount point, or the only place that can be written.
  const fs::path home = exists ? target_ : target_.parent_path();
  make_durable_folders(home);
  remove_dead_drafts(home);
  folder_ = home / fmt::format("{}{:016x}", kDraftPrefix, id_);
  os::make_folder(folder_);
  try {
    begin();
  } catch (const std::system_error&) {
    discard();
    throw;
  }
}

void Draft::begin() {
  manifest_ = os::UncachedFile::create(folder_ / kManifestName, {});
  alive_.emplace(folder_ / kManifestName, LockKind::kExclusive);
}

Draft::~Draft() { discard(); }

void Draft::discard() noexcept {
  try {
    for (std::size_t at = 0; at < moved_in_; ++at) os::remove(target_ / name(at));
    // NFS keeps a file that is open, under another name.
    manifest_.reset();
    alive_.reset();
    if (fs::exists(folder_)) remove_draft(folder_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a later save tries again.
  }
}

void Draft::commit(const Manifest& manifest) {
  const std::string text = to_json(manifest);
  const Bytes size = Bytes::of(text.size());
  if (size > kLargestManifest) {
    throw Error(fmt::format("its manifest would take {}, and the limit is {}. Save fewer values.",
                            size.str(), kLargestManifest.str()));
  }
  write_text(*manifest_, text, Scratch(std::min(size, kChunk)).range());
  manifest_->resize(size);
  manifest_->descriptor().sync();
  if (folder_.parent_path() == target_) return merge(manifest);

  os::sync(folder_);
  try {
    os::rename(folder_, target_);
  } catch (const std::system_error& error) {
    // Another save has come first.
    if (error.code() != std::errc::directory_not_empty && error.code() != std::errc::file_exists)
      throw;
    return merge(manifest);
  }
  os::sync(target_.parent_path());
}

void Draft::merge(const Manifest& manifest) {
  const os::FileLock lock(target_, LockKind::kExclusive);
  std::set<fs::path> own;
  for (; moved_in_ < manifest.shards.size(); ++moved_in_) {
    os::rename(folder_ / name(moved_in_), *own.insert(target_ / name(moved_in_)).first);
  }
  os::sync(target_);
  // On a network, a rename that reports a failure may have happened.
  moved_in_ = 0;
  os::rename(folder_ / kManifestName, target_ / kManifestName);
  os::sync(target_);
  try {
    for (const fs::path& shard : shards_in(target_)) {
      if (!own.contains(shard)) os::remove(shard);
    }
  } catch (const std::system_error& error) {
    os::say(fmt::format("saved {}, but cannot remove the earlier checkpoint's files there: {}",
                        target_.string(), error.code().message()));
  }
}

void remove_checkpoint(const fs::path& folder) {
  const os::FileLock lock(folder, LockKind::kExclusive);
  // Absent for good before it stops being whole.
  os::remove(folder / kManifestName);
  os::sync(folder);
  std::ranges::for_each(shards_in(folder), os::remove);
  remove_dead_drafts(folder);
  os::remove(folder);
}

bool has_checkpoint_files(const fs::path& folder) {
  return fs::exists(folder / kManifestName) || !shards_in(folder).empty();
}

}  // namespace tierline
