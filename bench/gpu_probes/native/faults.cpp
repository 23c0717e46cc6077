// Evicts one range of host memory, and a SIGSEGV handler that brings it back frame by frame.

#include <pybind11/pybind11.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <system_error>

namespace {

constexpr size_t kFrame = size_t{2} << 20;
constexpr int kMove = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;

char* range = nullptr;
size_t range_size = 0;
char* pool = nullptr;  // Where the range's pages are; null if it is only write-protected.
std::atomic<int> faults = 0;
std::atomic<int> faults_on_other_threads = 0;
std::atomic<unsigned> stall_seconds = 0;

void Check(bool ok, const char* call) {
  if (!ok) throw std::system_error(errno, std::generic_category(), call);
}

void Repair(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const size_t offset = static_cast<size_t>(static_cast<char*>(info->si_addr) - range) & -kFrame;
  if (offset >= range_size) {
    signal(SIGSEGV, SIG_DFL);
    return;
  }
  ++faults;
  if (gettid() != getpid()) ++faults_on_other_threads;
  if (const unsigned stall = stall_seconds.exchange(0)) sleep(stall);
  mprotect((pool ? pool : range) + offset, kFrame, PROT_READ | PROT_WRITE);
  if (pool) mremap(pool + offset, kFrame, kFrame, kMove, range + offset);
}

void Watch(uintptr_t address, size_t size, int protection) {
  range = reinterpret_cast<char*>(address);
  range_size = size;
  pool = nullptr;
  faults = faults_on_other_threads = 0;
  Check(mprotect(range, size, protection) == 0, "mprotect");
}

void Evict(uintptr_t address, size_t size, uintptr_t pool_address) {
  Watch(address, size, PROT_NONE);
  pool = reinterpret_cast<char*>(pool_address);
  Check(mremap(range, size, size, kMove, pool) != MAP_FAILED, "mremap");
}

void Install() {
  struct sigaction action = {};
  action.sa_sigaction = Repair;
  action.sa_flags = SA_SIGINFO;
  Check(sigaction(SIGSEGV, &action, nullptr) == 0, "sigaction");
}

bool Installed() {
  struct sigaction action = {};
  Check(sigaction(SIGSEGV, nullptr, &action) == 0, "sigaction");
  return action.sa_sigaction == Repair;
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("install", Install);
  m.def("installed", Installed);
  m.def("evict", Evict);
  m.def("write_protect", [](uintptr_t address, size_t size) { Watch(address, size, PROT_READ); });
  m.def("stall_next_fault", [](unsigned seconds) { stall_seconds = seconds; });
  m.def("faults", [] { return faults.load(); });
  m.def("faults_on_other_threads", [] { return faults_on_other_threads.load(); });
}
