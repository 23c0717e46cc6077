// Stops the process before a file can be changed, as a mapping of it would show without any error.
//
// Stores through a shared mapping raise no event, but every writer has to open the file first. So a
// watch is a read lease: the kernel refuses one while anybody has the file open for writing, and
// holds up the next who tries. One thread waits for that while there are watches, and a forked
// child takes leases of its own. Any thread may call.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "tierline/allocator/os/file.h"

namespace tierline::os {

class FileWatch {
 public:
  // `message` is what the process stops with. Null if the file is open for writing or another
  // user's, if its file system has no leases, or if the job has no descriptor to spare.
  static std::unique_ptr<FileWatch> start(const Descriptor& file, std::string message);

  FileWatch(const FileWatch&) = delete;
  FileWatch& operator=(const FileWatch&) = delete;
  ~FileWatch();

 private:
  class Table;

  explicit FileWatch(std::string message) : message_(std::move(message)) {}

  std::string message_;
  Descriptor lease_;
};

}  // namespace tierline::os
