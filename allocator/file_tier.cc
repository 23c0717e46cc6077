#include "tierline/allocator/file_tier.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <format>
#include <string_view>
#include <system_error>
#include <tuple>
#include <utility>

#include "tierline/allocator/file_space.h"
#include "tierline/allocator/free_ranges.h"
#include "tierline/allocator/os/bus_errors.h"
#include "tierline/allocator/os/far_memory.h"

namespace tierline {
namespace {

std::string explain(std::string_view action, const Medium& medium, const std::error_code& error) {
  return std::format("cannot {} {}: {}. {}", action, medium.file, error.message(), medium.remedy);
}

std::string explain_bus_error(const Medium& medium) {
  return std::format(
      "cannot use {} in place: {}. {}", medium.file,
      medium.traits.kind == TierKind::kPmem
          ? "its file system is full, or its device has failed. One that copies on write, such as "
            "btrfs, needs free space for every store: leave some, with --pmem DIR:SIZE"
          : "it has a memory error",
      medium.remedy);
}

bool out_of_space(const std::error_code& error) {
  return error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG;
}

}  // namespace

struct FileTier::File {
  File(Medium in, Bytes limit, const OpenQuota& quota)
      : medium(std::move(in)), bytes(medium.create()), end(limit) {
    free.give(Bytes(), limit);
    if (!quota) return;
    space.emplace(quota, limit, [this](Bytes at, Bytes size) {
      const bool punched = bytes.punch(at, size);
      note_size();
      return punched;
    });
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (is_own()) os::count_on_node(nullptr, on_node);
  }

  void note_size() {
    if (medium.traits.kind == TierKind::kNode) os::count_on_node(&bytes.descriptor(), on_node);
  }

  // A forked child has its parent's files, for reading.
  [[nodiscard]] bool is_own() const { return getpid() == creator; }
  // What is mapped of it lies in the page cache.
  [[nodiscard]] bool is_cached() const {
    return medium.traits.kind == TierKind::kPmem && medium.traits.emulated;
  }

  Medium medium;
  os::UncachedFile bytes;
  std::shared_ptr<const std::string> bus_error =
      std::make_shared<std::string>(explain_bus_error(medium));
  pid_t creator = getpid();
  FreeRanges free;
  std::optional<FileSpace> space;
  Bytes end;
  Bytes grown_to;
  std::atomic<Bytes> on_node;
  std::atomic<Bytes> failed_at{end};        // The lowest offset at which a write found no space.
  std::optional<os::CountedAs> counted_as;  // Known from the first mapping on.
};

class FileTier::FileExtent final : public Extent {
 public:
  FileExtent(std::shared_ptr<File> file, Bytes offset, Bytes size)
      : file_(std::move(file)), offset_(offset), size_(size) {}
  FileExtent(const FileExtent&) = delete;
  FileExtent& operator=(const FileExtent&) = delete;
  ~FileExtent() override {
    // Nothing else takes dirty pages out of the cache without writing them.
    if (in_cache_ && file_->is_own()) std::ignore = file_->bytes.punch(offset_, size_);
    file_->free.give(offset_, size_);
    if (file_->space) file_->space->vacate(offset_, size_);
  }

  void read(Bytes offset, std::span<const Range> into) const override {
    try {
      if (file_->bytes.read(offset_ + offset, into) < size_of(into)) {
        throw std::system_error(ENODATA, std::generic_category());
      }
    } catch (const std::system_error& error) {
      throw Error(explain("read", file_->medium, error.code()));
    }
    if (in_cache_) file_->bytes.uncache(offset_ + offset, size_of(into));
  }

  void write(Range from) const override {
    try {
      file_->bytes.write(offset_, from);
    } catch (const std::system_error& error) {
      const std::string message = explain("write", file_->medium, error.code());
      if (!out_of_space(error.code())) throw Error(message);
      file_->failed_at = std::min(file_->failed_at.load(), offset_);
      throw TierFull(message);
    }
    file_->note_size();
  }

  // A store in place to shared storage would need space, and could not report that there is none.
  [[nodiscard]] bool share(Bytes offset, Bytes size, const os::UncachedFile& file,
                           Bytes at) const override {
    return !file_->medium.traits.is_far() && file.clone(at, file_->bytes, offset_ + offset, size);
  }

  [[nodiscard]] bool can_map() const override {
    return file_->medium.traits.is_far() && file_->is_own();
  }

  void map(Range at) override {
    const os::Descriptor& descriptor = file_->bytes.descriptor();
    if (!file_->counted_as) {
      file_->counted_as = file_->medium.traits.kind == TierKind::kNode ? os::CountedAs::kShared
                          : file_->is_cached() ? os::CountedAs::kFile
                                               : os::try_counting(descriptor, offset_, size_);
    }
    in_cache_ = file_->is_cached();
    os::explain_bus_errors(at, file_->bus_error);
    os::map_far(at, descriptor, offset_, *file_->counted_as);
  }

  void unmap(Range at) override {
    os::unmap_far(at, *file_->counted_as);
    os::forget_bus_errors(at);
  }

 private:
  std::shared_ptr<File> file_;
  Bytes offset_;
  Bytes size_;
  bool in_cache_ = false;
};

FileTier::FileTier(Medium medium, std::optional<Bytes> limit, OpenQuota quota)
    : Tier(medium.name, medium.traits),
      medium_(std::move(medium)),
      limit_(limit),
      quota_(std::move(quota)) {}

std::shared_ptr<Extent> FileTier::reserve(Bytes size) {
  const std::optional<Bytes> offset = file().free.take(size, file().end);
  if (!offset) return nullptr;
  // With a quota, any range may have been trimmed since it was written.
  const bool grows = file_->space || *offset + size > file_->grown_to;
  if ((medium_.fatal_when_full && grows && medium_.free() < size) ||
      (file_->space && !file_->space->occupy(*offset, size))) {
    file_->free.give(*offset, size);
    return nullptr;
  }
  file_->grown_to = std::max(file_->grown_to, *offset + size);
  return std::make_shared<FileExtent>(file_, *offset, size);
}

Bytes FileTier::room() { return limit_.value_or(medium_.free()); }

void FileTier::stop_growing() { file().end = std::min(file().end, file().failed_at.load()); }

bool FileTier::direct() { return file().bytes.direct(); }

FileTier::File& FileTier::file() {
  try {
    const Bytes end = std::min(limit_.value_or(medium_.longest), medium_.longest);
    if (!file_) file_ = std::make_shared<File>(medium_, end, quota_);
  } catch (const std::system_error& error) {
    throw Error(explain("create", medium_, error.code()));
  }
  return *file_;
}

}  // namespace tierline
