#include "tierline/offload/ledger.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <ranges>
#include <vector>

#include "support/pages.h"

namespace tierline {
namespace {

constexpr Bytes kRoom = MiB(1000);

Bytes share(Bytes room, std::vector<Claim> claims, std::size_t who) {
  const Claim own = claims[who];
  claims.erase(claims.begin() + static_cast<std::ptrdiff_t>(who));
  return share_of(room, own, claims);
}

// Up to six processes that together hold no more than the room.
std::vector<Claim> random_claims(unsigned seed) {
  std::mt19937 random(seed);
  const auto up_to = [&](Bytes most) { return Bytes::of(random() % (most.size() + 1)); };
  std::vector<Claim> claims(2 + (random() % 5));
  Bytes left = kRoom;
  for (Claim& claim : claims) {
    claim.held = random() % 4 == 0 ? Bytes() : up_to(left);
    claim.wanted = claim.held + (random() % 2 == 0 ? Bytes() : up_to(kRoom));
    left -= claim.held;
  }
  return claims;
}

TEST(ShareOf, AProcessOnItsOwnGetsEverything) {
  for (const Bytes held : {Bytes(), kRoom / 3, kRoom, kRoom * 2}) {
    EXPECT_EQ(share(kRoom, {{.held = held, .wanted = held}}, 0), kRoom);
    EXPECT_EQ(share(kRoom, {{.held = held, .wanted = held}, {}, {}}, 0), kRoom);
  }
}

TEST(ShareOf, IsNothingWhenThereIsNoRoom) {
  EXPECT_EQ(share(MiB(-5), {{.held = MiB(9), .wanted = MiB(9)}, {.wanted = MiB(1)}}, 0), Bytes());
}

TEST(ShareOf, NeverGrantsWhatAnotherProcessHolds) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::vector<Claim> claims = random_claims(seed);
    // Each in turn takes all that it may.
    for (std::size_t who = 0; who < claims.size(); ++who) {
      claims[who].held = share(kRoom, claims, who);
      claims[who].wanted = std::max(claims[who].wanted, claims[who].held);
      Bytes total;
      for (const Claim& claim : claims) total += claim.held;
      ASSERT_GE(claims[who].held, Bytes()) << "seed " << seed;
      ASSERT_LE(total, kRoom) << "seed " << seed;
    }
  }
}

TEST(ShareOf, AStarvedProcessGetsItsDueAndAShrunkenRoomIsKept) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    const Bytes room = seed % 2 == 0 ? kRoom : kRoom / 3;
    std::vector<Claim> claims = random_claims(seed);
    for (int round = 0; round < 10; ++round) {
      for (std::size_t who = 0; who < claims.size(); ++who) {
        claims[who].held = std::min(claims[who].wanted, share(room, claims, who));
      }
    }
    Bytes total;
    for (const Claim& claim : claims) {
      ASSERT_GE(claim.held, std::min(claim.wanted, room / std::ssize(claims))) << "seed " << seed;
      total += claim.held;
    }
    ASSERT_LE(total, room) << "seed " << seed;
  }
}

TEST(JobLedger, GrowthIsNoticedAtOnceAndAQuietJobIsSeldomSurveyed) {
  const std::unique_ptr<Ledger> ledger = make_job_ledger(GiB(1));
  Duration now{};
  // Any thread that starts on the machine is a reason to look.
  const auto becomes_quiet = [&] {
    return std::ranges::any_of(std::views::iota(0, 100'000), [&](int) {
      return !ledger->may_have_grown(now += std::chrono::milliseconds(1));
    });
  };
  const Range table = os::map_table(kPage);
  ASSERT_TRUE(becomes_quiet());
  *static_cast<volatile std::byte*>(table.data()) = std::byte{1};
  EXPECT_TRUE(ledger->may_have_grown(now));
  ASSERT_TRUE(becomes_quiet());
  EXPECT_TRUE(ledger->may_have_grown(now + std::chrono::milliseconds(50)));
  os::unmap(table);
}

TEST(JobLedger, AMemberThatWasGivenNoBudgetTakesTheJobs) {
  const std::unique_ptr<Ledger> first = make_job_ledger(GiB(1));
  const std::unique_ptr<Ledger> later = make_job_ledger(GiB(1));
  EXPECT_EQ(first->agree_on_budget(GiB(20), true), GiB(20));
  EXPECT_EQ(later->agree_on_budget(GiB(3), false), GiB(20));
}

}  // namespace
}  // namespace tierline
