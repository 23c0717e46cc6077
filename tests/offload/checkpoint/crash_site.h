// One save that a test interrupts: what is on disk before it, and what may be there afterwards.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <set>

#include "support/checkpoints.h"
#include "support/memory_tree.h"
#include "tierline/offload/checkpoint/saves.h"
#include "tierline/offload/checkpoint/series.h"

namespace tierline {

enum class Scenario : std::uint8_t { kFirstSave, kOverwrite, kRotation, kTwoRanks };

inline void PrintTo(Scenario scenario, std::ostream* out) {
  *out << std::array{"FirstSave", "Overwrite", "Rotation", "TwoRanks"}[index(scenario)];
}

// The state is a function of a number, which in a series is the step. It takes three shards, of
// which one never changes.
class CrashSite {
 public:
  static constexpr std::int64_t kNone = -1;
  static constexpr std::int64_t kNew = 3;

  explicit CrashSite(Scenario scenario) : scenario_(scenario) {
    known_shards().forget();
    if (scenario == Scenario::kRotation) save(1);
    if (scenario != Scenario::kFirstSave) {
      save(old());
      copy(scenario == Scenario::kRotation ? step_folder(path_, old()) : path_, copy_of_old());
    }
    before = tree.image();
  }

  [[nodiscard]] std::int64_t old() const { return scenario_ == Scenario::kFirstSave ? kNone : 2; }
  [[nodiscard]] std::filesystem::path copy_of_old() const { return tree.root() / "copy"; }

  // Has this process link to the copy, whose files a test may declare to be unsynced.
  void resume() const {
    if (old() != kNone) Loaded().from(copy_of_old());
  }

  // Returns whether anything was linked.
  bool save(std::int64_t number) const {  // NOLINT(modernize-use-nodiscard)
    Values state = values(number);
    const Tensors tensors{{"weight", bytes_of(state[0])},
                          {"bias", bytes_of(state[1])},
                          {"moment", bytes_of(state[2]), "cuda:0"},
                          {"frozen", bytes_of(state[3]), "cuda:1"}};
    if (scenario_ != Scenario::kTwoRanks) {
      return Saving(path_, tensors, scenario_ == Scenario::kRotation ? number : -1, kKept)
                 .figure("linked_bytes") > Bytes();
    }
    // One after the other, since a failure that is injected has to find its place in one order.
    RankSaving first(path_, {tensors[0], tensors[1]});
    const boost::json::value delivered = first.deliver({0, 1});
    RankSaving second(path_, {tensors[2], tensors[3]});
    commit_ranks(path_, {delivered, second.deliver({0, 1})});
    return std::ranges::any_of(std::filesystem::directory_iterator(path_), [](const auto& entry) {
      return entry.is_regular_file() && entry.hard_link_count() > 1;
    });
  }

  // The number of the state that a job would resume from. Throws if that is not whole, or any other
  // checkpoint that has its manifest.
  [[nodiscard]] std::int64_t found() const {
    if (scenario_ != Scenario::kRotation) {
      return exists(path_) ? number_of(read_back(path_)) : kNone;
    }
    const std::vector<std::int64_t> steps = steps_in(path_);
    for (const std::int64_t step : steps) {
      const std::filesystem::path folder = step_folder(path_, step);
      const bool is_being_removed = step <= steps[0] - kKept && !exists(folder / kManifestName);
      if (!is_being_removed && number_of(read_back(folder)) != step) throw Error("wrong step");
    }
    if (steps.size() < kKept) throw Error("too few are kept");
    return steps[0];
  }

  // Drafts, and files that belong to none of the checkpoints that should be left.
  [[nodiscard]] std::set<std::string> strays() const {
    std::set<std::string> strays;
    if (!exists(tree.root() / "runs")) return strays;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(tree.root() / "runs")) {
      if (!entry.is_directory() || is_draft(entry.path())) strays.insert(entry.path());
    }
    std::vector<std::filesystem::path> folders;
    for (const std::int64_t step : steps_in(path_)) folders.push_back(step_folder(path_, step));
    if (folders.size() > kKept) folders.resize(kKept);
    if (exists(path_ / kManifestName)) folders.push_back(path_);
    for (const std::filesystem::path& folder : folders) {
      strays.erase(folder / kManifestName);
      const Manifest manifest = parse_manifest(read_file(folder / kManifestName), folder);
      for (const ShardEntry& shard : manifest.shards) strays.erase(folder / shard.file);
    }
    return strays;
  }

  static bool is_draft(const std::string& path) { return path.contains(".tierline-draft-"); }

  MemoryTree tree;
  Image before;

 private:
  static constexpr int kKept = 2;

  static Values values(std::int64_t number) {
    const auto letter = static_cast<char>('a' + number);
    return {std::string(5000, letter), std::string(8, letter), std::string(kPage.size(), letter),
            std::string(700, 'z')};
  }

  static std::int64_t number_of(const Values& state) {
    const std::int64_t number = state.at(0).at(0) - 'a';
    if (state != values(number)) throw Error("it mixes the values of several saves");
    return number;
  }

  Scenario scenario_;
  std::filesystem::path path_ = tree.root() / "runs" / "job";
};

}  // namespace tierline
