#include "tierline/allocator/os/threads.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "tierline/allocator/os/seam.h"

namespace tierline::os {
namespace {

// The first version of the kernel's struct sched_attr, which older glibc does not declare.
struct SchedulingAttributes {
  std::uint32_t size = sizeof(SchedulingAttributes);
  std::uint32_t policy = SCHED_OTHER;
  std::uint64_t flags = 0;
  std::int32_t nice = 0;
  std::uint32_t priority = 0;
  std::uint64_t runtime = 0;
  std::uint64_t deadline = 0;
  std::uint64_t period = 0;
};

// From Linux 6.12 a thread with a short time slice preempts busy ones when it wakes.
void ask_for_short_slices() {
  SchedulingAttributes attributes{.nice = getpriority(PRIO_PROCESS, 0), .runtime = 100'000};
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// For a service thread that shares the program's descriptors, it leads to an optional Aide. Not a
// thread_local, whose first use in a fault could call malloc.
pthread_key_t aide_key() {
  static const pthread_key_t kKey = [] {
    pthread_key_t key{};
    pthread_key_create(&key, nullptr);
    return key;
  }();
  return kKey;
}

// Works for one service thread, which waits meanwhile.
class Aide {
 public:
  Aide() : thread_(start_service_thread("tierline-aide", [this] { serve(); })) {}
  Aide(const Aide&) = delete;
  Aide& operator=(const Aide&) = delete;
  ~Aide() {
    run([this] { dismissed_ = true; });
    thread_.join();
  }

  clockid_t clock() {
    clockid_t id{};
    pthread_getcpuclockid(thread_.native_handle(), &id);
    return id;
  }

  std::exception_ptr run(const std::function<void()>& work) {
    std::unique_lock lock(mutex_);
    work_ = &work;
    lock.unlock();
    turn_.notify_one();
    lock.lock();
    turn_.wait(lock, [this] { return work_ == nullptr; });
    return std::exchange(failure_, nullptr);
  }

 private:
  void serve() {
    pthread_setspecific(aide_key(), nullptr);
    // Linux before 5.9 refuses this, and the descriptors then stay shared.
    syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE);
    while (!dismissed_) {
      std::unique_lock lock(mutex_);
      turn_.wait(lock, [this] { return work_ != nullptr; });
      try {
        (*work_)();
      } catch (...) {
        failure_ = std::current_exception();
      }
      work_ = nullptr;
      lock.unlock();
      turn_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable turn_;
  const std::function<void()>* work_ = nullptr;
  std::exception_ptr failure_;
  bool dismissed_ = false;
  std::thread thread_;
};

std::optional<Aide>* own_aide() {
  return static_cast<std::optional<Aide>*>(pthread_getspecific(aide_key()));
}

Duration time_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec);
}

}  // namespace

void apart(const std::function<void()>& work) {
  std::optional<Aide>* aide = own_aide();
  if (aide == nullptr) return work();
  if (!*aide) aide->emplace();
  if (const std::exception_ptr failure = (*aide)->run(work)) std::rethrow_exception(failure);
}

std::thread start_service_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  auto run = [name, work = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    ask_for_short_slices();
    std::optional<Aide> aide;
    pthread_setspecific(aide_key(), &aide);
    try {
      work();
    } catch (const std::exception& error) {
      stop(error.what());
    }
    pthread_setspecific(aide_key(), nullptr);
  };
  std::thread thread;
  int refusal = 0;
  try {
    thread = std::thread(std::move(run));
  } catch (const std::system_error& error) {
    refusal = error.code().value();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (refusal != 0) {
    throw Error(
        "cannot start a thread: " + describe(refusal) +
        ". Raise the limit on processes (`ulimit -u`, or the container's), or vm.max_map_count.");
  }
  return thread;
}

Duration thread_cpu_time() {
  std::optional<Aide>* aide = own_aide();
  return time_on(CLOCK_THREAD_CPUTIME_ID) +
         (aide != nullptr && *aide ? time_on((*aide)->clock()) : Duration());
}

OwnClock::OwnClock()
    : counts_(static_cast<int>(
          syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/schedstat", O_CLOEXEC))) {}

Duration OwnClock::now() const {
  std::array<char, 80> text{};
  syscall(SYS_pread64, counts_.number(), text.data(), text.size() - 1, 0);
  char* rest = text.data();
  std::strtoll(rest, &rest, 10);
  return std::chrono::steady_clock::now().time_since_epoch() -
         Duration(std::strtoll(rest, nullptr, 10));
}

}  // namespace tierline::os
