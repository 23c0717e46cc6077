// Says how much memory this process's frames may take, so that the whole job stays in its budget.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tierline/allocator/quota.h"
#include "tierline/allocator/units.h"

namespace tierline {

// What a process has and needs of the memory that can move.
struct Claim {
  Bytes held;         // Frames, without those inherited.
  Bytes inherited;    // Frames shared with the parent since a fork.
  Bytes wanted;       // At least `held`.
  Bytes lent;         // To devices, which give it back when asked. It is no frames.
  Bytes loan_wanted;  // In all, if they have just been refused more.
};

struct Balance {
  Bytes capacity;   // For this process's frames, the inherited ones included.
  Bytes room;       // For the frames of all processes.
  Bytes resident;   // Of the whole job.
  Bytes own_fixed;  // This process without its frames.
  bool job_pressed = false;
  Bytes guessed;        // `resident` may be too high by this, and `room` too low.
  bool current = true;  // False if the other processes could not be measured this time.
  Bytes frames;         // Of the whole job, like the next two.
  Bytes lent;
  Bytes movable;  // Those, and inherited frames once for each process that has them.
  Bytes shared;   // The most inherited frames that a process has.
  Bytes peak;     // As any rank has seen it.
  std::optional<Bytes> lower_budget;       // Another rank's, which then holds for this one too.
  std::optional<Bytes> least_loan_wanted;  // By the devices of another process.
};

struct Ranks {
  std::optional<int> own;
  int count = 1;  // On this machine, at most at one time.
};

// One process's share of `room`. It may take its part of what is free, and must give way to others
// that hold less than they want and less than an equal share.
Bytes share_of(Bytes room, const Claim& own, std::span<const Claim> others);

// What is kept free of a budget. Memory that we do not allocate can grow between two looks at it,
// and while a write makes room.
Bytes headroom(Bytes budget, std::size_t processes = 1);

class Ledger {
 public:
  Ledger() = default;
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  virtual ~Ledger() = default;

  // For the monitor thread: false if a survey now would find what the last one did.
  virtual bool may_have_grown(Duration /*now*/) { return true; }
  // The slow part, for the monitor thread, which holds no lock meanwhile.
  virtual void survey(Duration now) = 0;
  // After that, if the job can use the memory that cold code takes, or `needs` it.
  virtual void shed_code(Duration /*now*/, bool /*needs*/) {}

  // The rest runs under the runtime's mutex, in microseconds.
  virtual Bytes agree_on_budget(Bytes budget, bool /*asked_for*/) { return budget; }
  // Has the next survey guess nothing that it can measure.
  virtual void ask_for_recount() {}
  virtual Balance balance(Bytes budget, const Claim& claim, bool pressed) = 0;
  // Asked at the first tensor, or at exit if there was none. Nothing if this process leaves the
  // summary, statistics and trace to another; else what it appends to their file names.
  virtual std::optional<std::string> claim_report(bool has_tensors) = 0;
  // After that claim.
  [[nodiscard]] virtual Ranks ranks() const { return {}; }
  // What holds the whole job to a spill folder's limit. Empty if it has none.
  virtual OpenQuota quota(const std::filesystem::path& /*folder*/, std::optional<Bytes> /*limit*/) {
    return {};
  }
  // Before a fork, whose child then calls the next.
  virtual void expect_child() {}
  // The ledger for a forked child. This one is abandoned there: a survey may have been under way.
  virtual std::unique_ptr<Ledger> for_child() = 0;
};

// The ledger of the job that this process belongs to. `arena` is the size of its address space.
std::unique_ptr<Ledger> make_job_ledger(Bytes arena);

}  // namespace tierline
