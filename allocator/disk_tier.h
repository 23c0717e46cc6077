// A spill folder as a tier: one unlinked file, created at the first reservation, and read and
// written around the page cache.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "tierline/allocator/quota.h"
#include "tierline/allocator/tier.h"

namespace tierline {

class DiskTier final : public Tier {
 public:
  // With a `quota`, the limit is for this file and others together.
  DiskTier(const std::filesystem::path& folder, std::optional<Bytes> limit, OpenQuota quota = {});

  std::shared_ptr<Extent> reserve(Bytes size) override;
  Bytes room() override;
  void stop_growing() override;
  void detach_from_parent() override { file_.reset(); }

  // Whether the folder's file system has direct I/O. Creates the file.
  bool direct();

 private:
  struct File;
  class FileExtent;

  File& file();

  std::filesystem::path folder_;
  std::optional<Bytes> limit_;
  OpenQuota quota_;
  std::shared_ptr<File> file_;
};

}  // namespace tierline
