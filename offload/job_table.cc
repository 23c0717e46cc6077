#include "tierline/offload/job_table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <format>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"

namespace tierline {
namespace {

constexpr const char* kVariable = "TIERLINE_JOB";
constexpr const char* kFileName = "tierline-job";
constexpr std::uint64_t kLayout = 0x544c4a4f'00000000 + sizeof(JobTable);

JobTable* map(const os::Descriptor& file) {
  void* mapped =
      mmap(nullptr, sizeof(JobTable), PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  return mapped == MAP_FAILED ? nullptr : static_cast<JobTable*>(mapped);
}

}  // namespace

JobTable& JobTable::create() {
  const os::Descriptor file(memfd_create(kFileName, MFD_CLOEXEC));
  JobTable* table = ftruncate(file.number(), sizeof(JobTable)) == 0 ? map(file) : nullptr;
  // This copy stays open for good, across exec too: the path to it is how the table is found.
  int kept = table != nullptr ? fcntl(file.number(), F_DUPFD, file.number()) : -1;
  if (kept < 0) {
    throw Error(
        std::format("cannot create the table that the job's processes share: {}. Raise the "
                    "limit of `ulimit -n`.",
                    os::describe(errno)));
  }
  table->layout = kLayout;
  table->root = getpid();
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other way to tell children.
  setenv(kVariable, std::format("/proc/{}/fd/{}", table->root, kept).c_str(), 1);
  return *table;
}

JobTable& JobTable::join() {
  const char* path = std::getenv(kVariable);  // NOLINT(concurrency-mt-unsafe)
  if (path == nullptr) return create();
  // The root may be gone, and its number taken by some other process.
  std::error_code error;
  const bool ours = std::filesystem::read_symlink(path, error)
                        .string()
                        .starts_with(std::format("/memfd:{}", kFileName)) &&
                    std::filesystem::file_size(path, error) == sizeof(JobTable);
  JobTable* table = ours ? map(os::Descriptor(open(path, O_RDWR | O_CLOEXEC))) : nullptr;
  return table != nullptr && table->layout == kLayout ? *table : create();
}

JobTable::Member& JobTable::enrol(Bytes arena) {
  const pid_t self = getpid();
  // A place from before an exec.
  for (Member& member : members()) {
    pid_t owner = self;
    member.pid.compare_exchange_strong(owner, 0);
  }
  for (std::size_t at = 0; at < places.size(); ++at) {
    Member& member = places[at];
    pid_t owner = member.pid;
    const bool vacant = owner == 0 || (kill(owner, 0) != 0 && errno == ESRCH);
    if (!vacant || !member.pid.compare_exchange_strong(owner, self)) continue;
    member.has_tensors = false;
    member.held = member.inherited = member.wanted = member.reserved = Bytes();
    member.arena = arena;
    for (std::size_t seen = used; seen <= at && !used.compare_exchange_weak(seen, at + 1);) {
    }
    return member;
  }
  throw Error(
      std::format("the job has more than {} processes with large allocations. Start fewer "
                  "workers.",
                  places.size()));
}

}  // namespace tierline
