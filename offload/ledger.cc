#include "tierline/offload/ledger.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <format>
#include <mutex>
#include <vector>

#include "tierline/allocator/os/process.h"
#include "tierline/offload/census.h"
#include "tierline/offload/file_pages.h"
#include "tierline/offload/job_table.h"

namespace tierline {
namespace {

// Memory that we do not allocate can grow between two looks at it, and while a write makes room.
Bytes headroom(Bytes budget, std::size_t processes) {
  return MiB(16) + (budget / 256) + (MiB(12) * static_cast<std::int64_t>(processes));
}

class JobLedger final : public Ledger {
 public:
  JobLedger(JobTable& table, Bytes arena, bool forked)
      : table_(table), self_(table.enrol(arena)), census_(table), forked_(forked) {}

  void survey(Duration now) override {
    self_.reserved =
        table_.pressed ? file_pages_.limit(own_file_pages_, file_page_allowance_) : Bytes();
    const Census::Count& count = census_.take(now, tolerance_);
    const std::scoped_lock lock(mutex_);
    count_ = count;
  }

  // What the machine can spare shrinks as the job grows, so the first member's figure stands.
  Bytes agree_on_budget(Bytes budget, bool asked_for) override {
    if (asked_for) return table_.budget = budget;
    Bytes agreed;
    return table_.budget.compare_exchange_strong(agreed, budget) ? budget : agreed;
  }

  Balance balance(Bytes budget, const Claim& claim, bool pressed) override {
    self_.held = claim.held;
    self_.inherited = claim.inherited;
    self_.wanted = claim.wanted;
    if (pressed) table_.pressed = true;
    const os::Footprint own = os::own_footprint();
    own_file_pages_ = own.from_files;

    const std::scoped_lock lock(mutex_);
    Bytes held = claim.held;
    // A frame shared with a child doubles the moment that either writes to it.
    Bytes shared = claim.inherited;
    others_.clear();
    for (const JobTable::Member* member : count_.members) {
      const Claim& other =
          others_.emplace_back(Claim{member->held, member->inherited, member->wanted});
      held += other.held;
      shared = std::max(shared, other.inherited);
    }
    const Bytes fixed = own.resident - claim.held + count_.outside;
    const Bytes room =
        budget - headroom(budget, count_.processes) - fixed - shared - self_.reserved;
    tolerance_ = std::max(budget / 32, (room - held) / 2);
    file_page_allowance_ =
        std::max(budget / 32 / static_cast<std::int64_t>(count_.processes), MiB(8));
    return {.capacity = share_of(room, claim, others_) + claim.inherited,
            .room = room,
            .resident = fixed + held,
            .own_fixed = own.resident - claim.held - claim.inherited,
            .job_pressed = table_.pressed};
  }

  std::optional<std::string> claim_report(bool has_tensors) override {
    self_.has_tensors = has_tensors;
    const char* rank = std::getenv("RANK");  // NOLINT(concurrency-mt-unsafe)
    const bool worker = std::ranges::any_of(table_.members(), [](const JobTable::Member& member) {
      return member.pid == getppid() && member.has_tensors;
    });
    if (forked_ || worker) return std::nullopt;
    if (!has_tensors && (getpid() != table_.root || table_.reporters > 0)) return std::nullopt;
    const std::uint32_t earlier = table_.reporters++;
    if (rank != nullptr && getpid() != table_.root)
      return std::format(".rank{}", std::strtol(rank, nullptr, 10));
    return earlier == 0 ? "" : std::format(".{}", earlier);
  }

  std::unique_ptr<Ledger> for_child() override {
    return std::make_unique<JobLedger>(table_, self_.arena, true);
  }

 private:
  JobTable& table_;
  JobTable::Member& self_;
  Census census_;
  bool forked_;
  std::vector<Claim> others_;
  FilePages file_pages_;
  std::atomic<Bytes> own_file_pages_;
  std::atomic<Bytes> file_page_allowance_ = GiB(1);
  std::atomic<Bytes> tolerance_;
  std::mutex mutex_;
  Census::Count count_;  // Under `mutex_`.
};

}  // namespace

Bytes share_of(Bytes room, const Claim& own, std::span<const Claim> others) {
  const std::int64_t claimants =
      1 + std::ranges::count_if(others, [](const Claim& other) { return other.wanted > Bytes(); });
  const auto entitlement = [&](const Claim& claim) {
    return std::clamp(room / claimants, Bytes(), claim.wanted);
  };
  Bytes free = room - own.held;
  Bytes most = room;
  for (const Claim& other : others) {
    free -= other.held;
    most -= std::max(entitlement(other), other.held);
  }
  most = std::max(most, entitlement(own));
  const Bytes lacking = entitlement(own) - own.held;
  const Bytes change = free >= Bytes() ? std::max(free / claimants, std::min(free, lacking))
                                       : std::max(free, std::min(lacking, Bytes()));
  return std::max(std::min(own.held + change, most), Bytes());
}

std::unique_ptr<Ledger> make_job_ledger(Bytes arena) {
  return std::make_unique<JobLedger>(JobTable::join(), arena, false);
}

}  // namespace tierline
