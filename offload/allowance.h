// The capacity that the scheduler works with: the ledger's, renewed as frames are added, and
// judged for whether the job can live on it. Calls are made under the runtime's mutex.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tierline/offload/host_memory.h"
#include "tierline/offload/ledger.h"
#include "tierline/offload/scheduler.h"

namespace tierline {

class Allowance {
 public:
  Allowance(std::unique_ptr<Ledger> ledger, HostMemory& memory, const Scheduler& scheduler)
      : ledger_(std::move(ledger)), memory_(memory), scheduler_(scheduler) {}

  // A budget that nobody asked for is exceeded if need be, and never stops the job.
  void set_budget(Bytes budget, bool asked_for);

  // Keeps this much more of the capacity free for a while, as far as the job can do without it.
  void set_aside(Bytes bytes, Duration time);
  void end_aside();

  // Devices have taken or given back memory that can be recalled.
  void count_loan(Bytes change) { lent_ += change; }
  // They have asked for `more` in vain.
  void note_refused_loan(Bytes more);
  // Whether they have, or would have with `more`, above what another process's ask for in vain.
  [[nodiscard]] bool lends_unfairly(Bytes more) const;

  Bytes capacity();
  void renew();
  // A thread is waiting for memory.
  void note_wait();

  // What the job's room lacks for this process to work in it. Negative if it has more.
  [[nodiscard]] Bytes missing() const;
  // The message, if the budget leaves too little for tensors now.
  [[nodiscard]] std::optional<std::string> shortfall(Bytes more_locked = {}) const;
  // Throws that message once it has been true for too long to be a passing peak.
  void enforce(bool has_tensors);
  // How long the job can go unwatched.
  [[nodiscard]] Duration pause() const;

  void restart_in_child();

  Ledger& ledger() { return *ledger_; }
  [[nodiscard]] const Balance& balance() const { return balance_; }
  [[nodiscard]] Bytes budget() const { return budget_; }
  [[nodiscard]] bool asked_for() const { return asked_for_; }
  [[nodiscard]] Bytes peak() const { return peak_; }

 private:
  // What is locked, and this many parts more.
  [[nodiscard]] Bytes with_parts(std::int64_t count) const;
  [[nodiscard]] Bytes least() const;
  // What is still missing once devices have given back what they can, and is no guess.
  [[nodiscard]] Bytes surely_missing() const;
  [[nodiscard]] std::string complaint(Bytes more_locked) const;

  std::unique_ptr<Ledger> ledger_;
  HostMemory& memory_;
  const Scheduler& scheduler_;
  Bytes given_;
  Bytes budget_;  // That, or another rank's.
  bool asked_for_ = false;
  Balance balance_;
  Bytes capacity_;
  Bytes aside_;
  Duration aside_until_{};
  Bytes zeroed_at_renewal_;
  Bytes evicted_at_renewal_;
  Bytes peak_;
  Bytes lent_;
  Bytes loan_wanted_;
  Duration loan_wanted_until_{};
  std::optional<Duration> short_at_;
  std::optional<Duration> starved_since_;
  std::optional<Duration> over_since_;
  Bytes least_movable_;  // Since then.
  std::int64_t surveys_over_ = 0;
  std::int64_t surveys_since_recount_ = 0;
};

}  // namespace tierline
