#include "tierline/allocator/os/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <format>
#include <system_error>
#include <utility>
#include <vector>

#include "tierline/allocator/os/seam.h"
#include "tierline/allocator/os/threads.h"

namespace tierline::os {
namespace {

constexpr int kFirstPrivateDescriptor = 512;

std::string link_to(int descriptor) { return std::format("/proc/self/fd/{}", descriptor); }

// What is left of `ranges` after `done` bytes, cut off at `most`.
std::vector<iovec> remainder(std::span<const Range> ranges, std::size_t done, std::size_t most) {
  std::vector<iovec> vectors;
  for (Range range : ranges) {
    const std::size_t skip = std::min(done, range.size());
    const std::size_t take = std::min(most, range.size() - skip);
    if (take > 0) vectors.push_back({range.data() + skip, take});
    done -= skip;
    most -= take;
  }
  return vectors;
}

// Repeats a transfer until it is whole or the file ends. After a short one it goes back to the
// last page boundary, because direct I/O cannot start anywhere else.
Bytes transfer(Call call, int descriptor, Bytes offset, std::span<const Range> ranges) {
  std::size_t total = 0;
  for (Range range : ranges) total += range.size();
  std::size_t done = 0;
  while (done < total) {
    const std::size_t start = done - done % kPage.size();
    std::size_t size = total - start;
    long moved = -1;
    if (!sabotaged(call, size)) {
      const std::vector<iovec> vectors = remainder(ranges, start, size);
      moved = syscall(call == Call::kRead ? SYS_preadv : SYS_pwritev, descriptor, vectors.data(),
                      vectors.size(), offset.size() + start, 0);
    }
    if (moved < 0 && errno == EINTR) continue;
    if (moved < 0) throw_errno();
    if (start + static_cast<std::size_t>(moved) <= done) break;
    done = start + static_cast<std::size_t>(moved);
  }
  return Bytes::of(done);
}

int open_unlinked(const std::filesystem::path& folder) {
  if (sabotaged(Call::kOpen)) return -1;
  const int number = open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
  if (number >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return number;
  std::string name = folder / ".tierline-XXXXXX";
  const int named = mkostemp(name.data(), O_CLOEXEC);
  if (named >= 0) unlink(name.c_str());
  return named;
}

[[noreturn]] void fail_output(const std::filesystem::path& path) {
  throw Error(std::format("cannot write {}: {}. Choose another path or free some space.",
                          path.string(), describe(errno)));
}

}  // namespace

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) return;
  const int moved = fcntl(number, F_DUPFD_CLOEXEC, kFirstPrivateDescriptor);
  if (moved >= 0) close(std::exchange(number_, moved));
}

Descriptor::Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}

Descriptor& Descriptor::operator=(Descriptor&& other) noexcept {
  std::swap(number_, other.number_);
  return *this;
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool Descriptor::move_beyond_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  if (limit.rlim_cur == limit.rlim_max || setrlimit(RLIMIT_NOFILE, &raised) != 0) return false;
  const int moved = fcntl(number_, F_DUPFD_CLOEXEC, static_cast<int>(limit.rlim_cur));
  setrlimit(RLIMIT_NOFILE, &limit);
  if (moved >= 0) close(std::exchange(number_, moved));
  return moved >= 0;
}

void Descriptor::sync() const {
  if (sabotaged(Call::kSync)) {
    if (errno != kPretend) throw_errno();
    return;
  }
  // EINVAL: this file system has no way to sync a folder.
  if (fsync(number_) != 0 && errno != EINVAL) throw_errno();
  note_synced(number_);
}

UncachedFile::UncachedFile(int number) {
  if (number < 0) throw_errno();
  descriptor_ = Descriptor(number);
  direct_ = !sabotaged(Call::kOpenDirect) && fcntl(descriptor_.number(), F_SETFL, O_DIRECT) == 0;
  if (!direct_) posix_fadvise(descriptor_.number(), 0, 0, POSIX_FADV_RANDOM);
}

UncachedFile UncachedFile::create_unlinked(const std::filesystem::path& folder) {
  return UncachedFile(open_unlinked(folder));
}

UncachedFile UncachedFile::create_in_memory(const char* name) {
  if (sabotaged(Call::kOpen)) throw_errno();
  return UncachedFile(memfd_create(name, MFD_CLOEXEC));
}

UncachedFile UncachedFile::reopen(int descriptor) {
  if (sabotaged(Call::kOpen)) throw_errno();
  return UncachedFile(::open(link_to(descriptor).c_str(), O_RDONLY | O_CLOEXEC));
}

UncachedFile UncachedFile::open(const std::filesystem::path& path) {
  if (sabotaged(Call::kOpen)) throw_errno();
  // A pipe would otherwise block.
  UncachedFile file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (fstat(file.descriptor_.number(), &status) != 0) throw_errno();
  if (!S_ISREG(status.st_mode)) throw std::system_error(ELOOP, std::generic_category());
  return file;
}

UncachedFile UncachedFile::create(const std::filesystem::path& path, Bytes size) {
  if (sabotaged(Call::kCreate)) throw_errno();
  UncachedFile file(::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (size == Bytes()) return file;
  // Writes that lengthen a file have to take turns.
  if (sabotaged(Call::kResize) ||
      (fallocate(file.descriptor_.number(), 0, 0, size.count()) != 0 && errno != EOPNOTSUPP)) {
    throw_errno();
  }
  return file;
}

Bytes UncachedFile::read(Bytes offset, std::span<const Range> into) const {
  const Bytes done = transfer(Call::kRead, descriptor_.number(), offset, into);
  if (!direct_) uncache(offset, done);
  return done;
}

void UncachedFile::write(Bytes offset, Range from) const {
  const Bytes size = Bytes::of(from.size());
  if (transfer(Call::kWrite, descriptor_.number(), offset, {&from, 1}) < size) {
    throw std::system_error(ENOSPC, std::generic_category());
  }
  if (direct_) return;
  if (fdatasync(descriptor_.number()) != 0) throw_errno();
  uncache(offset, size);
}

bool UncachedFile::clone(Bytes offset, const UncachedFile& from, Bytes at, Bytes size) const {
  const file_clone_range range{.src_fd = from.descriptor_.number(),
                               .src_offset = at.size(),
                               .src_length = size.size(),
                               .dest_offset = offset.size()};
  return !sabotaged(Call::kClone) && ioctl(descriptor_.number(), FICLONERANGE, &range) == 0;
}

void UncachedFile::resize(Bytes size) const {
  if (sabotaged(Call::kResize) || ftruncate(descriptor_.number(), size.count()) != 0) throw_errno();
}

bool UncachedFile::punch(Bytes offset, Bytes size) const {
  return fallocate(descriptor_.number(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset.count(),
                   size.count()) == 0;
}

void UncachedFile::uncache(Bytes offset, Bytes size) const {
  posix_fadvise(descriptor_.number(), offset.count(), size.count(), POSIX_FADV_DONTNEED);
}

Bytes UncachedFile::size() const {
  struct stat status{};
  if (fstat(descriptor_.number(), &status) != 0) throw_errno();
  return Bytes(status.st_size);
}

std::filesystem::path UncachedFile::path() const {
  return std::filesystem::read_symlink(link_to(descriptor_.number()));
}

std::string read_text(const std::filesystem::path& path) {
  std::string text;
  apart([&] {
    const auto number = static_cast<int>(syscall(SYS_openat, AT_FDCWD, path.c_str(), O_CLOEXEC));
    if (number < 0) return;
    // Small, because this can run on a signal handler's stack.
    std::array<char, 1024> buffer{};
    for (long got = 0; (got = syscall(SYS_read, number, buffer.data(), buffer.size())) > 0;) {
      text.append(buffer.data(), static_cast<std::size_t>(got));
    }
    syscall(SYS_close, number);
  });
  return text;
}

Bytes size_field(std::string_view text, std::string_view key) {
  const std::size_t at = text.find(key);
  if (at == std::string_view::npos) return {};
  return KiB(std::strtoll(&text[at + key.size()], nullptr, 10));
}

Descriptor create_file(const std::filesystem::path& path) {
  const int number = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (number < 0) fail_output(path);
  return Descriptor(number);
}

void append(const Descriptor& file, std::string_view bytes, const std::filesystem::path& path) {
  while (!bytes.empty()) {
    const long written = syscall(SYS_write, file.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_output(path);
    bytes.remove_prefix(static_cast<std::size_t>(std::max(written, 0L)));
  }
}

}  // namespace tierline::os
