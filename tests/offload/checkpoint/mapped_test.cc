// Checkpoints that are written by stores, and used where they lie.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <atomic>

#include "offload/checkpoint/medium.h"
#include "offload/child.h"
#include "offload/fixed_runtime.h"
#include "support/checkpoints.h"
#include "support/failures.h"
#include "tierline/offload/checkpoint/saves.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;
using os::Call;

// What /proc/self/smaps says of the mapping whose first line has `text`.
std::string account_of_mapping(const std::string& text) {
  const std::string all = os::read_text("/proc/self/smaps");
  const std::size_t begin = all.find(text);
  if (begin == std::string::npos) return "";
  return all.substr(begin, all.find('\n', all.find("VmFlags:", begin)) - begin);
}

Bytes cached_bytes(const fs::path& file) {
  const os::Descriptor descriptor(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  const std::size_t size = Bytes::of(file_size(file)).round_up(kPage).size();
  const Range pages(
      static_cast<std::byte*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor.number(), 0)),
      size);
  const Bytes cached = resident(pages);
  os::unmap(pages);
  return cached;
}

// Its header and the first page of its tensor. No descriptor stays open.
Range map_for_stores(const fs::path& shard) {
  const os::Descriptor file(open(shard.c_str(), O_RDWR | O_CLOEXEC));
  const std::size_t size = kPage.size() * 2;
  return {static_cast<std::byte*>(mmap(nullptr, size, PROT_WRITE, MAP_SHARED, file.number(), 0)),
          size};
}

// A shard of two chunks that ends within a page, and a shard of one small tensor.
class MappedCheckpoint : public testing::Test {
 protected:
  MappedCheckpoint() {
    known_shards().forget();
    await_end_of_threads();
    fill(bytes_of(values[0]), 1);
  }

  Bytes save(const fs::path& folder, std::string_view figure = "stored_bytes") {
    return Saving(folder, {{"weight", bytes_of(values[0])}, {"bias", bytes_of(values[1])}})
        .figure(figure);
  }

  fs::path large_shard(const fs::path& folder) const {
    return shard_path(folder, Reader(folder).manifest().shards[0].size() == kLarge ? 0 : 1);
  }

  static constexpr Bytes kLarge = kChunk + Bytes(5000);
  static constexpr Bytes kWhole = kLarge + Bytes(4);

  ScopedMedium medium{Medium::kCacheLines};
  MemoryTree tree;
  fs::path path = tree.root() / "checkpoint";
  Values values{std::string(kLarge.size(), 'w'), "bias"};
  Loaded loaded;
};

TEST_F(MappedCheckpoint, HasTheSameShardsAsOneFromDirectIO) {
  EXPECT_EQ(save(path), kWhole);
  known_shards().forget();
  const ScopedVariable direct("TIERLINE_CHECKPOINT_IO", "direct");
  EXPECT_EQ(save(tree.root() / "direct"), Bytes());
  for (const std::size_t shard : {0, 1}) {
    EXPECT_TRUE(read_file(shard_path(path, shard)) ==
                read_file(shard_path(tree.root() / "direct", shard)));
  }
  EXPECT_TRUE(loaded.from(path).values() == values);
  EXPECT_TRUE(loaded.mappings.empty());
}

TEST_F(MappedCheckpoint, IsStoredThroughASharedMappingThatIsSynchronousOnDax) {
  std::atomic<int> mappings = 0;
  const ScopedSaboteur observer([&](Call call, std::size_t&) {
    if (call != Call::kPersist) return 0;
    const std::string account = account_of_mapping(tree.root());
    mappings += account.contains(" sh ") && account.contains(" sf ") == has_real_pmem() ? 1 : 0;
    return 0;
  });
  Saving(path, {{"bias", bytes_of(values[1])}}).wait();
  // The header, the tensor and the manifest.
  EXPECT_EQ(mappings, 3);
  EXPECT_EQ(account_of_mapping(tree.root()), "");
}

TEST_F(MappedCheckpoint, OnADiskItIsSyncedAndLeavesNothingInThePageCache) {
  const ScopedVariable mapped("TIERLINE_CHECKPOINT_IO", "mapped");
  const ScopedVariable pages("PMEM2_FORCE_GRANULARITY", "PAGE");
  const ScratchTree disk;
  EXPECT_EQ(save(disk.root()), kWhole);
  EXPECT_EQ(cached_bytes(large_shard(disk.root())), Bytes());
  EXPECT_TRUE(read_back(disk.root()) == values);
}

TEST_F(MappedCheckpoint, AnOrdinaryDiskKeepsDirectIOByDefault) {
  const ScopedVariable automatic("TIERLINE_CHECKPOINT_IO", "");
  const ScratchTree disk;
  EXPECT_EQ(save(disk.root()), Bytes());
  EXPECT_TRUE(loaded.from(disk.root()).mappings.empty());
}

TEST_F(MappedCheckpoint, AFileThatCannotBeMappedIsWrittenInstead) {
  const ScopedSaboteur refusal(Call::kMapPersistent, ENOMEM);
  EXPECT_EQ(save(path), Bytes());
  EXPECT_TRUE(read_back(path) == values);
}

TEST_F(MappedCheckpoint, AnUnknownRouteIsRefusedByName) {
  const ScopedVariable typo("TIERLINE_CHECKPOINT_IO", "mmap");
  EXPECT_TRUE(mentions(message_of([&] { save(path); }), "TIERLINE_CHECKPOINT_IO is \"mmap\""));
}

TEST_F(MappedCheckpoint, IsLoadedWithoutACopyAndAWriteCopiesOnePageAndNeverReachesIt) {
  save(path);
  EXPECT_TRUE(loaded.from(path).values() == values);
  const auto copied = [&] {
    const std::string account = account_of_mapping(large_shard(path));
    EXPECT_NE(account, "");
    return os::size_field(account, "\nAnonymous:");
  };
  EXPECT_EQ(copied(), Bytes());
  poke(loaded.views[0].data(), 0);
  EXPECT_EQ(copied(), kPage);
  EXPECT_EQ(peek(loaded.views[0].data()), 0);
  EXPECT_TRUE(read_back(path) == values);
  loaded.mappings.clear();
  EXPECT_EQ(account_of_mapping(tree.root()), "");
}

TEST_F(MappedCheckpoint, WhatIsInPlaceIsLinkedByTheNextSaveAndOutlivesBoth) {
  save(path);
  known_shards().forget();
  const Range weight = loaded.from(path).views[0];
  EXPECT_EQ(Saving(tree.root() / "next", {{"weight", weight}}).figure("linked_bytes"), kLarge);
  remove_all(path);
  remove_all(tree.root() / "next");
  EXPECT_TRUE(loaded.values() == values);
}

TEST_F(MappedCheckpoint, DamageInEitherChunkIsRefused) {
  for (const Bytes at : {kPage, kPage + kLarge - Bytes(1)}) {
    save(path);
    std::fstream(large_shard(path)).seekp(at.count()) << '!';
    EXPECT_TRUE(mentions(message_of([&] { Loaded().from(path); }),
                         "(tensor \"weight\") is damaged: its checksum does not match"));
  }
}

TEST_F(MappedCheckpoint, EveryWayToChangeAShardThatIsInUseStopsTheJobFirst) {
  save(path);
  await_end_of_threads();
  const fs::path shard = large_shard(path);
  const std::vector<std::function<void()>> changes{
      [&] { std::fstream(shard).seekp(kPage.count()) << '!'; },
      [&] { poke(&map_for_stores(shard)[kPage.size()], 0); }, [&] { resize_file(shard, 0); }};
  for (const std::function<void()>& change : changes) {
    const Child::Ending ending = Child([&] {
                                   loaded.from(path);
                                   change();
                                   return 0;
                                 }).wait();
    EXPECT_EQ(ending.status, 1);
    EXPECT_TRUE(mentions(ending.errors, "(tensor \"weight\") is being opened for writing"));
  }
}

TEST_F(MappedCheckpoint, IsCopiedIfSomebodyCanAlreadyStoreToIt) {
  save(path);
  const Range other = map_for_stores(large_shard(path));
  loaded.from(path);
  poke(&other[kPage.size()], 0);
  EXPECT_TRUE(loaded.values() == values);
  os::unmap(other);
}

TEST_F(MappedCheckpoint, AChildThatStillHasATensorIsStoppedAndItsParentIsNot) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer does not support new threads in the child of several";
#endif
  save(path);
  loaded.from(path);
  const os::Descriptor started(eventfd(0, 0));
  Child child([&] { return eventfd_write(started.number(), 1) + pause(); });
  eventfd_t signal = 0;
  eventfd_read(started.number(), &signal);
  loaded.mappings.clear();
  os::unmap(map_for_stores(large_shard(path)));
  const Child::Ending ending = child.wait();
  EXPECT_EQ(ending.status, 1);
  EXPECT_TRUE(mentions(ending.errors, "is being opened for writing"));
}

TEST_F(MappedCheckpoint, IsCopiedIfSuchAWriteWouldGoUnnoticed) {
  save(path);
  const ScopedSaboteur refusal(Call::kWatch, EACCES);
  EXPECT_TRUE(loaded.from(path).values() == values);
  EXPECT_TRUE(loaded.mappings.empty());
}

TEST_F(MappedCheckpoint, UnderABudgetItTakesNoFramesUntilItIsUsed) {
  save(path);
  ScratchTree disk;
  FixedRuntime runtime({{disk.folder("spill")}});
  Loaded managed([](Bytes size) { return allocate(size); });
  const Range weight = managed.from(path).views[0];
  EXPECT_EQ(resident(weight), Bytes());
  EXPECT_TRUE(holds(weight, 1));
  fill(weight, 2);
  evict_everything();
  EXPECT_TRUE(holds(weight, 2));
  EXPECT_TRUE(read_back(path) == values);
}

}  // namespace
}  // namespace tierline
