// Boosted trees as one flat table, and the file that holds them, whose format docs/policy.md gives.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tierline/policy/features.h"

namespace tierline {

inline constexpr std::uint32_t kModelVersion = 1;

class Model {
 public:
  static constexpr std::string_view kMagic = "TIERLINE MODEL\n";
  static constexpr std::uint32_t kMostDepth = 10;
  static constexpr std::uint32_t kMostTrees = 1024;
  static constexpr Bytes kLargestFile = MiB(17);

  // Every tree is complete, and takes 2^(depth + 1) nodes. Its root is node 1, and the children of
  // node n are 2n, for values below the threshold, and 2n + 1. The second half are its leaves.
  struct Node {
    float value = 0;  // A threshold, or what a leaf adds to the score.
    std::uint32_t feature = 0;
  };

  Model(std::uint32_t depth, std::vector<Node> nodes) : depth_(depth), nodes_(std::move(nodes)) {}

  // Throws Error, with the cause alone.
  static Model parse(std::string_view bytes);
  [[nodiscard]] std::string serialize() const;
  static std::shared_ptr<const Model> shipped();

  // On the scale of score_of.
  [[nodiscard]] float score(const Features& features) const;

 private:
  std::uint32_t depth_;
  std::vector<Node> nodes_;
};

}  // namespace tierline
