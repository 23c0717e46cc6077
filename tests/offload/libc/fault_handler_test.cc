#include "tierline/offload/libc/fault_handler.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>

#include "tierline/offload/libc/interpose.h"

namespace tierline::libc {
namespace {

using testing::ExitedWithCode;
using testing::KilledBySignal;

// Each test runs in a fresh process, and ends it.
class FaultHandlerDeathTest : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

char* forbidden_page() {
  static void* const page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return static_cast<char*>(page);
}

void crash() { *static_cast<volatile char*>(forbidden_page()) = 1; }

void install(sighandler_t handler, unsigned flags = 0, int masked = SIGUSR1) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  sigaddset(&action.sa_mask, masked);
  sigaction(SIGSEGV, &action, nullptr);
}

bool is_blocked(int signal) {
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return sigismember(&mask, signal) == 1;
}

void leave(int /*signal*/) { _exit(42); }

TEST_F(FaultHandlerDeathTest, AHandlerFromBeforeGetsCrashes) {
  EXPECT_EXIT((install(leave), interpose(), crash()), ExitedWithCode(42), "");
}

TEST_F(FaultHandlerDeathTest, TheProgramSeesItsOwnActionsOnly) {
  const auto job = [] {
    install(leave);
    interpose();
    _exit(signal(SIGSEGV, SIG_IGN) == leave && signal(SIGSEGV, SIG_DFL) == SIG_IGN ? 42 : 1);
  };
  EXPECT_EXIT(job(), ExitedWithCode(42), "");
}

TEST_F(FaultHandlerDeathTest, AHandlerLearnsTheAddressAndMayMendTheFault) {
  const auto job = [] {
    interpose();
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* info, void*) {
      mprotect(info->si_addr, 1, PROT_READ | PROT_WRITE);
    };
    sigaction(SIGSEGV, &action, nullptr);
    crash();
    mprotect(forbidden_page(), 1, PROT_NONE);
    crash();
    _exit(42);
  };
  EXPECT_EXIT(job(), ExitedWithCode(42), "");
}

TEST_F(FaultHandlerDeathTest, ByDefaultCrashesAndSentSignalsKill) {
  EXPECT_EXIT((interpose(), install(SIG_DFL), crash()), KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT((interpose(), install(SIG_DFL), raise(SIGSEGV)), KilledBySignal(SIGSEGV), "");
}

TEST_F(FaultHandlerDeathTest, IgnoringStopsSentSignalsButNotCrashes) {
  const auto job = [] {
    interpose();
    install(SIG_IGN);
    raise(SIGSEGV);
    fputs("alive", stderr);
    crash();
  };
  EXPECT_EXIT(job(), KilledBySignal(SIGSEGV), "alive");
}

TEST_F(FaultHandlerDeathTest, AOneShotHandlerRunsOnce) {
  const auto once = [](int) {
    static int calls = 0;
    if (++calls > 1) _exit(1);
    fputs("handled", stderr);
  };
  EXPECT_EXIT((interpose(), install(once, SA_RESETHAND), crash()), KilledBySignal(SIGSEGV),
              "handled");
}

TEST_F(FaultHandlerDeathTest, AHandlerRunsUnderItsMaskButCanStillReachBlocks) {
  const auto report = [](int) {
    _exit(is_blocked(SIGUSR1) && !is_blocked(SIGUSR2) && !is_blocked(SIGSEGV) ? 42 : 1);
  };
  EXPECT_EXIT((interpose(), install(report), crash()), ExitedWithCode(42), "");
}

TEST_F(FaultHandlerDeathTest, ACrashInAHandlerKillsUnlessItAllowsNesting) {
  const auto crash_again = [](int) {
    static int calls = 0;
    if (++calls > 1) _exit(42);
    crash();
  };
  EXPECT_EXIT((interpose(), install(crash_again), crash()), KilledBySignal(SIGSEGV), "");
  EXPECT_EXIT((interpose(), install(crash_again, SA_NODEFER), crash()), ExitedWithCode(42), "");
}

TEST_F(FaultHandlerDeathTest, AHandlerThatJumpsOutGetsTheNextCrashToo) {
  const auto job = [](bool jump_restores_mask) {
    static sigjmp_buf landing;
    static int landings = 0;
    interpose();
    install([](int) { siglongjmp(landing, 1); });
    if (sigsetjmp(landing, jump_restores_mask) != 0 && ++landings == 3) _exit(42);
    if (!jump_restores_mask) {
      sigset_t faults{};
      sigaddset(&faults, SIGSEGV);
      sigprocmask(SIG_UNBLOCK, &faults, nullptr);
    }
    crash();
  };
  EXPECT_EXIT(job(true), ExitedWithCode(42), "");
  EXPECT_EXIT(job(false), ExitedWithCode(42), "");
}

}  // namespace
}  // namespace tierline::libc
