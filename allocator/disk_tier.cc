#include "tierline/allocator/disk_tier.h"

#include <atomic>
#include <cerrno>
#include <format>
#include <string_view>
#include <system_error>
#include <utility>

#include "tierline/allocator/file_space.h"
#include "tierline/allocator/folder.h"
#include "tierline/allocator/free_ranges.h"
#include "tierline/allocator/os/file.h"

namespace tierline {
namespace {

constexpr Bytes kUnlimited = GiB(1 << 20);

std::string explain(std::string_view action, const std::filesystem::path& folder,
                    const std::error_code& error) {
  return std::format(
      "cannot {} the spill file in {}: {}. Check the drive, or pass another folder "
      "with --spill.",
      action, folder.string(), error.message());
}

bool out_of_space(const std::error_code& error) {
  return error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EFBIG;
}

}  // namespace

struct DiskTier::File {
  File(std::filesystem::path in, Bytes limit, const OpenQuota& quota)
      : folder(std::move(in)), bytes(os::UncachedFile::create_unlinked(folder)), end(limit) {
    free.give(Bytes(), limit);
    if (!quota) return;
    space.emplace(quota, limit, [this](Bytes at, Bytes size) { return bytes.punch(at, size); });
  }

  std::filesystem::path folder;
  os::UncachedFile bytes;
  FreeRanges free;
  std::optional<FileSpace> space;
  Bytes end;
  std::atomic<Bytes> failed_at{kUnlimited};  // The lowest offset at which a write found no space.
};

class DiskTier::FileExtent final : public Extent {
 public:
  FileExtent(std::shared_ptr<File> file, Bytes offset, Bytes size)
      : file_(std::move(file)), offset_(offset), size_(size) {}
  FileExtent(const FileExtent&) = delete;
  FileExtent& operator=(const FileExtent&) = delete;
  ~FileExtent() override {
    file_->free.give(offset_, size_);
    if (file_->space) file_->space->vacate(offset_, size_);
  }

  void read(Bytes offset, std::span<const Range> into) const override {
    try {
      if (file_->bytes.read(offset_ + offset, into) < size_of(into)) {
        throw std::system_error(ENODATA, std::generic_category());
      }
    } catch (const std::system_error& error) {
      throw Error(explain("read", file_->folder, error.code()));
    }
  }

  void write(Range from) const override {
    try {
      file_->bytes.write(offset_, from);
    } catch (const std::system_error& error) {
      const std::string message = explain("write", file_->folder, error.code());
      if (!out_of_space(error.code())) throw Error(message);
      file_->failed_at = std::min(file_->failed_at.load(), offset_);
      throw TierFull(message);
    }
  }

  [[nodiscard]] bool share(Bytes offset, Bytes size, const os::UncachedFile& file,
                           Bytes at) const override {
    return file.clone(at, file_->bytes, offset_ + offset, size);
  }

 private:
  std::shared_ptr<File> file_;
  Bytes offset_;
  Bytes size_;
};

DiskTier::DiskTier(const std::filesystem::path& folder, std::optional<Bytes> limit, OpenQuota quota)
    : Tier(folder.string()), folder_(folder), limit_(limit), quota_(std::move(quota)) {}

std::shared_ptr<Extent> DiskTier::reserve(Bytes size) {
  const std::optional<Bytes> offset = file().free.take(size, file().end);
  if (!offset) return nullptr;
  if (file_->space && !file_->space->occupy(*offset, size)) {
    file_->free.give(*offset, size);
    return nullptr;
  }
  return std::make_shared<FileExtent>(file_, *offset, size);
}

Bytes DiskTier::room() { return limit_.value_or(inspect_folder(folder_).free); }

void DiskTier::stop_growing() { file().end = std::min(file().end, file().failed_at.load()); }

bool DiskTier::direct() { return file().bytes.direct(); }

DiskTier::File& DiskTier::file() {
  try {
    if (!file_) file_ = std::make_shared<File>(folder_, limit_.value_or(kUnlimited), quota_);
  } catch (const std::system_error& error) {
    throw Error(explain("create", folder_, error.code()));
  }
  return *file_;
}

}  // namespace tierline
