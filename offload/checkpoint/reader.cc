#include "tierline/offload/checkpoint/reader.h"

#include <algorithm>
#include <cstring>
#include <format>
#include <mutex>
#include <ranges>
#include <system_error>
#include <utility>

#include "tierline/offload/checkpoint/checked_shard.h"
#include "tierline/offload/checkpoint/crew.h"
#include "tierline/offload/checkpoint/draft.h"
#include "tierline/offload/checkpoint/route.h"
#include "tierline/offload/checkpoint/series.h"
#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

// Runs `action`, which reads `what`, and explains its failure.
template <typename Action>
auto reading(const std::string& what, Action action) {
  try {
    return action();
  } catch (const std::system_error& error) {
    const int code = error.code().value();
    if (code == ENOENT) throw Damaged(std::format("{} is missing", what));
    if (code == ELOOP) {
      throw Damaged(
          std::format("{} is a link or not a plain file; copy the checkpoint with cp -rL", what));
    }
    const std::string message = std::format("cannot read {}: {}", what, error.code().message());
    if (code == EIO || code == EBADMSG || code == EUCLEAN) throw Damaged(message);
    throw Error(message + "; check its permissions");
  }
}

// The shard, and the tensor at `offset` of its file.
std::string name_of(const fs::path& folder, const ShardEntry& shard, Bytes offset = {}) {
  std::size_t at = 0;
  for (offset -= shard.header_size;
       at + 1 < shard.buffers.size() && offset >= shard.buffers[at].size; ++at) {
    offset -= shard.buffers[at].size;
  }
  return std::format("{} (tensor \"{}\")", (folder / shard.file).string(), shard.buffers[at].name);
}

[[noreturn]] void refuse_absent(const fs::path& folder) {
  const std::string start = std::format("there is no checkpoint at {}: ", folder.string());
  if (!fs::exists(folder)) throw Error(start + "no such folder; check the path");
  if (!fs::is_directory(folder)) {
    throw Error(start + "it is a file, and a checkpoint is the folder that was passed to save");
  }
  if (const std::vector<std::int64_t> steps = steps_in(folder); !steps.empty()) {
    throw Error(std::format("{}it is a series, whose last is {}; name that folder", start,
                            step_folder(folder, steps.front()).string()));
  }
  throw Error(std::format("{}it has no {}; name a folder that a save has finished writing", start,
                          kManifestName));
}

Manifest read_manifest(const os::UncachedFile& file, const fs::path& path) {
  const Bytes size = file.size();
  if (size > kLargestManifest) {
    throw Damaged(std::format("{} is damaged: it takes {}, and the limit is {}", path.string(),
                              size.str(), kLargestManifest.str()));
  }
  return parse_manifest(read_text(file, size, Scratch(std::min(size, kChunk)).range()), path);
}

void check_sizes(const fs::path& folder, const std::vector<ShardEntry>& shards) {
  for (const ShardEntry& shard : shards) {
    const Bytes expected = shard.header_size + shard.size();
    const Bytes size = reading(name_of(folder, shard),
                               [&] { return os::UncachedFile::open(folder / shard.file).size(); });
    if (size == expected) continue;
    throw Damaged(
        std::format("{} is {}: it has {} bytes and should have {}", name_of(folder, shard, size),
                    size < expected ? "cut short" : "too long", size.count(), expected.count()));
  }
}

}  // namespace

// One reading of every shard, a few chunks at a time on each thread.
class Reader::Pass {
 public:
  Pass(const Reader& reader, const std::vector<ShardEntry>& entries, const Places& places,
       Runtime* runtime, const std::function<void(Bytes)>& progress)
      : folder_(reader.folder_),
        in_place_(reader.in_place_),
        entries_(entries),
        places_(places),
        addresses_(places.addresses),
        runtime_(runtime),
        progress_(progress) {}

  std::vector<KnownShard> run() {
    std::int64_t chunks = 0;
    for (const ShardEntry& entry : entries_) chunks += entry.chunks();
    work_as_crew(
        runtime_, chunks,
        [this](Range scratch) {
          while (const std::optional<Task> task = next()) carry_out(*task, scratch);
        },
        [this] {
          const std::scoped_lock lock(mutex_);
          stopped_ = true;
        });
    for (std::size_t at = 0; at < entries_.size(); ++at) {
      known_[at].sums = shards_[at]->sums();
      Bytes offset = entries_[at].header_size;
      for (std::size_t buffer = 0; const BufferEntry& each : entries_[at].buffers) {
        if (buffer_checksum(known_[at].sums, buffer++) != each.checksum) {
          throw Damaged(name_of(folder_, entries_[at], offset) +
                        " is damaged: its checksum does not match");
        }
        offset += each.size;
      }
    }
    for (const std::shared_ptr<CheckedShard>& shard : shards_) shard->trust();
    return std::move(known_);
  }

 private:
  struct Task {
    const ShardEntry* entry = nullptr;
    std::shared_ptr<CheckedShard> shard;
    std::shared_ptr<os::UncachedFile> file;
    std::span<void* const> addresses;
    const MappedShard* mapped = nullptr;
    bool adopted = false;
    std::int64_t first = 0;  // Chunks.
    std::int64_t end = 0;
  };

  std::optional<Task> next() {
    const std::scoped_lock lock(mutex_);
    if (stopped_) return std::nullopt;
    if (last_.entry == nullptr || last_.end == last_.entry->chunks()) {
      if (shards_.size() == entries_.size()) return std::nullopt;
      const ShardEntry& entry = entries_[shards_.size()];
      last_ = reading(name_of(folder_, entry), [&] { return open(entry); });
    }
    last_.first = last_.end;
    last_.end = std::min(last_.first + (last_.adopted ? runtime_->part_size() / kChunk : 1),
                         last_.entry->chunks());
    if (progress_) progress_(read_ += last_.entry->chunk_size(last_.first));
    return last_;
  }

  Task open(const ShardEntry& entry) {
    const fs::path path = folder_ / entry.file;
    const os::FileStamp stamp = os::stamp(path);
    Task task{.entry = &entry,
              .shard = std::make_shared<CheckedShard>(entry, name_of(folder_, entry)),
              .file = std::make_shared<os::UncachedFile>(os::UncachedFile::open(path))};
    shards_.push_back(task.shard);
    known_.push_back({.stamp = stamp});
    if (addresses_.empty()) return task;
    task.addresses = addresses_.first(entry.buffers.size());
    addresses_ = addresses_.subspan(entry.buffers.size());
    if (const auto found = places_.mapped.find(task.addresses.front());
        found != places_.mapped.end()) {
      task.mapped = found->second.get();
      return task;
    }
    task.adopted =
        runtime_ != nullptr && entry.buffers.size() == 1 &&
        runtime_->adopt(task.addresses.front(), entry.size(), task.file->descriptor().number(),
                        entry.header_size, std::bind_front(CheckedShard::checking, task.shard));
    if (runtime_ == nullptr)
      os::prefer_huge_pages(task.addresses.front(), entry.buffers.front().size);
    return task;
  }

  static void check_header(const Task& task, Range scratch) {
    const std::string header = reading(task.shard->name(), [&] {
      return read_text(*task.file, task.entry->header_size, scratch);
    });
    if (checksum(header) == task.entry->header_checksum) return;
    throw Damaged(task.shard->name() + " is damaged: its header's checksum does not match");
  }

  static void check_in_place(const Task& task) {
    reading(task.shard->name(), [&] {
      task.mapped->visit(kChunk * task.first, task.entry->chunk_size(task.first),
                         [&](Range bytes) { task.shard->check(task.first, bytes); });
    });
  }

  void carry_out(const Task& task, Range scratch) {
    if (task.first == 0) check_header(task, scratch);
    if (task.mapped != nullptr) return check_in_place(task);
    if (task.adopted && !in_place_) runtime_->fetch_if_room(place(task, 0, task.first));
    for (std::int64_t chunk = task.first; chunk < task.end; ++chunk) {
      if (task.adopted && task.shard->has_read(chunk)) continue;
      const Bytes size = task.entry->chunk_size(chunk);
      const Range pages = scratch.first(size.round_up(kPage).size());
      const Bytes offset = task.entry->header_size + (kChunk * chunk);
      if (reading(task.shard->name(), [&] { return task.file->read(offset, {&pages, 1}); }) <
          size) {
        throw Damaged(task.shard->name() + " is cut short");
      }
      task.shard->check(chunk, pages.first(size.size()));
      if (task.adopted || task.addresses.empty()) continue;
      for (std::size_t buffer = 0;
           const Range piece : task.entry->pieces(pages.first(size.size()))) {
        store(piece, place(task, buffer++, chunk));
      }
    }
  }

  static std::byte* place(const Task& task, std::size_t buffer, std::int64_t chunk) {
    return static_cast<std::byte*>(task.addresses[buffer]) + (kChunk * chunk).size();
  }

  // These threads take no signals, and so no faults.
  void store(Range bytes, std::byte* to) {
    if (bytes.empty()) return;
    if (runtime_ != nullptr) runtime_->lock(to, bytes.size(), true);
    std::memcpy(to, bytes.data(), bytes.size());
    if (runtime_ != nullptr) runtime_->unlock(to, bytes.size());
  }

  const fs::path& folder_;
  bool in_place_;
  const std::vector<ShardEntry>& entries_;
  const Places& places_;
  std::span<void* const> addresses_;  // Of the shards that have not been opened.
  Runtime* runtime_;
  const std::function<void(Bytes)>& progress_;
  std::mutex mutex_;
  Task last_;
  Bytes read_;
  bool stopped_ = false;
  std::vector<std::shared_ptr<CheckedShard>> shards_;
  std::vector<KnownShard> known_;
};

Reader::Reader(const fs::path& folder, Check check) : folder_(folder) {
  reading(folder.string(), [&] {
    if (!fs::is_directory(folder) || !has_checkpoint_files(folder)) refuse_absent(folder);
    lock_.emplace(folder, os::FileLock::Kind::kShared);
  });
  const fs::path path = folder / kManifestName;
  reading(path.string(), [&] {
    os::UncachedFile file = os::UncachedFile::open(path);
    in_place_ = takes_mapping(chosen_route(), file.descriptor());
    manifest_ = read_manifest(file, path);
  });
  if (check == Check::kAllShards) check_sizes(folder, manifest_.shards);
  for (std::size_t first = 0; const ShardEntry& shard : manifest_.shards) {
    const bool is_large = shard.buffers.size() == 1 && shard.size() >= kSmallestBlock;
    if (in_place_ && is_large) mappable_[first] = &shard;
    first += shard.buffers.size();
  }
}

std::shared_ptr<MappedShard> Reader::map(std::size_t buffer) const {
  const auto found = mappable_.find(buffer);
  if (found == mappable_.end()) return nullptr;
  const ShardEntry& shard = *found->second;
  try {
    return MappedShard::open(os::UncachedFile::open(folder_ / shard.file).descriptor(), shard,
                             name_of(folder_, shard));
  } catch (const std::system_error&) {
    return nullptr;  // The load reads it instead, and explains what is wrong.
  }
}

void Reader::verify(const std::function<void(Bytes)>& progress) const {
  Pass(*this, manifest_.shards, {}, nullptr, progress).run();
}

std::vector<KnownShard> Reader::load(const Places& places, Runtime* runtime) const {
  return Pass(*this, manifest_.shards, places, runtime, {}).run();
}

void Reader::load_views(std::span<const std::size_t> views, const Allocate& allocate,
                        Runtime* runtime) const {
  const std::vector<bool> needed = manifest_.shards_under(views);
  std::vector<ShardEntry> entries;
  std::vector<std::size_t> buffers;
  for (std::size_t at = 0, first = 0; at < needed.size(); ++at) {
    const std::size_t end = first + manifest_.shards[at].buffers.size();
    if (needed[at]) {
      entries.push_back(manifest_.shards[at]);
      buffers.append_range(std::views::iota(first, end));
    }
    first = end;
  }
  check_sizes(folder_, entries);
  Pass(*this, entries, allocate(buffers), runtime, {}).run();
}

}  // namespace tierline
