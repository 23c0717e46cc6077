// However a save is interrupted, it leaves the old checkpoint or the new one, whole.
#include <gtest/gtest.h>

#include <atomic>
#include <csignal>
#include <mutex>

#include "offload/checkpoint/crash_site.h"
#include "offload/child.h"
#include "support/failures.h"
#include "support/power_loss.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;
using os::Call;

constexpr std::int64_t kNew = CrashSite::kNew;

// Each test asserts its share, in each scenario.
constexpr int kLeastCalls = 30;
constexpr int kLeastTears = 8;
constexpr int kLossesPerCall = 10;
static_assert(3 * ((kLeastCalls * (1 + 2 + kLossesPerCall)) + kLeastTears) >= 1000);

bool touches_files(Call call) { return call >= Call::kOpen; }

// Notes some of the trees that a loss of power may leave, before each call and after the save.
class PowerLosses final : public os::Saboteur {
 public:
  struct Loss {
    Image image;
    bool after_success;
  };

  PowerLosses(const CrashSite& site, int per_call, int skipped_sync = -1)
      : per_call_(per_call), skipped_sync_(skipped_sync) {
    site.tree.become(site.before);
    site.resume();
    disk_.emplace(site.tree.root());
    if (exists(site.copy_of_old())) {
      for (const auto& file : fs::directory_iterator(site.copy_of_old())) disk_->forget_sync(file);
    }
    os::set_saboteur(this);
    linked = site.save(kNew);
    os::set_saboteur(nullptr);
    // A missing sync shows here if anywhere, in about one draw of four.
    note(std::max(per_call, 64), true);
  }

  std::vector<Loss> losses;
  int syncs = 0;
  bool linked = false;

 private:
  int before(Call call, std::size_t& /*size*/) override {
    if (!touches_files(call)) return 0;
    const std::scoped_lock lock(mutex_);
    note(per_call_, false);
    return call == Call::kSync && syncs++ == skipped_sync_ ? os::kPretend : 0;
  }

  void synced(int descriptor) override {
    const std::scoped_lock lock(mutex_);
    disk_->synced(descriptor);
  }

  void note(int count, bool after_success) {
    disk_->look();
    while (count-- > 0) losses.push_back({disk_->outcome(random_), after_success});
  }

  int per_call_;
  int skipped_sync_;
  std::mutex mutex_;
  std::optional<PowerLoss> disk_;
  std::mt19937 random_{1};
};

class Crash : public testing::TestWithParam<Scenario> {
 protected:
  testing::AssertionResult leaves_a_whole_checkpoint(bool after_success) {
    try {
      const std::int64_t found = site.found();
      return testing::AssertionResult(found == kNew || (found == site.old() && !after_success))
             << "found " << found;
    } catch (const Error& error) {
      return testing::AssertionFailure() << error.what();
    }
  }

  void expect_next_save_to_clear_up() {
    site.save(kNew + 1);
    EXPECT_EQ(site.strays(), std::set<std::string>());
  }

  // Trees that differ only in what no load reads are checked once.
  testing::AssertionResult survives(const PowerLosses& record) {
    std::set<std::pair<Image, bool>> seen;
    for (const auto& loss : std::views::reverse(record.losses)) {
      Image read = loss.image;
      std::erase_if(read, [](const auto& each) {
        return CrashSite::is_draft(each.first) || !each.first.starts_with("runs/job");
      });
      if (!seen.emplace(read, loss.after_success).second) continue;
      site.tree.become(loss.image);
      if (auto whole = leaves_a_whole_checkpoint(loss.after_success); !whole) return whole;
    }
    return testing::AssertionSuccess();
  }

  // Runs the save in a child under `rule`, for 0, 1, ... until it survives. Returns that number.
  int kill_until_it_survives(const std::function<void(int, Call, std::size_t&)>& rule) {
    for (int point = 0; !HasFailure(); ++point) {
      SCOPED_TRACE(point);
      site.tree.become(site.before);
      await_end_of_threads();
      const Child::Ending ending =
          Child([&] {
            site.resume();
            const ScopedSaboteur saboteur([&](Call call, std::size_t& size) {
              if (touches_files(call)) rule(point, call, size);
              return 0;
            });
            site.save(kNew);
            return 0;
          }).wait();
      EXPECT_TRUE(leaves_a_whole_checkpoint(ending.status == 0));
      if (ending.status == 0) return point;
      EXPECT_EQ(ending.status, 128 + SIGKILL) << ending.errors;
      expect_next_save_to_clear_up();
    }
    return 0;
  }

  // `lasting` has every later call that needs space fail too. Returns how many calls there are.
  int fail_each_call(int error, bool lasting) {
    for (int point = 0; !HasFailure(); ++point) {
      SCOPED_TRACE(point);
      site.tree.become(site.before);
      site.resume();
      std::atomic<int> calls = 0;
      std::string failure;
      try {
        const ScopedSaboteur saboteur([&](Call call, std::size_t&) {
          if (!touches_files(call)) return 0;
          const int number = calls++;
          const bool grows = call == Call::kCreate || call == Call::kWrite || call == Call::kLink;
          return number == point || (lasting && grows && number > point) ? error : 0;
        });
        site.save(kNew);
      } catch (const Error& thrown) {
        failure = thrown.what();
        EXPECT_TRUE(mentions(failure, os::describe(error)));
        EXPECT_TRUE(mentions(failure, "cannot save " + site.tree.root().string()));
      }
      EXPECT_TRUE(leaves_a_whole_checkpoint(failure.empty()));
      if (calls <= point) return point;
      // Once the new one shows, the old one's files stay until that is known to be durable.
      if (!site.strays().empty()) {
        EXPECT_EQ(site.found(), kNew) << *site.strays().begin();
        expect_next_save_to_clear_up();
      }
    }
    return 0;
  }

  static void expect_points(std::size_t points, std::size_t least) {
    RecordProperty("crash_points", std::to_string(points));
    EXPECT_GE(points, least);
  }

  CrashSite site{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(In, Crash,
                         testing::Values(Scenario::kFirstSave, Scenario::kOverwrite,
                                         Scenario::kRotation, Scenario::kTwoRanks));

TEST_P(Crash, AKillAtAnyCallLeavesAWholeCheckpointAndTheNextSaveClearsUp) {
  std::atomic<int> calls = 0;
  const auto kill_at = [&](int point, Call, std::size_t&) {
    if (calls++ == point) kill(getpid(), SIGKILL);
  };
  expect_points(kill_until_it_survives(kill_at), kLeastCalls);
}

TEST_P(Crash, SoDoesAKillInTheMiddleOfAnyWrite) {
  std::atomic<int> writes = 0;
  const auto tear = [&](int point, Call call, std::size_t& size) {
    thread_local bool torn = false;
    if (torn) kill(getpid(), SIGKILL);
    torn = call == Call::kWrite && writes++ == point / 2;
    if (torn) size = point % 2 == 0 ? 512 : size - 512;
  };
  expect_points(kill_until_it_survives(tear), kLeastTears);
}

TEST_P(Crash, AnErrorAtAnyCallLeavesAWholeCheckpointAndNoStrayFile) {
  expect_points(fail_each_call(EIO, false), kLeastCalls);
}

TEST_P(Crash, SoDoesADiskThatIsFullFromAnyCallOn) {
  expect_points(fail_each_call(ENOSPC, true), kLeastCalls);
}

TEST_P(Crash, ALossOfPowerAtAnyCallLeavesAWholeCheckpoint) {
  const PowerLosses record(site, kLossesPerCall);
  EXPECT_EQ(record.linked, GetParam() != Scenario::kFirstSave);
  EXPECT_TRUE(survives(record));
  expect_points(record.losses.size(), std::size_t{kLeastCalls} * kLossesPerCall);
  for (std::size_t at = 0; at < record.losses.size(); at += std::size_t{kLossesPerCall} * 2) {
    site.tree.become(record.losses[at].image);
    expect_next_save_to_clear_up();
  }
}

TEST_P(Crash, WithoutAnyOneOfItsSyncsItWouldNot) {
  const int syncs = PowerLosses(site, 0).syncs;
  EXPECT_GE(syncs, 6);
  for (int skipped = 0; skipped < syncs; ++skipped) {
    EXPECT_FALSE(survives(PowerLosses(site, kLossesPerCall, skipped))) << "sync " << skipped;
  }
}

}  // namespace
}  // namespace tierline
