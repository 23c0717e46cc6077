// Changes to what folders list, and locks on files. Failures throw std::system_error.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>

#include "tierline/allocator/os/file.h"

namespace tierline::os {

// False if something of that name is there already.
bool make_folder(const std::filesystem::path& path);
void rename(const std::filesystem::path& from, const std::filesystem::path& to);
void link(const std::filesystem::path& from, const std::filesystem::path& to);
// A file, or a folder if it is empty. False if it is not empty, or is gone already.
bool remove(const std::filesystem::path& path);
// As Descriptor::sync.
void sync(const std::filesystem::path& path);

// Differs once a file has been replaced or written to.
struct FileStamp {
  dev_t device = 0;
  ino_t inode = 0;
  Bytes size;
  Duration modified{};

  bool operator==(const FileStamp&) const = default;
};
FileStamp stamp(const std::filesystem::path& path);

// An advisory lock on a file or folder, which ends with this object or with its process.
class FileLock {
 public:
  enum class Kind : std::uint8_t { kShared, kExclusive, kExclusiveIfFree };

  FileLock(const std::filesystem::path& path, Kind kind);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // False too on a file system that has no locks.
  [[nodiscard]] bool held() const { return held_; }
  // Someone else has it.
  [[nodiscard]] bool busy() const { return busy_; }

 private:
  Descriptor descriptor_;
  bool held_ = false;
  bool busy_ = false;
};

}  // namespace tierline::os
