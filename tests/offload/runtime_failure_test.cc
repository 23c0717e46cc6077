// Failure is loud: one message and status 1, never wrong bytes or a hang.
#include <gtest/gtest.h>

#include <array>

#include "offload/child.h"
#include "offload/fixed_runtime.h"
#include "support/failures.h"
#include "support/scratch_tree.h"

namespace tierline {
namespace {

using os::Call;

constexpr int kWrongBytes = 2;

testing::AssertionResult stopped(const Child::Ending& ending, std::string_view cause = "") {
  if (ending.status != 1 || !ending.errors.starts_with("tierline: ") ||
      ending.errors.find('\n') != ending.errors.size() - 1) {
    return testing::AssertionFailure() << "status " << ending.status << ": " << ending.errors;
  }
  return mentions(ending.errors, cause);
}

// Several threads, so that several can fail at once.
Child::Ending outgrow_memory(const std::vector<SpillFolder>& spill) {
  return Child([&] {
           const FixedRuntime runtime(spill);
           const auto work = [] {
             if (!holds(filled(kCapacity * 2, 1), 1)) _exit(kWrongBytes);
           };
           const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work)};
           return 0;
         })
      .wait();
}

class RuntimeFailure : public testing::Test {
 protected:
  ScratchTree tree;
  std::string first = tree.folder("first");
  std::string second = tree.folder("second");
};

TEST_F(RuntimeFailure, FullDisksStopTheJobAndAreNamed) {
  const ScopedSaboteur saboteur(Call::kWrite, ENOSPC);
  EXPECT_TRUE(stopped(outgrow_memory({{first}, {second}}),
                      "no space is left to spill to in " + first + " and " + second));
}

TEST_F(RuntimeFailure, FoldersAtTheirLimitsStopTheJob) {
  EXPECT_TRUE(stopped(outgrow_memory({{first, MiB(4)}, {second, MiB(6)}}), "no space is left"));
}

TEST_F(RuntimeFailure, HavingNoFolderStopsTheJobOnceOneIsNeeded) {
  EXPECT_TRUE(stopped(outgrow_memory({}), "Name one with --spill"));
}

TEST_F(RuntimeFailure, AFolderThatHasVanishedStopsTheJob) {
  std::filesystem::remove(first);
  EXPECT_TRUE(stopped(outgrow_memory({{first}}), "cannot create the spill file in " + first));
}

TEST_F(RuntimeFailure, AFailedReadStopsTheJob) {
  const ScopedSaboteur saboteur(Call::kRead, EIO);
  EXPECT_TRUE(stopped(outgrow_memory({{first}}),
                      "cannot read the spill file in " + first + ": Input/output error"));
}

TEST_F(RuntimeFailure, ASecondFreeStopsTheJob) {
  Child child([&] {
    const FixedRuntime runtime({{first}});
    void* block = allocate(kPart).data();
    tierline_free(block);
    tierline_free(block);
    return 0;
  });
  EXPECT_TRUE(stopped(child.wait(), "freed memory twice"));
}

struct Failure {
  const char* name;
  Call call;
  int error;
};

void PrintTo(const Failure& failure, std::ostream* out) { *out << failure.name; }

class NthCall : public testing::TestWithParam<Failure> {};

INSTANTIATE_TEST_SUITE_P(
    , NthCall,
    testing::Values(Failure{"Map", Call::kMap, ENOMEM}, Failure{"Remap", Call::kRemap, ENOMEM},
                    Failure{"Protect", Call::kProtect, ENOMEM},
                    Failure{"WriteProtect", Call::kWriteProtect, ENOMEM},
                    Failure{"Advise", Call::kAdvise, ENOMEM}, Failure{"Open", Call::kOpen, EMFILE},
                    Failure{"OpenDirect", Call::kOpenDirect, EINVAL},
                    Failure{"Read", Call::kRead, EIO}, Failure{"Write", Call::kWrite, EIO},
                    Failure{"WriteToAFullDisk", Call::kWrite, ENOSPC}));

// Goes once through every transition, and forks.
bool keeps_its_bytes(const std::vector<SpillFolder>& spill) {
  FixedRuntime runtime(spill);
  runtime.capacity = MiB(16);
  const Range small = filled(MiB(3), 1);
  const Range large = filled(MiB(16), 2);
  if (!holds(small, 1)) return false;
  fill(small, 3);
  if (!holds(large.first(kPart.size()), 2)) return false;
  tierline_free(large.data());
  Child([] { return 0; }).wait();
  return is_blank(allocate(kPart, true)) && holds(small, 3);
}

TEST_P(NthCall, FailingItEndsInRightBytesOrOneMessage) {
  constexpr int kNeverReached = 3;
  ScratchTree tree;
  const std::vector<SpillFolder> spill{{tree.folder("a")}, {tree.folder("b")}};
  for (int n = 1;; ++n) {
    Child child([&] {
      std::atomic<int> calls = 0;
      const pid_t job = getpid();
      const ScopedSaboteur saboteur([&](Call call, std::size_t&) {
        return call == GetParam().call && getpid() == job && ++calls == n ? GetParam().error : 0;
      });
      if (!keeps_its_bytes(spill)) return kWrongBytes;
      return calls < n ? kNeverReached : 0;
    });
    const Child::Ending ending = child.wait();
    if (ending.status == kNeverReached) {
      EXPECT_GT(n, 1) << "the job never makes this call";
      return;
    }
    if (ending.status == 0 && ending.errors.empty()) continue;
    ASSERT_TRUE(stopped(ending, os::describe(GetParam().error))) << "call " << n;
  }
}

}  // namespace
}  // namespace tierline
