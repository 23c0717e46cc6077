// When a job is refused or stopped, on figures that the test makes up.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "offload/child.h"
#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

constexpr Bytes kToldBudget = MiB(512);

// `tell` is given the time since the start, and whether a recount has been asked for.
class ToldLedger final : public Ledger {
 public:
  using Tell = std::function<Balance(const Claim&, Duration, bool)>;
  explicit ToldLedger(Tell tell) : tell_(std::move(tell)) {}

  void survey(Duration /*now*/) override {}
  void ask_for_recount() override { recounted_ = true; }
  Balance balance(Bytes /*budget*/, const Claim& claim, bool /*pressed*/) override {
    return tell_(claim, std::chrono::steady_clock::now() - start_, recounted_);
  }
  std::optional<std::string> claim_report(bool /*has_tensors*/) override { return std::nullopt; }
  std::unique_ptr<Ledger> for_child() override { return nullptr; }

 private:
  Tell tell_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool recounted_ = false;
};

std::unique_ptr<Runtime> told_runtime(const ToldLedger::Tell& tell) {
  return std::make_unique<Runtime>(Options{.ram = kToldBudget, .quiet = true},
                                   [&](Bytes) { return std::make_unique<ToldLedger>(tell); });
}

// A job with tensors that runs for longer than the grace period, unless it is stopped.
Child job_told(const ToldLedger::Tell& tell) {
  return Child([&] {
    const std::unique_ptr<Runtime> runtime = told_runtime(tell);
    runtime->add_device([] { return DeviceFigures(); });
    std::this_thread::sleep_for(std::chrono::seconds(7));
    return 0;
  });
}

TEST(Allowance, StopsAJobOnlyIfItIsSurelyOverItsBudgetAndNothingGivesWay) {
  const Balance over{.resident = MiB(700), .frames = MiB(100), .movable = MiB(100)};
  const auto changed = [&](auto change) {
    return job_told([&](const Claim&, Duration elapsed, bool recounted) {
      Balance balance = over;
      change(balance, elapsed, recounted);
      return balance;
    });
  };
  Child sure = changed([](Balance&, Duration, bool) {});
  Child guessed = changed([](Balance& told, Duration, bool) { told.guessed = MiB(200); });
  Child uncounted = changed([](Balance& told, Duration, bool) { told.current = false; });
  Child outdated = changed([](Balance& told, Duration, bool recounted) {
    if (recounted) told.resident = MiB(400);
  });
  Child giving_way = changed([](Balance& told, Duration elapsed, bool) {
    told.movable -= MiB(elapsed / std::chrono::seconds(1));
  });

  // The frames of other processes are tensors too.
  EXPECT_THAT(sure.wait().errors, testing::HasSubstr("needs 600.00 MiB without its tensors"));
  for (Child* spared : {&guessed, &uncounted, &outdated, &giving_way}) {
    EXPECT_EQ(spared->wait().errors, "");
  }
}

TEST(Allowance, DoesNotCountWhatDevicesCanGiveBackAgainstTheBudget) {
  const std::unique_ptr<Runtime> runtime = told_runtime([](const Claim& claim, Duration, bool) {
    return Balance{.room = MiB(-50), .resident = kToldBudget, .lent = claim.lent};
  });
  runtime->count_recallable(MiB(100));
  EXPECT_EQ(runtime->shortfall(), std::nullopt);
  runtime->count_recallable(MiB(-60));
  EXPECT_THAT(runtime->shortfall(), testing::Optional(testing::HasSubstr("needs 472.00 MiB")));
}

TEST(Allowance, HasDevicesGiveWayToThoseOfARankThatHasLess) {
  const std::unique_ptr<Runtime> runtime = told_runtime([](const Claim&, Duration, bool) {
    return Balance{.capacity = MiB(200), .room = MiB(200), .least_loan_wanted = MiB(40)};
  });
  runtime->count_recallable(MiB(32));
  EXPECT_TRUE(runtime->lend(MiB(32), MiB(8), [] {}));
  EXPECT_FALSE(runtime->lend(MiB(32), MiB(16), [] {}));
  EXPECT_FALSE(runtime->recalls(MiB(32), false));
  runtime->count_recallable(MiB(16));
  EXPECT_TRUE(runtime->recalls(MiB(48), false));
}

}  // namespace
}  // namespace tierline
