#include "tierline/offload/job_table.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/seam.h"
#include "tierline/offload/launcher.h"

namespace tierline {
namespace {

constexpr const char* kVariable = "TIERLINE_JOB";
constexpr const char* kFileName = "tierline-job";
constexpr std::uint64_t kLayout = 0x544c4a4f'00000000 + sizeof(JobTable);
constexpr Duration kTimeToMeet = std::chrono::seconds(60);

struct Unmap {
  void operator()(JobTable* table) const { munmap(table, sizeof(JobTable)); }
};

struct OpenTable {
  OpenTable() = default;
  explicit OpenTable(os::Descriptor opened) : file(std::move(opened)) {
    void* mapped =
        mmap(nullptr, sizeof(JobTable), PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
    if (mapped != MAP_FAILED) table.reset(static_cast<JobTable*>(mapped));
  }

  os::Descriptor file;
  std::unique_ptr<JobTable, Unmap> table;
};

[[noreturn]] void fail_to_share() {
  throw Error(
      std::format("cannot create the table that the job's processes share: {}. Raise the "
                  "limit of `ulimit -n`.",
                  os::describe(errno)));
}

// Empty unless `path` leads to such a table of this user's. The number in it may have gone to some
// other file by now, so that is looked at before it is opened.
OpenTable open_table(const std::filesystem::path& path, std::string_view name) {
  const os::Descriptor found(open(path.c_str(), O_PATH | O_CLOEXEC));
  const std::string own_path = std::format("/proc/self/fd/{}", found.number());
  struct stat status{};
  if (!os::is_memory_file(own_path, name) || fstat(found.number(), &status) != 0 ||
      status.st_uid != geteuid() || status.st_size != sizeof(JobTable)) {
    return {};
  }
  return OpenTable(os::Descriptor(open(own_path.c_str(), O_RDWR | O_CLOEXEC)));
}

os::Descriptor new_table_file(const std::string& name) {
  os::Descriptor file(memfd_create(name.c_str(), MFD_CLOEXEC));
  if (!file) fail_to_share();
  return file;
}

// The descriptor stays open for good, across exec too: the path to it is how the table is found.
JobTable& become_root(OpenTable opened) {
  if (!opened.table || fcntl(opened.file.number(), F_SETFD, 0) != 0) fail_to_share();
  JobTable& table = *opened.table.release();
  if (!table.is_root(os::this_process())) table.roots.take();
  ++table.roots_so_far;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is no other way to tell children.
  setenv(kVariable, std::format("/proc/{}/fd/{}", getpid(), opened.file.release()).c_str(), 1);
  return table;
}

JobTable& found_job(os::Descriptor file, bool of_ranks) {
  if (ftruncate(file.number(), sizeof(JobTable)) != 0) fail_to_share();
  JobTable& table = become_root(OpenTable(std::move(file)));
  table.of_ranks = of_ranks;
  table.layout = kLayout;
  return table;
}

// What a daemon keeps of a job that is over is no job to join.
bool is_running(JobTable& table) {
  return table.layout == kLayout &&
         std::ranges::any_of(table.roots.all(),
                             [](const JobTable::Root& root) { return os::is_alive(root.owner); });
}

// A rank bids with an empty file, and founds the job with it only if it sees no other bid after
// that. Of two bids, that of the higher process number is withdrawn. A rank that dies takes its bid
// with it, and there is no name that another user could take first.
JobTable& meet(const std::string& group) {
  const std::string name = std::format("{}-{:016x}", kFileName, std::hash<std::string>()(group));
  const auto deadline = std::chrono::steady_clock::now() + kTimeToMeet;
  for (os::Descriptor bid;;) {
    pid_t rival = 0;
    for (const pid_t pid : os::processes_of_this_user()) {
      for (const std::filesystem::path& path : os::memory_files(pid, name)) {
        std::error_code gone;
        const bool empty = std::filesystem::file_size(path, gone) == 0;
        OpenTable seen = empty ? OpenTable() : open_table(path, name);
        // In this order, since the bid may become a job at any moment.
        const bool bidding = empty || (seen.table && seen.table->layout == 0);
        if (seen.table && is_running(*seen.table)) return become_root(std::move(seen));
        if (bidding && pid != getpid() && (rival == 0 || pid < rival)) rival = pid;
      }
    }
    if (bid && rival == 0) return found_job(std::move(bid), true);
    if (rival != 0 && rival < getpid()) {
      bid = os::Descriptor();
    } else if (!bid) {
      bid = new_table_file(name);
    }
    if (rival == 0) continue;
    if (std::chrono::steady_clock::now() >= deadline) {
      throw Error(
          std::format("process {}, another rank of this job, has stopped while it was starting. "
                      "End it, and start the job again.",
                      rival));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace

JobTable& JobTable::create() {
  const std::optional<std::string> group = launcher::group();
  return group ? meet(*group) : found_job(new_table_file(kFileName), false);
}

JobTable& JobTable::join() {
  std::vector<std::filesystem::path> paths;
  if (const char* variable = std::getenv(kVariable)) {  // NOLINT(concurrency-mt-unsafe)
    const std::filesystem::path named = variable;
    paths.push_back(named);
    // The process that it names may have exited, and its descriptor lives on in its children.
    for (const pid_t heir : {getpid(), getppid()}) {
      paths.push_back(std::format("/proc/{}/fd", heir) / named.filename());
    }
  } else if (launcher::rank()) {
    // A rank that starts the others from a copy of os.environ, as Lightning's first does, does not
    // pass on a variable that was set behind Python's back.
    paths = os::memory_files(getppid(), kFileName);
  }
  for (const std::filesystem::path& path : paths) {
    OpenTable seen = open_table(path, kFileName);
    if (!seen.table || seen.table->layout != kLayout) continue;
    setenv(kVariable, path.c_str(), 0);  // NOLINT(concurrency-mt-unsafe)
    return *seen.table.release();
  }
  return create();
}

JobTable::Member& JobTable::enrol(Bytes arena, Bytes born_with) {
  // Places from before an exec.
  members.vacate(os::this_process());
  spills.vacate(os::this_process());
  Member& member = members.take();
  member.has_tensors = false;
  member.rank = kNoRank;
  member.held = member.inherited = member.wanted = member.reserved = Bytes();
  member.budget = member.lent = member.loan_wanted = Bytes();
  member.arena = arena;
  member.born_with = born_with;
  ++members_so_far;
  return member;
}

bool JobTable::is_root(os::ProcessId process) {
  return std::ranges::any_of(roots.all(),
                             [&](const Root& root) { return root.owner.load() == process; });
}

}  // namespace tierline
