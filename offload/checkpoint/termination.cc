#include "tierline/offload/checkpoint/termination.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace tierline::termination {
namespace {

constexpr std::int64_t kNotSignalled = -1;

std::atomic<std::int64_t> began = 0;
std::atomic<std::int64_t> ended = 0;
std::atomic<std::int64_t> awaited = kNotSignalled;
// The process that has the timer. A child of vfork, or of a bare fork call, has neither it nor
// saves.
std::atomic<pid_t> owner = 0;
timer_t timer;
itimerspec patience;

void end_process() {
  const struct sigaction by_default{};
  sigaction(SIGTERM, &by_default, nullptr);
  kill(getpid(), SIGTERM);
}

void on_signal(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  std::int64_t before = kNotSignalled;
  const bool waits = getpid() == owner && info->si_code != SI_TIMER;
  // Launchers pass the signal on, so it often comes twice.
  if (waits && awaited.compare_exchange_strong(before, began)) {
    timer_settime(timer, 0, &patience, nullptr);
  }
  if (!waits || ended >= awaited) end_process();
  errno = saved;
}

}  // namespace

void save_began(Duration deadline) {
  ++began;
  struct sigaction action{};
  sigaction(SIGTERM, nullptr, &action);
  if (action.sa_handler != SIG_DFL && action.sa_sigaction != on_signal) return;
  if (owner != getpid()) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGTERM;
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0) return;
    patience.it_value = {.tv_sec = deadline / std::chrono::seconds(1),
                         .tv_nsec = (deadline % std::chrono::seconds(1)).count()};
    owner = getpid();
  }
  action = {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigaction(SIGTERM, &action, nullptr);
}

void save_ended() {
  ++ended;
  if (awaited != kNotSignalled && ended >= awaited) end_process();
}

void forget_saves() {
  began = ended = 0;
  awaited = kNotSignalled;
}

}  // namespace tierline::termination
