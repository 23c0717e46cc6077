// Linked into every test program, so that it also runs rightly outside CTest.

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_options() {
  return "halt_on_error=1 "
         // The SIGSEGV handler allocates. It interrupts only accesses to blocks, never malloc.
         "report_signal_unsafe=0 "
         // A forked child starts movers of its own.
         "die_after_fork=0 "
         // Or each child that ends with threads running would take a second.
         "atexit_sleep_ms=0";
}
