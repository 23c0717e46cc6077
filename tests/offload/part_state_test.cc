#include "tierline/offload/part_state.h"

#include <gtest/gtest.h>

#include <set>

#include "support/failures.h"
#include "tierline/offload/part_table.h"

namespace tierline {
namespace {

using enum PartState;

std::set<PartState> reachable(PartState from) {
  std::set states{from};
  for (std::size_t round = 0; round < kTransitions.size(); ++round) {
    for (const Transition& transition : kTransitions) {
      if (states.contains(transition.from)) states.insert(transition.to);
    }
  }
  return states;
}

TEST(Transitions, NoStateHasTwoAnswersToOneTrigger) {
  for (const auto& [from, trigger, to] : kTransitions) EXPECT_EQ(after(from, trigger), to);
}

TEST(Transitions, EveryStateIsReachedAndCanBeBothWrittenAndEvictedLater) {
  EXPECT_EQ(reachable(kEmpty).size(), index(kDropped));
  for (const PartState state : reachable(kEmpty)) {
    EXPECT_TRUE(reachable(state).contains(kDirty) && reachable(state).contains(kStored));
  }
}

TEST(Transitions, OnlyBytesThatWereGuardedForAWholeTransferAreDropped) {
  for (const auto& [from, trigger, to] : kTransitions) {
    EXPECT_TRUE(to != kClean || (is_in_flight(from) && !is_writable(from)));
    EXPECT_TRUE(to != kWriting || !is_in_flight(from));
    EXPECT_TRUE(takes_memory(to) || from == kClean || !takes_memory(from) ||
                trigger == Trigger::kDrop);
  }
}

TEST(Transitions, APartIsInFlightFromTheStartOfATransferToItsEnd) {
  for (const auto& [from, trigger, to] : kTransitions) {
    const bool starts = trigger == Trigger::kStartRead || trigger == Trigger::kStartWrite;
    const bool ends = trigger == Trigger::kRead || trigger == Trigger::kWritten ||
                      trigger == Trigger::kWriteRefused;
    EXPECT_EQ(is_in_flight(to) - is_in_flight(from), starts - ends);
  }
}

TEST(PartTable, RefusesATransitionThatIsNotInTheTable) {
  PartTable table;
  table.add(PartId{0}, {.size = MiB(2), .state = kDirty});
  EXPECT_TRUE(
      mentions(message_of([&] { table.apply(PartId{0}, Trigger::kEvict); }), "internal error"));
  EXPECT_EQ(table[PartId{0}].state, kDirty);
}

}  // namespace
}  // namespace tierline
