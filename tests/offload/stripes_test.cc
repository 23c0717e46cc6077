#include "tierline/offload/stripes.h"

#include <gtest/gtest.h>

#include <array>
#include <deque>

namespace tierline {
namespace {

// Two drives on a virtual clock, and a writer that keeps as many transfers going as it may.
class TwoDrives : public testing::Test {
 protected:
  static constexpr Bytes kSize{4'000'000};
  struct Outcome {
    double share;  // Of the second drive.
    double speed;  // Of both.
  };
  struct Queued {
    LinkWatch::Ticket ticket;
    Duration end;
  };

  void SetUp() override { stripes.open(0, 2); }

  Outcome write(int count, std::array<double, 2> speeds) {
    const Duration start = now;
    std::array<std::deque<Queued>, 2> queues;
    const auto end_of = [&](std::size_t at) {
      return queues.at(at).empty() ? Duration::max() : queues.at(at).front().end;
    };
    double second = 0;
    for (int started = 0, ended = 0; ended < count; ++ended) {
      for (; started < count && started - ended < stripes.depth(); ++started) {
        const std::size_t at = stripes.order(kSize).front();
        stripes.took(at, kSize);
        second += static_cast<double>(at);
        std::deque<Queued>& queue = queues.at(at);
        const Duration length(static_cast<std::int64_t>(4e15 / speeds.at(at)));
        queue.push_back({stripes.watch(at).start(now, LinkWatch::Direction::kWrite, kSize),
                         (queue.empty() ? now : queue.back().end) + length});
      }
      const std::size_t at = end_of(0) <= end_of(1) ? 0 : 1;
      const Queued next = queues.at(at).front();
      queues.at(at).pop_front();
      now = next.end;
      stripes.watch(at).finish(now, next.ticket, now - next.ticket.started);
    }
    return {second / count, 4e6 * count / seconds(now - start)};
  }

  Stripes stripes;
  Duration now{};
};

TEST_F(TwoDrives, EachGetsItsShareAndBothStayBusyAsOneSlowsAndRecovers) {
  for (const double speed : {1e9, 1e8, 1e9, 3e8, 2e9}) {
    write(200, {1e9, speed});
    const Outcome outcome = write(1000, {1e9, speed});
    EXPECT_NEAR(outcome.share, speed / (1e9 + speed), 0.02) << speed;
    EXPECT_GT(outcome.speed, 0.95 * (1e9 + speed)) << speed;
  }
}

TEST_F(TwoDrives, OneThatHadAlmostStoppedGetsTrafficAgain) {
  for (int round = 0; round < 10; ++round) write(100, {1e9, 1e5});
  write(1000, {1e9, 1e9});
  EXPECT_NEAR(write(100, {1e9, 1e9}).share, 0.5, 0.05);
}

TEST_F(TwoDrives, CopiesLeaveASlowOneOnlyForOneThatIsFarFasterAndHasRoom) {
  write(30, {1e9, 1e8});
  EXPECT_FALSE(stripes.is_worth_leaving(1)) << "a few transfers prove nothing";
  write(200, {1e9, 5e8});
  EXPECT_FALSE(stripes.is_worth_leaving(1));
  write(200, {1e9, 1e8});
  EXPECT_TRUE(stripes.is_worth_leaving(1));
  EXPECT_FALSE(stripes.is_worth_leaving(0));
  stripes.had_no_room(0);
  EXPECT_FALSE(stripes.is_worth_leaving(1));
}

TEST_F(TwoDrives, ReadsThatQueueAtASlowOneLeaveTheOtherItsPlaces) {
  write(200, {1e9, 1e8});
  const int depth = stripes.depth();
  for (int read = 0; read < depth; ++read) {
    stripes.watch(1).start(now, LinkWatch::Direction::kRead, kSize);
  }
  EXPECT_EQ(stripes.depth(), depth + 2);
  for (int copy = 0; copy < 100; ++copy) {
    ASSERT_EQ(stripes.order(kSize).front(), 0U);
    stripes.took(0, kSize);
  }
}

}  // namespace
}  // namespace tierline
