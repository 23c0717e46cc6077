// What libtierline.so exports, and all that an adapter may call.
//
// The interface is plain C because the library carries its own C++ runtime. Any thread may call
// any function, and none throws. Until tierline_start has succeeded, only the functions under
// "Starting", tierline_owns and tierline_fault may be called. A failure that the job cannot
// survive, such as a full disk, prints one message and ends the process with status 1.
#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

// ---- Starting

// An option by its keyword name ("ram"), with its value as the user typed it. A name may repeat.
struct TierlineSetting {
  const char* name;
  const char* value;
};

// Starts the runtime, or gives the running one new options. Settings override TIERLINE_*
// variables. Returns null, or a message that stays valid until this thread's next call.
const char* tierline_start(const TierlineSetting* settings, std::size_t count) noexcept;

// Makes the calling process the root of a job, so that the processes it becomes or starts share
// one budget. Sets TIERLINE_JOB. Returns null or a message.
const char* tierline_create_job() noexcept;

// Null if the budget leaves room for tensors beside what the process holds now, else a message.
const char* tierline_check_budget() noexcept;

// Whether the options ask for torch's optimizers to be replaced.
bool tierline_host_optimizer_requested() noexcept;

// A forked child starts to watch its budget at its first block, or at this call.
void tierline_watch_budget() noexcept;

// For atexit, registered after the libraries whose destructors touch much memory have been loaded.
// Makes room for them.
void tierline_prepare_exit() noexcept;

// The figures of docs/statistics.md as JSON, valid until this thread's next call. Null before
// the runtime has started.
const char* tierline_stats() noexcept;

// ---- Plain memory

// A movable block aligned to 2 MiB, for a large malloc. Null if the runtime cannot take it, and
// the caller should use the next allocator.
void* tierline_allocate(std::size_t size, bool zeroed) noexcept;

// A block that reads as the private mapping of `size` bytes of a file would. Null as above.
void* tierline_map_file(int descriptor, std::int64_t offset, std::size_t size) noexcept;

// Takes any pointer that an allocating function here returned.
void tierline_free(void* pointer) noexcept;

// How many bytes the caller may use of the block that tierline_allocate or tierline_map_file
// returned as `pointer`. Zero for any other address.
std::size_t tierline_usable_size(const void* pointer) noexcept;

// Whether the address lies in the range that blocks come from. Takes no lock.
bool tierline_owns(const void* address) noexcept;

// ---- Access that the MMU cannot report

// Makes the range resident, and writable if `write`, and keeps it so until the matching
// tierline_unlock. Waits for transfers. Preserves errno. Ignores addresses that are not ours.
void tierline_lock(const void* address, std::size_t size, bool write) noexcept;
void tierline_unlock(const void* address, std::size_t size) noexcept;

// The most that one call should lock at a time. Larger requests are to be split.
std::size_t tierline_lock_limit() noexcept;

// Keeps the range resident and writable at the same physical pages until its block is freed.
// Returns null, or a message if that does not fit the budget.
const char* tierline_pin(const void* address, std::size_t size) noexcept;

// Pins the range, and leaves its protection to the job from now on. Returns as tierline_pin does.
const char* tierline_cede_protection(const void* address, std::size_t size) noexcept;
// Makes readable and writable again what the job has protected in the range.
void tierline_lift_protection(const void* address, std::size_t size) noexcept;

// For the SIGSEGV handler: makes the access possible and returns true, or returns false if the
// address is in no live block or the job has protected it. Preserves errno.
bool tierline_fault(const void* address, bool write) noexcept;

// ---- Tensors and operators

// Lives on the stack of the thread that runs an outermost operator, zeroed at the start.
struct TierlineScope {
  std::uint64_t id;
};

struct TierlineOperand {
  const void* address;
  std::size_t size;
  bool trainable;
  bool written;
};

enum TierlinePhase : std::uint8_t { kTierlineForward, kTierlineBackward, kTierlineNoGrad };

// Memory for a tensor, aligned to 64 bytes. `scope` is the operator that asks, or null.
// Null if the runtime cannot take it.
void* tierline_allocate_tensor(std::size_t size, TierlineScope* scope,
                               TierlinePhase phase) noexcept;

// Whether operators are worth announcing yet. Once true it stays true. Takes no lock.
bool tierline_wants_operators() noexcept;

// Whether the address is in a block that may move. Takes no lock.
bool tierline_movable(const void* address) noexcept;

// The number under which to announce the operator `name`.
std::uint32_t tierline_operator_id(const char* name) noexcept;

// Announces an operator and its movable operands. Never waits: what is absent is fetched while
// the operator starts. Call tierline_end_operator if `scope->id` is non-zero afterwards.
void tierline_begin_operator(TierlineScope* scope, std::uint32_t id, TierlinePhase phase,
                             const TierlineOperand* operands, std::size_t count) noexcept;
void tierline_end_operator(TierlineScope* scope) noexcept;

// How many operand bytes one call of an operator that can be split should name.
std::size_t tierline_group_size() noexcept;

// ---- Names from the job's model, for traces

// Whether the options ask for a trace.
bool tierline_tracing() noexcept;

// A new number for the path of a module or a parameter. Never 0.
std::uint32_t tierline_name_id(const char* name) noexcept;

// Says which module this thread is in from now on, or 0 for none. Returns the one before.
std::uint32_t tierline_set_module(std::uint32_t name) noexcept;

// Says that the range holds a parameter. Ignores memory that is not a block of its own or a file's.
void tierline_label(const void* address, std::size_t size, std::uint32_t name) noexcept;

// ---- Deferred work

// Does that work, unless it has been started already. It must not need Python's lock.
using TierlineDeferred = void (*)(std::uint64_t id);

// Whether memory has run short yet.
bool tierline_pressed() noexcept;

// Puts off some work until its operands are reached in any way, one that it writes is freed, or the
// process forks. Then `run` is called, on any thread. Meanwhile the operands have other addresses,
// for the work alone, which replace those given. Null addresses are passed over. `id` must be new.
// False if the work cannot wait, as when an operand is small, locked or being saved.
bool tierline_defer(std::uint64_t id, TierlineOperand* operands, std::size_t count,
                    TierlineDeferred run) noexcept;
// Finishes, on this thread, the work that the range is waiting for.
void tierline_reach(const void* address, std::size_t size) noexcept;
// The work is done, whether or not `run` was called for it.
void tierline_end_deferred(std::uint64_t id) noexcept;

}  // extern "C"
#pragma GCC visibility pop
