#include "tierline/allocator/mapped_file.h"

#include <sys/resource.h>

#include <algorithm>
#include <format>
#include <string_view>
#include <system_error>
#include <utility>

#include "tierline/allocator/os/file.h"

namespace tierline {

namespace {

// Each source keeps a descriptor, which a mapping does not, so they get only a share of the limit.
constexpr rlim_t kDescriptorsPerSource = 8;

// Sources own copies, and so its use count is their number.
const std::shared_ptr<const int>& source_token() {
  static const auto* const token = new std::shared_ptr<const int>(std::make_shared<int>());
  return *token;
}

bool descriptors_to_spare() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<rlim_t>(source_token().use_count()) <= limit.rlim_cur / kDescriptorsPerSource;
}

}  // namespace

struct MappedFile::Source {
  os::UncachedFile file;
  std::filesystem::path path;
  Bytes end;
  std::shared_ptr<const int> token = source_token();
};

class MappedFile::SourceExtent final : public Extent {
 public:
  SourceExtent(std::shared_ptr<const Source> source, Bytes offset)
      : source_(std::move(source)), offset_(offset) {}

  void read(Bytes offset, std::span<const Range> into) const override {
    offset += offset_;
    Bytes got;
    try {
      got = source_->file.read(offset, into);
    } catch (const std::system_error& error) {
      fail(error.code().message());
    }
    Bytes at;
    for (const Range range : into) {
      const Bytes size = Bytes::of(range.size());
      std::ranges::fill(range.subspan(std::clamp(got - at, Bytes(), size).size()), std::byte{0});
      at += size;
    }
    if (got < std::min(at, source_->end - offset)) fail("it was cut short while in use");
  }

  void write(Range /*from*/) const override { fail("it is not ours to write"); }

  [[nodiscard]] bool share(Bytes offset, Bytes size, const os::UncachedFile& file,
                           Bytes at) const override {
    return file.clone(at, source_->file, offset_ + offset, size);
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const {
    throw Error(
        std::format("cannot use {}, which the job has mapped: {}. Keep the file as it is "
                    "while the job runs, and save to another path.",
                    source_->path.string(), cause));
  }

  std::shared_ptr<const Source> source_;
  Bytes offset_;
};

std::unique_ptr<MappedFile> MappedFile::open(int descriptor, Bytes end) {
  try {
    os::UncachedFile file = os::UncachedFile::reopen(descriptor);
    if (file.size() < end) return nullptr;
    if (!descriptors_to_spare() && !file.descriptor().move_beyond_limit()) return nullptr;
    std::filesystem::path path = file.path();
    auto mapped = std::make_unique<MappedFile>();
    mapped->source_ = std::make_shared<Source>(Source{std::move(file), std::move(path), end});
    return mapped;
  } catch (const std::system_error&) {
    return nullptr;
  }
}

std::shared_ptr<Extent> MappedFile::extent(Bytes offset) const {
  return std::make_shared<SourceExtent>(source_, offset);
}

}  // namespace tierline
