#include "tierline/offload/spill_quotas.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <ranges>
#include <thread>
#include <utility>

namespace tierline {
namespace {

// For a process that has idle space, but has been stopped.
constexpr Duration kTimeToTrim = std::chrono::seconds(10);

// The same by whichever path a process has reached it.
std::uint64_t identity_of_folder(const std::filesystem::path& folder) {
  struct stat status{};
  stat(folder.c_str(), &status);
  return std::rotl<std::uint64_t>(status.st_dev, 40) ^ status.st_ino;
}

}  // namespace

class SpillQuotas::Account final : public Quota {
 public:
  Account(std::shared_ptr<SpillQuotas> quotas, std::uint64_t folder, Bytes limit,
          std::function<void()> trim)
      : quotas_(std::move(quotas)),
        place_(quotas_->table_.spills.take()),
        limit_(limit),
        trim_(std::move(trim)) {
    place_.taken = place_.idle = Bytes();
    place_.waiting = false;
    place_.folder = folder;
    quotas_->accounts_.push_back(this);
  }
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account() override {
    std::erase(quotas_->accounts_, this);
    if (is_own()) place_.owner = os::ProcessId();
  }

  bool take(Bytes size) override {
    const auto deadline = std::chrono::steady_clock::now() + kTimeToTrim;
    while (!try_to_take(size)) {
      for (const JobTable::Spill& each : neighbours()) {
        if (const os::ProcessId owner = each.owner; !os::is_alive(owner)) {
          quotas_->table_.spills.vacate(owner);
        }
      }
      const Bytes idle = sum(&JobTable::Spill::idle);
      const bool hopeless = sum(&JobTable::Spill::taken) - idle + size > limit_;
      if (std::chrono::steady_clock::now() >= deadline) idle_in_vain_ = idle;
      if (hopeless || idle_in_vain_ == idle) {
        place_.waiting = false;
        return false;
      }
      // Not the first time, since this process's own files may have all that it takes.
      if (place_.waiting.exchange(true)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      quotas_->give_way();
    }
    place_.waiting = false;
    return true;
  }

  void give(Bytes size) override { place_.taken = place_.taken.load() - size; }

  void set_idle(Bytes size) override {
    if (is_own()) place_.idle = size;
  }

  void give_way() {
    if (!is_own() || place_.idle.load() == Bytes()) return;
    const auto waits = [](const JobTable::Spill& each) {
      return each.waiting && os::is_alive(each.owner);
    };
    if (std::ranges::any_of(neighbours(), waits)) trim_();
  }

 private:
  // A forked child has its parent's files, for reading.
  [[nodiscard]] bool is_own() const { return getpid() == owner_; }

  // The files in the folder, this one included.
  [[nodiscard]] std::vector<std::reference_wrapper<const JobTable::Spill>> neighbours() const {
    return {std::from_range,
            quotas_->table_.spills.all() | std::views::filter([this](const JobTable::Spill& each) {
              return each.owner.load().pid != 0 && each.folder == place_.folder;
            })};
  }

  [[nodiscard]] Bytes sum(std::atomic<Bytes> JobTable::Spill::* figure) const {
    Bytes total;
    for (const JobTable::Spill& each : neighbours()) total += each.*figure;
    return total;
  }

  // Of two that take the last space at once, at least one sees the other.
  bool try_to_take(Bytes size) {
    place_.taken = place_.taken.load() + size;
    if (sum(&JobTable::Spill::taken) <= limit_) return true;
    give(size);
    return false;
  }

  std::shared_ptr<SpillQuotas> quotas_;
  JobTable::Spill& place_;
  pid_t owner_ = getpid();
  Bytes limit_;
  std::function<void()> trim_;
  std::optional<Bytes> idle_in_vain_;  // What a stopped process has, and was waited for once.
};

OpenQuota SpillQuotas::opener(const std::filesystem::path& folder, Bytes limit) {
  return [self = shared_from_this(), id = identity_of_folder(folder),
          limit](std::function<void()> trim) {
    return std::make_unique<Account>(self, id, limit, std::move(trim));
  };
}

void SpillQuotas::give_way() {
  for (Account* account : accounts_) account->give_way();
}

}  // namespace tierline
