// Keeps our handler first, and SIGSEGV out of every mask: the kernel kills a thread that faults
// while it is blocked.

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include <csignal>

#include "tierline/offload/libc/calls.h"
#include "tierline/offload/libc/fault_handler.h"

namespace tierline::libc {
namespace {

template <Call kCall>
int set_action(int signal, const struct sigaction* action, struct sigaction* previous) {
  if (signal == SIGSEGV) return exchange_fault_action(action, previous);
  if (action == nullptr) return call_next<int>(kCall, signal, action, previous);
  struct sigaction allowed = *action;
  sigdelset(&allowed.sa_mask, SIGSEGV);
  return call_next<int>(kCall, signal, &allowed, previous);
}

sighandler_t set_fault_handler(sighandler_t handler, unsigned flags) {
  struct sigaction action{};
  struct sigaction previous{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  return exchange_fault_action(&action, &previous) == 0 ? previous.sa_handler : SIG_ERR;
}

template <Call kCall, unsigned kFlags>
sighandler_t set_handler(int signal, sighandler_t handler) {
  if (signal != SIGSEGV || handler == SIG_ERR) {
    return call_next<sighandler_t>(kCall, signal, handler);
  }
  return set_fault_handler(handler, kFlags);
}

template <Call kCall>
sighandler_t set_handler_or_hold(int signal, sighandler_t handler) {
  if (signal != SIGSEGV || handler != SIG_HOLD) return set_handler<kCall, 0>(signal, handler);
  struct sigaction current{};
  exchange_fault_action(nullptr, &current);
  return current.sa_handler;
}

template <Call kCall>
int ignore(int signal) {
  if (signal != SIGSEGV) return call_next<int>(kCall, signal);
  return set_fault_handler(SIG_IGN, 0) == SIG_ERR ? -1 : 0;
}

template <Call kCall>
int hold(int signal) {
  return signal == SIGSEGV ? 0 : call_next<int>(kCall, signal);
}

template <Call kCall>
int set_integer_mask(int mask) {
  return call_next<int>(kCall, mask & ~(1 << (SIGSEGV - 1)));
}

template <typename Argument>
Argument allow_faults(Argument argument, sigset_t& /*copy*/) {
  return argument;
}

const sigset_t* allow_faults(const sigset_t* mask, sigset_t& copy) {
  if (mask == nullptr) return nullptr;
  copy = *mask;
  sigdelset(&copy, SIGSEGV);
  return &copy;
}

// For any call that has one mask among its arguments.
template <Call kCall, typename... Arguments>
int with_mask(Arguments... arguments) {
  sigset_t copy;
  return call_next<int>(kCall, allow_faults(arguments, copy)...);
}

template <Call kCall>
int change_mask(int how, const sigset_t* mask, sigset_t* previous) {
  if (how == SIG_UNBLOCK && mask != nullptr && sigismember(mask, SIGSEGV) == 1) unblock_faults();
  return with_mask<kCall>(how, mask, previous);
}

using MaskPointer = const sigset_t*;
using Timeout = const timespec*;

}  // namespace

TIERLINE_WRAP(sigaction, set_action);
TIERLINE_WRAP(__sigaction, set_action);
TIERLINE_WRAP(signal, set_handler, SA_RESTART);
TIERLINE_WRAP(bsd_signal, set_handler, SA_RESTART);
TIERLINE_WRAP(ssignal, set_handler, SA_RESTART);
TIERLINE_WRAP(sysv_signal, set_handler, SA_RESETHAND | SA_NODEFER);
TIERLINE_WRAP(__sysv_signal, set_handler, SA_RESETHAND | SA_NODEFER);
TIERLINE_WRAP(sigset, set_handler_or_hold);
TIERLINE_WRAP(sigignore, ignore);
TIERLINE_WRAP(sighold, hold);
TIERLINE_WRAP(sigblock, set_integer_mask);
TIERLINE_WRAP(sigsetmask, set_integer_mask);
TIERLINE_WRAP(sigprocmask, change_mask);
TIERLINE_WRAP(pthread_sigmask, change_mask);
TIERLINE_WRAP(pthread_attr_setsigmask_np, with_mask, pthread_attr_t*, MaskPointer);
TIERLINE_WRAP(sigsuspend, with_mask, MaskPointer);
TIERLINE_WRAP(pselect, with_mask, int, fd_set*, fd_set*, fd_set*, Timeout, MaskPointer);
TIERLINE_WRAP(ppoll, with_mask, pollfd*, nfds_t, Timeout, MaskPointer);
TIERLINE_WRAP(__ppoll_chk, with_mask, pollfd*, nfds_t, Timeout, MaskPointer, std::size_t);
TIERLINE_WRAP(epoll_pwait, with_mask, int, epoll_event*, int, int, MaskPointer);
TIERLINE_WRAP(epoll_pwait2, with_mask, int, epoll_event*, int, Timeout, MaskPointer);

}  // namespace tierline::libc
