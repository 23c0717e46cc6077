// Real memory, movers and scheduler over drives whose speed the test sets.
#include "tierline/offload/host_memory.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <thread>

#include "support/pages.h"
#include "tierline/offload/scheduler.h"

namespace tierline {
namespace {

// Keeps the first word of each copy, and serves one transfer at a time.
class MockDrive final : public Tier {
 public:
  MockDrive() : Tier("mock") {}

  std::shared_ptr<Extent> reserve(Bytes /*size*/) override { return std::make_shared<Word>(*this); }
  Bytes room() override { return GiB(1); }
  void stop_growing() override {}
  void detach_from_parent() override {}

  std::atomic<Duration> per_transfer{std::chrono::milliseconds(2)};
  std::atomic<int> reads = 0;
  std::atomic<int> writes = 0;

 private:
  struct Word final : Extent {
    explicit Word(MockDrive& owner) : drive(owner) {}
    void read(Bytes /*offset*/, std::span<const Range> into) const override {
      drive.serve(drive.reads);
      poke(into.front().data(), value);
    }
    void write(Range from) const override {
      drive.serve(drive.writes);
      value = peek(from.data());
    }

    MockDrive& drive;
    mutable std::uint64_t value = 0;
  };

  void serve(std::atomic<int>& count) {
    const std::scoped_lock lock(mutex_);
    std::this_thread::sleep_for(per_transfer.load());
    ++count;
  }

  std::mutex mutex_;
};

class MockDrives : public testing::Test {
 protected:
  static constexpr Bytes kSize = KiB(256);
  static constexpr int kParts = 40;

  void SetUp() override {
    std::vector<std::unique_ptr<Tier>> tiers;
    for (MockDrive*& drive : drives) {
      auto made = std::make_unique<MockDrive>();
      drive = made.get();
      tiers.push_back(std::move(made));
    }
    const std::scoped_lock lock(mutex);
    memory.use_tiers(std::move(tiers));
    for (int count = 0; count < kParts; ++count) {
      const Block& block = *memory.create(kSize, Origin::kTensor, true).block;
      scheduler.observe({.kind = Event::Kind::kAllocate, .items = block.parts});
      parts.push_back(block.parts.front().part);
    }
  }

  // Brings all parts in, checks or changes them, and sends them out.
  void cycle(bool change) {
    for (MockDrive* drive : drives) drive->reads = drive->writes = 0;
    std::unique_lock lock(mutex);
    const auto finish = [&] {
      scheduler.pump();
      progress.wait(lock, [this] { return scheduler.idle(); });
    };
    for (const PartId id : parts) scheduler.lock(id);
    finish();
    for (const PartId id : parts) {
      std::byte* word = memory.blocks()[id].range.data();
      EXPECT_EQ(peek(word), version * (index(id) + 1));
      if (change) {
        scheduler.modify(id);
        poke(word, (version + 1) * (index(id) + 1));
      }
      scheduler.unlock(id);
      scheduler.flush(id, true);
    }
    version += change ? 1 : 0;
    finish();
  }

  // A busy machine can blur the speeds for a cycle or two.
  bool comes_to(bool change, const std::function<bool()>& outcome) {
    for (int cycles = 0; cycles < 30; ++cycles) {
      cycle(change);
      if (outcome()) return true;
    }
    return false;
  }

  std::mutex mutex;
  std::condition_variable progress;
  HostMemory memory{{},
                    mutex,
                    {.capacity = [] { return GiB(1); },
                     .transferred =
                         [this](PartId part, bool refused) {
                           scheduler.transferred(part, refused);
                           scheduler.pump();
                           progress.notify_all();
                         },
                     .drop_copies = [] {}}};
  Scheduler scheduler{memory, PolicyKind::kLru, MiB(1)};
  std::array<MockDrive*, 2> drives{};
  std::vector<PartId> parts;
  std::uint64_t version = 0;
};

TEST_F(MockDrives, NewCopiesShunADriveWhileItIsSlow) {
  MockDrive& second = *drives[1];
  const auto even = [&] {
    return second.writes > kParts * 4 / 10 && second.writes < kParts * 6 / 10;
  };
  EXPECT_TRUE(comes_to(true, even));
  second.per_transfer = std::chrono::milliseconds(20);
  EXPECT_TRUE(comes_to(true, [&] { return second.writes > 0 && second.writes <= kParts / 8; }));
  const std::vector<double> speeds = memory.tier_speeds();
  EXPECT_GT(speeds[1], speeds[2]);
  second.per_transfer = std::chrono::milliseconds(2);
  EXPECT_TRUE(comes_to(true, even));
}

TEST_F(MockDrives, CleanCopiesLeaveADriveThatHasBecomeSlow) {
  MockDrive& second = *drives[1];
  cycle(true);
  EXPECT_TRUE(comes_to(
      false, [&] { return second.reads > kParts / 8 && second.writes + drives[0]->writes == 0; }));
  second.per_transfer = std::chrono::milliseconds(30);
  EXPECT_TRUE(comes_to(false, [&] { return second.reads <= 2; }));
  EXPECT_EQ(drives[0]->reads + second.reads, kParts);
}

}  // namespace
}  // namespace tierline
