// One thread's part in a job that saves at random while it does everything else. Each save is held
// to what plain memory would have had at its call.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <optional>
#include <random>

#include "offload/child.h"
#include "offload/fixed_runtime.h"
#include "support/checkpoints.h"

namespace tierline {

class RandomSaver {
 public:
  RandomSaver(unsigned seed, const std::filesystem::path& root)
      : random_(seed), name_(std::to_string(seed)), root_(root) {}

  void run(int saves) {
    SCOPED_TRACE("seed " + name_);
    for (Modelled& block : blocks_) create(block);
    while (saves_ < saves && !testing::Test::HasFailure()) {
      save();
      for (std::size_t left = below(7); left > 0; --left) step();
    }
    for (Modelled& block : blocks_) tierline_free(block.memory.data());
    while (!under_way_.empty()) check_save();
  }

 private:
  struct Modelled {
    Range memory;
    std::vector<Range> views;
    std::vector<std::optional<std::uint64_t>> words;  // The first of each 4 KiB, if it is defined.
  };
  using Blocks = std::array<Modelled, 3>;

  struct Moment {
    Moment(const std::filesystem::path& folder, const Tensors& tensors, Blocks now)
        : path(folder), blocks(std::move(now)), saving(folder, tensors) {}

    std::filesystem::path path;
    Blocks blocks;
    Saving saving;
  };

  std::size_t below(std::size_t end) { return random_() % end; }

  void step() {
    Modelled& block = blocks_[below(blocks_.size())];
    const std::size_t choice = below(16);
    if (choice < 6) return write(block, below(block.words.size()), 1 + below(600));
    if (choice < 8) return write_on_two_threads(block);
    if (choice < 10) return read_into(block);
    if (choice < 12) return tierline_free(filled(kCapacity - MiB(4), 0).data());
    if (choice < 13) return fork_child();
    if (choice < 14) return pin(blocks_.front());
    tierline_free(block.memory.data());
    create(block);
  }

  // Sizes and views are coarse, so that a new block often looks like the one before it.
  void create(Modelled& block) {
    const Bytes size =
        &block == blocks_.data() ? KiB(640) : std::array{MiB(1), KiB(2600), KiB(4400)}[below(3)];
    const bool zeroed = below(3) == 0;
    block.memory = allocate(size, zeroed);
    block.words.assign(size / kPage, std::nullopt);
    if (zeroed) std::ranges::fill(block.words, 0);
    const Range odd = block.memory.subspan(4099, size.size() - 5000);
    const std::size_t cut = (odd.size() / 2) + 77;
    block.views = std::array<std::vector<Range>, 3>{
        {{block.memory}, {odd}, {odd.first(cut), odd.subspan(cut)}}}[below(3)];
    if (!zeroed || below(2) == 0) write(block, 0, block.words.size());
  }

  void write(Modelled& block, std::size_t first, std::size_t count) {
    for (std::size_t page = first; page < std::min(first + count, block.words.size()); ++page) {
      poke(&block.memory[page * kPage.size()], block.words[page].emplace(random_()));
    }
  }

  void write_on_two_threads(Modelled& block) {
    const std::uint64_t word = random_();
    const std::jthread other(poke, block.memory.data(), block.words[0].emplace(word));
    write(block, 1, block.words.size());
  }

  void read_into(Modelled& block) {
    const std::size_t page = below(block.words.size());
    const std::uint64_t word = block.words[page].emplace(random_());
    const os::Descriptor file(memfd_create("input", 0));
    ASSERT_EQ(pwrite(file.number(), &word, sizeof word, 0), 8);
    ASSERT_EQ(read(file.number(), &block.memory[page * kPage.size()], sizeof word), 8);
  }

  static void pin(const Modelled& block) {
    throw_if(tierline_pin(block.memory.data(), block.memory.size()));
  }

  void fork_child() {
    const Child::Ending ending = Child([&] {
                                   Modelled& block = blocks_[below(blocks_.size())];
                                   write(block, below(block.words.size()), 10);
                                   return matches(block, block.memory, block.memory.data()) ? 0 : 2;
                                 }).wait();
    EXPECT_EQ(ending.status, 0) << ending.errors;
  }

  void save() {
    if (under_way_.size() > below(2)) check_save();
    Tensors tensors;
    for (const Modelled& block : blocks_) {
      for (const Range view : block.views) {
        tensors.push_back({name_ + '.' + std::to_string(tensors.size()), view});
      }
    }
    under_way_.emplace_back(root_ / (name_ + '-' + std::to_string(saves_++ % 2)), tensors, blocks_);
  }

  void check_save() {
    Moment& moment = under_way_.front();
    moment.saving.wait();
    const Values values = read_back(moment.path);
    std::size_t at = 0;
    for (const Modelled& block : moment.blocks) {
      for (const Range view : block.views) {
        EXPECT_TRUE(matches(block, view, std::as_bytes(std::span(values.at(at++))).data()))
            << moment.path << ", tensor " << at - 1;
      }
    }
    under_way_.pop_front();
  }

  // Whether `bytes` are what the model has for a view of the block.
  [[gnu::no_sanitize("thread", "alignment")]] static bool matches(const Modelled& block, Range view,
                                                                  const std::byte* bytes) {
    const Bytes begin(view.data() - block.memory.data());
    for (Bytes at = begin.round_up(kPage); (at - begin).size() + 8 <= view.size(); at += kPage) {
      const auto found = *reinterpret_cast<const std::uint64_t*>(bytes + (at - begin).size());
      if (found != block.words[at / kPage].value_or(found)) return false;
    }
    return true;
  }

  std::mt19937_64 random_;
  std::string name_;
  std::filesystem::path root_;
  Blocks blocks_;
  std::deque<Moment> under_way_;
  int saves_ = 0;
};

}  // namespace tierline
