// The real runtime, serving api.h, faults and fork while it lives. Only its ledger is a fake: the
// capacity is fixed, because sanitizers inflate the resident memory that the real one goes by.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "support/pages.h"
#include "tierline/offload/instance.h"

namespace tierline {

inline constexpr Bytes kPart = MiB(2);
inline constexpr Bytes kCapacity = MiB(24);

class FixedRuntime {
 public:
  explicit FixedRuntime(std::vector<SpillFolder> spill, PolicyKind policy = PolicyKind::kAuto)
      : runtime_({.ram = MiB(128), .spill = std::move(spill), .policy = policy, .quiet = true},
                 [this](Bytes) { return std::make_unique<FixedLedger>(*this); }) {
    set_running(&runtime_);
  }
  FixedRuntime(const FixedRuntime&) = delete;
  FixedRuntime& operator=(const FixedRuntime&) = delete;
  ~FixedRuntime() { set_running(nullptr); }

  Runtime& get() { return runtime_; }
  Statistics statistics() { return runtime_.statistics(); }
  // Of a spill folder, by its place in the list.
  TierFigures folder(std::size_t at = 0) {
    std::vector<TierFigures> tiers = statistics().tiers;
    tiers.resize(at + 3);
    return tiers[at + 2];
  }
  // The most that parts have taken, or that frames did at any look, spare ones included.
  Bytes peak() { return std::max(statistics().tiers[0].peak, most_held_.load()); }

  std::atomic<Bytes> capacity{kCapacity};
  std::atomic<bool> job_pressed = false;

 private:
  class FixedLedger final : public Ledger {
   public:
    explicit FixedLedger(FixedRuntime& owner) : owner_(owner) {}

    void survey(Duration /*now*/) override {}
    Balance balance(Bytes /*budget*/, const Claim& claim, bool /*pressed*/) override {
      const Bytes held = claim.held + claim.inherited;
      owner_.most_held_ = std::max(owner_.most_held_.load(), held);
      return {.capacity = owner_.capacity,
              .room = owner_.capacity,
              .resident = held,
              .job_pressed = owner_.job_pressed};
    }
    std::optional<std::string> claim_report(bool /*has_tensors*/) override { return ""; }
    std::unique_ptr<Ledger> for_child() override { return std::make_unique<FixedLedger>(owner_); }

   private:
    FixedRuntime& owner_;
  };

  std::atomic<Bytes> most_held_;
  Runtime runtime_;
};

inline Range allocate(Bytes size, bool zeroed = false) {
  return {static_cast<std::byte*>(tierline_allocate(size.size(), zeroed)), size.size()};
}

inline Range filled(Bytes size, std::uint64_t seed) {
  const Range block = allocate(size);
  fill(block, seed);
  return block;
}

// Leaves resident only what is locked.
inline void evict_everything() { tierline_free(filled(kCapacity * 2, 0).data()); }

// For what other threads bring about. The limit only turns a hang into a failure.
template <typename Condition>
bool eventually(Condition condition) {
  for (int tries = 0; tries < 20'000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

}  // namespace tierline
