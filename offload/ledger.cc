#include "tierline/offload/ledger.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <format>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "tierline/allocator/os/process.h"
#include "tierline/allocator/os/threads.h"
#include "tierline/offload/census.h"
#include "tierline/offload/cold_code.h"
#include "tierline/offload/file_pages.h"
#include "tierline/offload/job_table.h"
#include "tierline/offload/launcher.h"
#include "tierline/offload/spill_quotas.h"

namespace tierline {
namespace {

constexpr Duration kFilePause = std::chrono::milliseconds(4);
// Memory shrinks, and a driver can map more, with no page fault.
constexpr Duration kLongestTrust = std::chrono::milliseconds(40);
// What workers may map of a data set before a busy machine has counted them.
constexpr Bytes kScannedUnseen = GiB(2);

Bytes own_anonymous() {
  const os::Footprint own = os::own_footprint();
  return own.resident - own.from_files;
}

class JobLedger final : public Ledger {
 public:
  // A forked child goes on with its parent's quotas, since it has that one's tiers.
  JobLedger(JobTable& table, Bytes arena, std::shared_ptr<SpillQuotas> inherited)
      : table_(table),
        self_(table.enrol(arena, inherited ? own_anonymous() : Bytes())),
        census_(table),
        forked_(inherited != nullptr),
        quotas_(forked_ ? std::move(inherited) : std::make_shared<SpillQuotas>(table)) {
    os::count_far_pages_in(self_.far);
    if (table.of_ranks && table.is_root(self_.owner)) take_rank(launcher::rank());
  }
  JobLedger(const JobLedger&) = delete;
  JobLedger& operator=(const JobLedger&) = delete;

  ~JobLedger() override {
    stopping_ = true;
    if (file_watcher_.joinable()) file_watcher_.join();
  }

  bool may_have_grown(Duration now) override {
    const os::Pulse before = std::exchange(pulse_, os::pulse());
    // The census does not search for new processes at every count.
    if (pulse_.threads != before.threads) wary_until_ = now + kLongestTrust;
    // A sandbox's kernel may count no faults.
    const bool quiet = pulse_ == before && pulse_.faults > 0 && now >= wary_until_;
    if (quiet && count_.processes == 1 && count_.current && now < trusted_until_) return false;
    trusted_until_ = now + kLongestTrust;
    return true;
  }

  void survey(Duration now) override {
    if (recount_.exchange(false)) census_.distrust();
    Census::Count count;
    os::apart([&] {
      if (table_.pressed && !file_watcher_.joinable()) limit_file_pages();
      count = census_.take(now, tolerance_);
    });
    // A scan of a mapped data set outruns a thread that also has other processes to measure.
    if (is_tight() && count.processes > 1 && !file_watcher_.joinable()) {
      file_watcher_ = os::start_service_thread("tierline-files", [this] {
        for (; !stopping_; std::this_thread::sleep_for(is_tight() ? kFilePause : kFilePause * 25)) {
          if (is_tight()) limit_file_pages();
        }
      });
    }
    const std::scoped_lock lock(mutex_);
    count_ = std::move(count);
  }

  void shed_code(Duration now, bool needs) override {
    // Pages that another process maps too would stay, while the census took them to be gone.
    if (count_.processes > 1 || keeps_code_) return;
    code_reserve_ = cold_code_.shed(now, needs);
    self_.reserved = code_reserve_.load() + file_reserve_.load();
  }

  // What the machine can spare shrinks as the job grows, so the first member's figure stands.
  Bytes agree_on_budget(Bytes budget, bool asked_for) override {
    self_.budget = asked_for ? budget : Bytes();
    if (asked_for) return table_.budget = budget;
    Bytes agreed;
    return table_.budget.compare_exchange_strong(agreed, budget) ? budget : agreed;
  }

  void ask_for_recount() override { recount_ = true; }

  Balance balance(Bytes budget, const Claim& claim, bool pressed) override {
    self_.held = claim.held;
    self_.inherited = claim.inherited;
    self_.wanted = claim.wanted;
    self_.lent = claim.lent;
    self_.loan_wanted = claim.loan_wanted;
    if (pressed) table_.pressed = true;
    quotas_->give_way();
    const os::Footprint own = os::own_footprint();

    const std::scoped_lock lock(mutex_);
    const Census::Count count = count_.with_newcomers(table_);
    Balance result{.own_fixed = own.resident - claim.held - claim.inherited - claim.lent,
                   .job_pressed = table_.pressed,
                   .guessed = count.guessed,
                   .current = count.current,
                   .lent = claim.lent,
                   .movable = claim.inherited,
                   .lower_budget = look_at_ranks(count.members, budget)};
    budget = result.lower_budget.value_or(budget);
    Bytes held = claim.held;
    // A frame shared with a child doubles the moment that either writes to it.
    Bytes shared = claim.inherited;
    others_.clear();
    for (const JobTable::Member* member : count.members) {
      const Claim& other = others_.emplace_back(Claim{
          member->held, member->inherited, member->wanted, member->lent, member->loan_wanted});
      held += other.held;
      shared = std::max(shared, other.inherited);
      result.lent += other.lent;
      result.movable += other.inherited;
      if (other.loan_wanted == Bytes()) continue;
      result.least_loan_wanted =
          std::min(other.loan_wanted, result.least_loan_wanted.value_or(other.loan_wanted));
    }
    const Bytes fixed = own.resident - claim.held + count.outside;
    result.room = budget - headroom(budget, count.processes) - fixed - shared - self_.reserved;
    result.capacity = share_of(result.room, claim, others_) + claim.inherited;
    result.resident = fixed + held;
    result.frames = held;
    result.shared = shared;
    result.movable += held + result.lent;
    result.peak = share_peak(result.resident - result.guessed);
    near_budget_ = budget - result.resident < kScannedUnseen;
    tolerance_ = std::max(budget / 32, (result.room - held) / 2);
    // While everything fits, a data set may have a part of what is free.
    const Bytes for_files =
        std::max(budget / 32, table_.pressed ? Bytes() : (budget - result.resident) / 2);
    file_page_allowance_ = std::max(for_files / static_cast<std::int64_t>(count.processes), MiB(8));
    return result;
  }

  std::optional<std::string> claim_report(bool has_tensors) override {
    self_.has_tensors = has_tensors;
    const std::optional<int> rank = launcher::rank();
    const bool root = table_.is_root(self_.owner);
    if (forked_ || is_worker(rank)) return std::nullopt;
    if (!has_tensors && (!root || table_.has_tensors)) return std::nullopt;
    if (has_tensors) table_.has_tensors = true;
    const std::uint32_t earlier = table_.reporters++;
    take_rank(rank);
    if (rank && (!root || table_.of_ranks)) return std::format(".rank{}", *rank);
    return earlier == 0 ? "" : std::format(".{}", earlier);
  }

  [[nodiscard]] Ranks ranks() const override { return ranks_; }

  OpenQuota quota(const std::filesystem::path& folder, std::optional<Bytes> limit) override {
    return limit ? quotas_->opener(folder, *limit) : nullptr;
  }

  void expect_child() override { ++table_.children_expected; }

  std::unique_ptr<Ledger> for_child() override {
    auto ledger = std::make_unique<JobLedger>(table_, self_.arena, quotas_);
    if (--table_.children_expected < 0) ++table_.children_expected;
    return ledger;
  }

 private:
  [[nodiscard]] bool is_tight() const { return table_.pressed || near_budget_; }

  void limit_file_pages() {
    file_reserve_ = file_pages_.limit(os::own_footprint().from_files, file_page_allowance_);
    self_.reserved = code_reserve_.load() + file_reserve_.load();
  }

  void take_rank(std::optional<int> rank) {
    ranks_.own = rank;
    self_.rank = rank.value_or(JobTable::kNoRank);
  }

  // Its parent has tensors, and has not started it as another rank.
  bool is_worker(std::optional<int> rank) {
    const os::ProcessId parent = os::vitals(getppid()).id;
    return std::ranges::any_of(table_.members.all(), [&](const JobTable::Member& member) {
      if (parent.pid == 0 || member.owner.load() != parent || !member.has_tensors) return false;
      return !rank || member.rank == *rank || !launcher::group();
    });
  }

  // Counts them, and returns the lowest of their budgets that is below `budget`.
  std::optional<Bytes> look_at_ranks(std::span<const JobTable::Member* const> members,
                                     Bytes budget) {
    std::optional<Bytes> lowest;
    int count = 1;
    for (const JobTable::Member* member : members) {
      if (member->rank == JobTable::kNoRank || member->rank == ranks_.own) continue;
      // A launcher that is itself one of Slurm's tasks has a rank too.
      if (table_.has_tensors && !member->has_tensors) continue;
      ++count;
      const Bytes given = member->budget;
      if (given > Bytes() && given < lowest.value_or(budget)) lowest = given;
    }
    if (!ranks_.own) return std::nullopt;
    ranks_.count = std::max(ranks_.count, count);
    return lowest;
  }

  Bytes share_peak(Bytes resident) {
    if (!ranks_.own) return {};
    Bytes peak = table_.peak;
    while (peak < resident && !table_.peak.compare_exchange_weak(peak, resident)) {
    }
    return std::max(peak, resident);
  }

  JobTable& table_;
  JobTable::Member& self_;
  Census census_;
  bool forked_;
  std::shared_ptr<SpillQuotas> quotas_;
  Ranks ranks_;
  std::vector<Claim> others_;
  os::Pulse pulse_;
  Duration wary_until_{};
  Duration trusted_until_{};
  FilePages file_pages_;
  bool keeps_code_ = std::getenv("TIERLINE_KEEP_CODE") != nullptr;
  ColdCode cold_code_;
  std::atomic<Bytes> file_reserve_;
  std::atomic<Bytes> code_reserve_;
  std::thread file_watcher_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> near_budget_ = false;
  std::atomic<Bytes> file_page_allowance_ = GiB(1);
  std::atomic<Bytes> tolerance_;
  std::atomic<bool> recount_ = false;
  std::mutex mutex_;
  Census::Count count_;  // Under `mutex_`.
};

}  // namespace

Bytes headroom(Bytes budget, std::size_t processes) {
  return MiB(16) + (budget / 256) + (MiB(12) * static_cast<std::int64_t>(processes));
}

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
  return std::make_unique<JobLedger>(JobTable::join(), arena, nullptr);
}

}  // namespace tierline
