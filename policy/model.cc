#include "tierline/policy/model.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <format>

#include <boost/crc.hpp>

namespace tierline {
namespace {

struct Header {
  std::array<char, 16> magic{};
  std::uint32_t version = 0;
  std::uint32_t depth = 0;
  std::uint32_t trees = 0;
  std::uint32_t checksum = 0;  // Of the nodes.
};
static_assert(std::endian::native == std::endian::little);

std::uint32_t checksum_of(std::string_view bytes) {
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return crc.checksum();
}

template <typename T>
std::string_view bytes_of(const T* first, std::size_t count) {
  return {reinterpret_cast<const char*>(first), count * sizeof(T)};
}

}  // namespace

Model Model::parse(std::string_view bytes) {
  if (!bytes.starts_with(kMagic)) {
    throw Error("it is not a Tierline model; make one with `tierline policy train`");
  }
  const auto expect = [](bool sound) {
    if (!sound) throw Error("it is corrupt or cut short; train it again");
  };
  Header header;
  expect(bytes.size() >= sizeof header);
  std::memcpy(&header, bytes.data(), sizeof header);
  bytes.remove_prefix(sizeof header);
  if (header.version > kModelVersion) {
    throw Error(std::format("it has format version {}, and this release reads {}; upgrade Tierline",
                            header.version, kModelVersion));
  }
  expect(header.version > 0 && header.magic.back() == 0 && header.depth <= kMostDepth &&
         header.trees > 0 && header.trees <= kMostTrees);
  std::vector<Node> nodes(std::size_t{header.trees} << (header.depth + 1));
  expect(bytes.size() == nodes.size() * sizeof(Node) && checksum_of(bytes) == header.checksum);
  std::memcpy(nodes.data(), bytes.data(), bytes.size());
  expect(std::ranges::all_of(nodes, [](const Node& node) { return std::isfinite(node.value); }));
  if (std::ranges::max(nodes, {}, &Node::feature).feature >= kFeatureCount) {
    throw Error("it needs features that this release does not have; upgrade Tierline");
  }
  return {header.depth, std::move(nodes)};
}

std::string Model::serialize() const {
  const std::string_view nodes = bytes_of(nodes_.data(), nodes_.size());
  Header header{.version = kModelVersion,
                .depth = depth_,
                .trees = static_cast<std::uint32_t>(nodes_.size() >> (depth_ + 1)),
                .checksum = checksum_of(nodes)};
  std::ranges::copy(kMagic, header.magic.begin());
  return std::string(bytes_of(&header, 1)).append(nodes);
}

std::shared_ptr<const Model> Model::shipped() {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays)
  static constexpr unsigned char kFile[] = {
#embed "default.model"
  };
  return std::make_shared<const Model>(parse(bytes_of(+kFile, sizeof kFile)));
}

float Model::score(const Features& features) const {
  // Several trees go down side by side, since each step waits for the one before.
  constexpr std::size_t kLanes = 8;
  const std::size_t stride = std::size_t{2} << depth_;
  float sum = 0;
  const auto descend = [&]<std::size_t kCount>(const Node* trees) {
    std::array<std::size_t, kCount> at;
    at.fill(1);
    for (std::uint32_t level = 0; level < depth_; ++level) {
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < kCount; ++lane) {
        const Node& node = trees[(lane * stride) + at[lane]];
        at[lane] = (at[lane] * 2) + (features[node.feature] >= node.value ? 1 : 0);
      }
    }
    for (std::size_t lane = 0; lane < kCount; ++lane)
      sum += trees[(lane * stride) + at[lane]].value;
  };
  std::size_t first = 0;
  for (; first + (kLanes * stride) <= nodes_.size(); first += kLanes * stride) {
    descend.operator()<kLanes>(&nodes_[first]);
  }
  for (; first < nodes_.size(); first += stride) descend.operator()<1>(&nodes_[first]);
  return sum;
}

}  // namespace tierline
