#include "tierline/allocator/os/file_watch.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <format>
#include <future>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "tierline/allocator/os/seam.h"
#include "tierline/allocator/os/threads.h"

namespace tierline::os {
namespace {

// Sent to the listening thread alone. Unlike the usual SIGIO, it ends no process by default.
constexpr int kLeaseSignal = SIGURG;
// Each watch keeps a descriptor, so they get only a share of the job's limit.
constexpr rlim_t kDescriptorsPerWatch = 8;

bool can_spare_descriptors(std::size_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return count <= limit.rlim_cur / kDescriptorsPerWatch;
}

}  // namespace

class FileWatch::Table {
 public:
  // Never destroyed.
  static Table& get() {
    static Table* const table = [] {
      pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                     [] { get().restart_in_child(); });
      return new Table;
    }();
    return *table;
  }

  bool add(FileWatch& watch, const Descriptor& file) {
    const std::scoped_lock lock(mutex_);
    watches_.insert(&watch);
    return lease(watch, file, can_spare_descriptors(watches_.size())) == 0;
  }

  void remove(FileWatch& watch) {
    const std::scoped_lock lock(mutex_);
    watches_.erase(&watch);
    // A child that is about to call exec still has the descriptor.
    if (watch.lease_) fcntl(watch.lease_.number(), F_SETLEASE, F_UNLCK);
    if (watches_.empty() && listener_ != 0) tgkill(getpid(), listener_, kLeaseSignal);
  }

 private:
  // Returns 0, or the error.
  int lease(FileWatch& watch, const Descriptor& file, bool within_limit) try {
    Descriptor own = std::move(UncachedFile::reopen(file.number()).descriptor());
    if (!within_limit && !own.move_beyond_limit() && !watch.lease_) return EMFILE;
    const f_owner_ex owner{.type = F_OWNER_TID, .pid = listener()};
    if (fcntl(own.number(), F_SETOWN_EX, &owner) != 0 ||
        fcntl(own.number(), F_SETSIG, kLeaseSignal) != 0 ||
        fcntl(own.number(), F_SETLEASE, F_RDLCK) != 0) {
      return errno;
    }
    watch.lease_ = std::move(own);
    return 0;
  } catch (const std::system_error& error) {
    return error.code().value();
  }

  pid_t listener() {
    if (listener_ != 0) return listener_;
    const auto started = std::make_shared<std::promise<pid_t>>();
    std::future<pid_t> thread = started->get_future();
    start_service_thread("tierline-watch", [this, started] {
      started->set_value(gettid());
      listen();
    }).detach();
    return listener_ = thread.get();
  }

  void listen() {
    constexpr std::uint64_t kSignals = std::uint64_t{1} << (kLeaseSignal - 1);
    while (true) {
      syscall(SYS_rt_sigtimedwait, &kSignals, nullptr, nullptr, sizeof kSignals);
      const std::scoped_lock lock(mutex_);
      for (const FileWatch* watch : watches_) {
        if (watch->lease_ && fcntl(watch->lease_.number(), F_GETLEASE) != F_RDLCK) {
          stop(watch->message_);
        }
      }
      if (!watches_.empty()) continue;
      listener_ = 0;
      return;
    }
  }

  // The parent's leases end when it frees its own mappings.
  void restart_in_child() {
    const std::scoped_lock lock(std::adopt_lock, mutex_);
    listener_ = 0;
    const bool within_limit = can_spare_descriptors(watches_.size());
    for (FileWatch* watch : watches_) {
      const int error = watch->lease_ ? lease(*watch, watch->lease_, within_limit) : 0;
      if (error == EAGAIN) stop(watch->message_);
      if (error == 0) continue;
      stop(
          std::format("a forked process cannot guard a checkpoint that is mapped in place: {}. Set "
                      "TIERLINE_CHECKPOINT_IO=direct.",
                      describe(error)));
    }
  }

  std::mutex mutex_;
  std::set<FileWatch*> watches_;
  pid_t listener_ = 0;
};

std::unique_ptr<FileWatch> FileWatch::start(const Descriptor& file, std::string message) {
  if (sabotaged(Call::kWatch)) return nullptr;
  std::unique_ptr<FileWatch> watch(new FileWatch(std::move(message)));
  return Table::get().add(*watch, file) ? std::move(watch) : nullptr;
}

FileWatch::~FileWatch() { Table::get().remove(*this); }

}  // namespace tierline::os
