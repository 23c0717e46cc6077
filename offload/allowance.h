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
  [[nodiscard]] std::string complaint(Bytes more_locked) const;

  std::unique_ptr<Ledger> ledger_;
  HostMemory& memory_;
  const Scheduler& scheduler_;
  Bytes budget_;
  bool asked_for_ = false;
  Balance balance_;
  Bytes capacity_;
  Bytes aside_;
  Duration aside_until_{};
  Bytes zeroed_at_renewal_;
  Bytes evicted_at_renewal_;
  Bytes peak_;
  std::optional<Duration> short_at_;
  std::optional<Duration> starved_since_;
  std::optional<Duration> over_since_;
  std::int64_t surveys_over_ = 0;
};

}  // namespace tierline
