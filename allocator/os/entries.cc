#include "tierline/allocator/os/entries.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

Descriptor open_entry(const std::filesystem::path& path, int access) {
  const int number =
      sabotaged(Call::kOpen) ? -1 : open(path.c_str(), access | O_CLOEXEC | O_NONBLOCK);
  if (number < 0) throw_errno();
  return Descriptor(number);
}

}  // namespace

bool make_folder(const std::filesystem::path& path) {
  if (!sabotaged(Call::kCreate) && mkdir(path.c_str(), 0777) == 0) return true;
  if (errno != EEXIST) throw_errno();
  return false;
}

void rename(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (sabotaged(Call::kRename) || std::rename(from.c_str(), to.c_str()) != 0) throw_errno();
}

void link(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (sabotaged(Call::kLink) || ::link(from.c_str(), to.c_str()) != 0) throw_errno();
}

bool remove(const std::filesystem::path& path) {
  if (!sabotaged(Call::kRemove) && std::remove(path.c_str()) == 0) return true;
  if (errno != ENOENT && errno != ENOTEMPTY) throw_errno();
  return false;
}

void sync(const std::filesystem::path& path) { open_entry(path, O_RDONLY).sync(); }

FileStamp stamp(const std::filesystem::path& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) throw_errno();
  return {
      .device = status.st_dev,
      .inode = status.st_ino,
      .size = Bytes(status.st_size),
      .modified = std::chrono::seconds(status.st_mtim.tv_sec) + Duration(status.st_mtim.tv_nsec)};
}

// NFS locks a file for all machines, but only one that is open for writing.
FileLock::FileLock(const std::filesystem::path& path, Kind kind)
    : descriptor_(open_entry(path, std::filesystem::is_directory(path) ? O_RDONLY : O_RDWR)) {
  const int operation = kind == Kind::kShared      ? LOCK_SH
                        : kind == Kind::kExclusive ? LOCK_EX
                                                   : LOCK_EX | LOCK_NB;
  do {
    held_ = flock(descriptor_.number(), operation) == 0;
  } while (!held_ && errno == EINTR);
  busy_ = !held_ && errno == EWOULDBLOCK;
}

// Closing would leave it to the children that have been forked meanwhile.
FileLock::~FileLock() {
  if (held_) flock(descriptor_.number(), LOCK_UN);
}

}  // namespace tierline::os
