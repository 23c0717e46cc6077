#include "tierline/profiler/ring.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

namespace tierline {
namespace {

TEST(Ring, HoldsTheNewestElementsWheneverItIsWidened) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Ring<Position> ring(4, 64);
    std::deque<Position> expected;
    for (Position at = 0; at < 200; ++at) {
      if (random() % 20 == 0) ring.widen();
      ASSERT_LE(ring.capacity(), 64U);
      expected.push_back(ring.push(at));
      if (expected.size() > ring.capacity()) expected.pop_front();
      ASSERT_FALSE(ring.holds(expected.front() - 1)) << "seed " << seed;
      for (const Position held : expected) {
        ASSERT_TRUE(ring.holds(held) && ring[held] == held) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace tierline
