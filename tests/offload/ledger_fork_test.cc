// The real ledger among forked workers, with its surveys at the moments that the test chooses.
#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include <memory>
#include <tuple>
#include <vector>

#include "offload/child.h"
#include "support/pages.h"
#include "tierline/offload/ledger.h"

namespace tierline {
namespace {

class LedgerWithWorkers : public testing::Test {
 protected:
  static constexpr Bytes kBudget = GiB(8);
  static constexpr Bytes kFrames = MiB(32);
  // Shared with every worker. Counting it twice, or losing a share of it, would show.
  static constexpr Bytes kHeap = MiB(128);
  // What a worker copies in passing. It is more under sanitizers.
  static constexpr Bytes kDoubt = MiB(64);

  void SetUp() override {
    fill(heap.range, 1);
    survey();
  }

  void TearDown() override {
    eventfd_write(done.number(), workers.size());
    for (Child& worker : workers) EXPECT_EQ(worker.wait().status, 0);
  }

  // It claims frames, copies some of the heap, and stays.
  void fork_worker(Bytes copied = {}) {
    ledger->expect_child();
    workers.emplace_back([&] {
      Ledger* own = ledger->for_child().release();
      own->balance(kBudget, {.held = kFrames, .wanted = kFrames}, false);
      fill(heap.range.first(copied.size()), 3);
      eventfd_t count = 0;
      eventfd_write(ready.number(), 1);
      return eventfd_read(done.number(), &count);
    });
    eventfd_t count = 0;
    eventfd_read(ready.number(), &count);
  }

  void survey() { ledger->survey(now += std::chrono::milliseconds(100)); }
  Balance balance() { return ledger->balance(kBudget, {}, false); }
  Balance measured() {
    for (int surveys = 0; surveys < 20 && (surveys == 0 || !balance().current); ++surveys) survey();
    return balance();
  }

  void expect_growth(const Balance& before, Bytes growth) {
    const Balance after = balance();
    EXPECT_GT(after.resident - before.resident, growth - MiB(2));
    EXPECT_LT(after.resident - before.resident, growth + kDoubt);
    EXPECT_GT(before.capacity - after.capacity, growth);
  }

  Pages heap{kHeap};
  // A job of its own, whatever earlier tests have left in theirs.
  int unset = unsetenv("TIERLINE_JOB");
  std::unique_ptr<Ledger> ledger = make_job_ledger(Bytes());
  os::Descriptor ready{eventfd(0, 0)};
  os::Descriptor done{eventfd(0, EFD_SEMAPHORE)};
  std::vector<Child> workers;
  Duration now{};
};

TEST_F(LedgerWithWorkers, TheyCountBeforeAnySurveyHasFoundThem) {
  const Balance alone = balance();
  fork_worker();
  fork_worker(MiB(32));
  EXPECT_EQ(balance().frames, kFrames * 2);
  expect_growth(alone, (kFrames * 2) + MiB(32));
}

TEST_F(LedgerWithWorkers, TheyCountWhileOneForkAfterAnotherSpoilsEveryMeasurement) {
  const Balance alone = balance();
  ledger->expect_child();
  for (int count = 1; count <= 2; ++count) {
    fork_worker(MiB(16));
    survey();
    EXPECT_FALSE(balance().current);
    EXPECT_EQ(balance().frames, kFrames * count);
    expect_growth(alone, (kFrames + MiB(16)) * count);
  }
  // That child never comes, as when a fork fails.
  now += std::chrono::minutes(1);
  EXPECT_TRUE(measured().current);
}

TEST_F(LedgerWithWorkers, OneThatStartsAmongSuchForksSeesTheOthers) {
  fork_worker();
  const Balance parents = measured();
  ledger->expect_child();
  ledger->expect_child();
  Child late([&] {
    std::ignore = std::exchange(ledger, ledger->for_child()).release();
    survey();
    const Balance own = balance();
    if (own.frames != kFrames) return 1;
    if (own.resident < parents.resident - kDoubt) return 2;
    return own.resident > parents.resident + kDoubt ? 3 : 0;
  });
  EXPECT_EQ(late.wait().status, 0);
}

}  // namespace
}  // namespace tierline
