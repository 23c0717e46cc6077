// Random sequences of everything that a job can do, against plain memory.
#include <gtest/gtest.h>

#include <random>

#include "offload/fixed_runtime.h"
#include "support/scratch_tree.h"

namespace tierline {
namespace {

class RandomJob {
 public:
  explicit RandomJob(unsigned seed) : random_(seed) {}

  void step() {
    const std::size_t choice = below(10);
    if (blocks_.size() < 4 || (choice < 3 && blocks_.size() < 24)) return create();
    std::swap(blocks_[below(blocks_.size())], blocks_.back());
    if (choice < 4) return destroy();
    if (choice < 6) return access(blocks_.back());
    if (choice < 7) return access_under_lock(blocks_.back());
    run_operator();
  }

  void finish() {
    while (!blocks_.empty()) destroy();
  }

 private:
  struct Modelled {
    Range memory;
    std::vector<std::optional<std::uint64_t>> words;  // The first of each 4 KiB, if it is defined.
  };

  std::size_t below(std::size_t end) { return random_() % end; }

  void create(TierlineScope* scope = nullptr) {
    const Bytes most = below(3) == 0 ? kSmallestBlock : MiB(10);
    // Coarse sizes meet shelved blocks of the same footprint.
    const std::size_t size = below(2) == 0 ? 8 + below(most.size()) : most.size() >> below(4);
    const bool zeroed = scope == nullptr && below(3) == 0;
    void* memory = zeroed ? tierline_allocate(size, true)
                          : tierline_allocate_tensor(size, scope, kTierlineForward);
    Modelled& block = blocks_.emplace_back(Modelled{{static_cast<std::byte*>(memory), size}});
    block.words.resize(((size - 8) / kPage.size()) + 1);
    if (zeroed) std::ranges::fill(block.words, 0);
    if (below(4) != 0) write(block, 0, block.words.size());
  }

  void destroy() {
    // A block that is freed unread may have parts anywhere.
    if (below(2) == 0) check(blocks_.back(), 0, blocks_.back().words.size());
    tierline_free(blocks_.back().memory.data());
    blocks_.pop_back();
  }

  void write(Modelled& block, std::size_t first, std::size_t end) {
    for (std::size_t page = first; page < end; ++page) {
      poke(&block.memory[page * kPage.size()], block.words[page].emplace(random_()));
    }
  }

  static void check(const Modelled& block, std::size_t first, std::size_t end) {
    for (std::size_t page = first; page < end; ++page) {
      const std::uint64_t found = peek(&block.memory[page * kPage.size()]);
      ASSERT_TRUE(found == block.words[page].value_or(found)) << "page " << page;
    }
  }

  void access(Modelled& block) {
    const std::size_t first = below(block.words.size());
    const std::size_t end = first + 1 + below(block.words.size() - first);
    check(block, first, end);
    if (below(2) == 0) write(block, first, end);
  }

  void access_under_lock(Modelled& block) {
    const std::size_t size = std::min(block.memory.size(), tierline_lock_limit());
    tierline_lock(block.memory.data(), size, below(2) == 0);
    access(block);
    access(blocks_.front());
    tierline_unlock(block.memory.data(), size);
  }

  // Like a real one, it may ignore an operand, and write to what it never named.
  void run_operator() {
    std::vector<TierlineOperand> operands;
    for (std::size_t left = 1 + below(4); left > 0; --left) {
      const Range memory = blocks_[blocks_.size() - left].memory;
      operands.push_back({memory.data(), memory.size(), below(4) == 0});
    }
    TierlineScope scope{};
    tierline_begin_operator(&scope, below(2), static_cast<TierlinePhase>(below(3)), operands.data(),
                            operands.size());
    access(blocks_.back());
    if (below(2) == 0) access(blocks_[below(blocks_.size())]);
    if (below(4) == 0) destroy();
    if (below(4) == 0) create(&scope);
    if (scope.id != 0) tierline_end_operator(&scope);
  }

  std::mt19937_64 random_;
  std::vector<Modelled> blocks_;
};

void run_job(unsigned seed, int steps) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  RandomJob job(seed);
  for (int step = 0; step < steps && !testing::Test::HasFailure(); ++step) job.step();
  job.finish();
}

class RuntimeModel : public testing::TestWithParam<unsigned> {
 protected:
  void TearDown() override {
    EXPECT_GT(runtime.folder().read, Bytes());
    EXPECT_LE(runtime.peak(), runtime.capacity.load());
    // Slabs are all that may be left.
    EXPECT_TRUE(eventually([&] { return runtime.folder().held < MiB(16); }));
  }

  ScratchTree tree;
  FixedRuntime runtime{{{tree.folder("a")}, {tree.folder("b")}},
                       GetParam() % 2 == 0 ? PolicyKind::kAuto : PolicyKind::kLru};
};

INSTANTIATE_TEST_SUITE_P(Seed, RuntimeModel, testing::Range(0U, 4U));

TEST_P(RuntimeModel, OneThreadSeesWhatPlainMemoryWouldHold) { run_job(GetParam(), 300); }

TEST_P(RuntimeModel, SoDoThreeThreadsAtOnce) {
  runtime.capacity = MiB(32);
  const std::jthread second(run_job, GetParam() + 100, 80);
  const std::jthread third(run_job, GetParam() + 200, 80);
  run_job(GetParam() + 300, 80);
}

}  // namespace
}  // namespace tierline
