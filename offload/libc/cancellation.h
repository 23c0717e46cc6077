// Lets wrappers survive pthread_cancel, and a longjmp out of a signal handler.
//
// Destructors cannot do that: longjmp skips them, and cancellation unwinds with the system's
// libgcc, whose state our private copy cannot continue from. So no frame of a wrapper may hold an
// object that has one.
#pragma once

#include <pthread.h>

#include <type_traits>

// glibc exports these without declaring them. It runs such handlers on both kinds of exit.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*), void*) noexcept;
extern "C" void _pthread_cleanup_pop(_pthread_cleanup_buffer*, int execute) noexcept;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace tierline::libc {

// Runs `body`, and then `cleanup` however that ends.
template <typename Body, typename Cleanup>
auto with_cleanup(Body body, Cleanup cleanup) {
  _pthread_cleanup_buffer buffer;
  _pthread_cleanup_push(
      &buffer, [](void* function) { (*static_cast<Cleanup*>(function))(); }, &cleanup);
  const auto result = body();
  _pthread_cleanup_pop(&buffer, 1);
  return result;
}

// The runtime's waits are cancellation points, and it cannot be unwound.
template <typename Body>
auto without_cancellation(Body body) {
  int state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    pthread_setcancelstate(state, nullptr);
  } else {
    const auto result = body();
    pthread_setcancelstate(state, nullptr);
    return result;
  }
}

}  // namespace tierline::libc
