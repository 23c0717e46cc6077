// Holds all the spill files that a job has in one folder to that folder's limit. A file keeps the
// space that it has once used, until another needs it. One for each process, under the runtime's
// mutex.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "tierline/allocator/quota.h"
#include "tierline/offload/job_table.h"

namespace tierline {

class SpillQuotas : public std::enable_shared_from_this<SpillQuotas> {
 public:
  explicit SpillQuotas(JobTable& table) : table_(table) {}

  OpenQuota opener(const std::filesystem::path& folder, Bytes limit);
  // Trims the files of which another process is waiting for the space. Call it often.
  void give_way();

 private:
  class Account;

  JobTable& table_;
  std::vector<Account*> accounts_;
};

}  // namespace tierline
