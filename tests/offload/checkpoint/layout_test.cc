// Which bytes a state's views need, and under what names safetensors readers find them.
#include "tierline/offload/checkpoint/layout.h"

#include <gtest/gtest.h>

#include <boost/json.hpp>
#include <cstring>
#include <random>

#include "support/failures.h"
#include "support/pages.h"
#include "tierline/allocator/geometry.h"
#include "tierline/offload/checkpoint/snapshot.h"

namespace tierline {
namespace {

namespace json = boost::json;
using Numbers = std::vector<std::int64_t>;
using Names = std::vector<std::string>;

struct View {
  std::string name;
  std::int64_t address = 0;
  Numbers shape;
  Numbers strides{1};
  std::string dtype = "float32";
  std::int64_t item_size = 4;
  int storage = 0;
};

View bytes_at(std::string name, std::int64_t address, std::int64_t size) {
  return {std::move(name), address, {size}, {1}, "uint8", 1};
}

Layout layout_of(const std::vector<View>& views) {
  json::array list;
  for (const View& view : views) {
    list.push_back(json::array{view.name, view.storage, view.address, view.dtype, view.item_size,
                               json::value_from(view.shape), json::value_from(view.strides),
                               view.storage == 0 ? "cpu" : "cuda:0"});
  }
  return lay_out(json::serialize(json::object{{"state", nullptr}, {"views", list}}));
}

Names names(const Layout& layout) {
  Names all;
  for (const ShardEntry& shard : layout.manifest.shards) {
    for (const BufferEntry& buffer : shard.buffers) all.push_back(buffer.name);
  }
  return all;
}

json::value header(const Layout& layout, std::size_t shard = 0) {
  return json::parse(layout.shards.at(shard).header.substr(sizeof(std::uint64_t)));
}

TEST(Layout, TiedViewsAreStoredOnceUnderTheFirstName) {
  const Layout layout = layout_of({{"embedding", 4096, {10}}, {"head", 4096, {10}}});
  EXPECT_EQ(names(layout), Names{"embedding"});
  EXPECT_EQ(layout.manifest.size(), Bytes(40));
}

TEST(Layout, OverlappingViewsShareABufferAndNeighboursDoNot) {
  const Layout layout = layout_of({{"b", 4120, {10}}, {"a", 4096, {10}}, {"next", 4160, {2}}});
  EXPECT_EQ(names(layout), (Names{"next", "b#bytes"}));
  EXPECT_EQ(layout.manifest.shards[0].buffers[1].size, Bytes(64));
  EXPECT_EQ(layout.manifest.views[0].offset, Bytes(24));
}

TEST(Layout, ABufferIsNamedAfterTheViewThatCoversIt) {
  EXPECT_EQ(names(layout_of({{"slice", 4100, {2}}, {"whole", 4096, {10}}})), Names{"whole"});
}

TEST(Layout, EqualOffsetsInTwoStoragesAreNoTie) {
  const Layout layout = layout_of(
      {{.name = "a", .shape = {4}, .storage = 1}, {.name = "b", .shape = {4}, .storage = 2}});
  EXPECT_EQ(names(layout), (Names{"a", "b"}));
}

TEST(Layout, AViewThatIsOutOfStepGetsItsOwnBufferAndKeepsItsTies) {
  const Layout layout = layout_of({{"a", 4096, {10}}, {"odd", 4098, {4}}, {"tied", 4098, {4}}});
  EXPECT_EQ(names(layout), (Names{"a", "odd"}));
  EXPECT_EQ(layout.manifest.views[1].buffer, layout.manifest.views[2].buffer);
}

TEST(Layout, AMisalignedViewMakesNoBufferStartBeforeTheStorage) {
  const Layout layout = layout_of({bytes_at("all", 4096, 64), {"odd", 4097, {4}}});
  for (const TierlineSpan& span : layout.shards.at(0).spans) EXPECT_GE(span.offset, 4096U);
}

TEST(Layout, APermutedTensorIsStoredAsItLiesAndItsNameSaysSo) {
  const Layout layout = layout_of({{"conv", 4096, {2, 3, 4}, {12, 1, 3}}});
  EXPECT_EQ(header(layout).at("conv#permute=0,2,1").at("shape"), (json::array{2, 4, 3}));
}

TEST(Layout, APlainNameIsOnlyForATensorsOwnValues) {
  const Layout layout = layout_of({{"gaps", 4096, {4}, {2}},
                                   {"repeats", 8192, {4}, {0}},
                                   {"complex", 12288, {4}, {1}, "complex64", 8}});
  EXPECT_EQ(names(layout), (Names{"gaps#bytes", "repeats#bytes", "complex#bytes"}));
}

TEST(Layout, EmptyAndScalarTensorsKeepTheirShapes) {
  const json::value tensors = header(layout_of({{"none", 0, {3, 0}, {1, 1}}, {"one", 64, {}, {}}}));
  EXPECT_EQ(tensors.at("none").at("shape"), (json::array{3, 0}));
  EXPECT_EQ(tensors.at("one").at("shape"), json::array());
}

TEST(Layout, NamesThatClashAreMadeUnique) {
  const std::string prefix(2000, 'x');
  std::vector<View> views;
  for (const std::string& name : Names{"a", "a#2", "a", "__metadata__", prefix + "1", prefix}) {
    views.push_back({name, 64 * std::ssize(views), {1}});
  }
  const Layout layout = layout_of(views);
  EXPECT_EQ(header(layout).as_object().size(), views.size() + 1);
  EXPECT_EQ(header(layout).at("__metadata__").at("format"), "pt");
  EXPECT_EQ(names(layout).front(), "a");
}

TEST(Layout, LargeTensorsLieAloneAndSmallOnesInPacksOfOneChunk) {
  std::vector<View> views{bytes_at("large", 0, kSmallestBlock.count())};
  for (std::int64_t at = 1; at <= 9; ++at) {
    views.push_back(bytes_at("small", MiB(at).count(), kSmallestBlock.count() - 1));
  }
  views.push_back({.name = "device", .shape = {4}, .storage = 1});
  Numbers buffers;
  for (const ShardEntry& shard : layout_of(views).manifest.shards) {
    buffers.push_back(std::ssize(shard.buffers));
    EXPECT_LE(shard.size(), kChunk);
  }
  EXPECT_EQ(buffers, (Numbers{1, 8, 1, 1}));
}

TEST(Layout, APackHasNoGapsAndYetEachTensorIsAligned) {
  const Layout layout =
      layout_of({bytes_at("a", 0, 3), {"b", 64, {1}}, {"c", 128, {1}, {1}, "float64", 8}});
  const json::value tensors = header(layout);
  EXPECT_EQ(tensors.at("c").at("data_offsets"), (json::array{0, 8}));
  EXPECT_EQ(tensors.at("b").at("data_offsets"), (json::array{8, 12}));
  EXPECT_EQ(tensors.at("a").at("data_offsets"), (json::array{12, 15}));
  std::uint64_t length = 0;
  std::memcpy(&length, layout.shards[0].header.data(), sizeof length);
  EXPECT_EQ(Bytes::of(length + sizeof length), kPage);
}

TEST(Layout, AnImpossibleViewIsRefusedByName) {
  for (const View& view : {View{"bad", 0, {4}, {-1}}, View{"bad", 0, {4, 4}, {1}},
                           View{"bad", 0, {1LL << 40}, {1LL << 40}}}) {
    EXPECT_TRUE(mentions(message_of([&] { layout_of({view}); }), "\"bad\""));
  }
}

TEST(Layout, RandomViewsEachFindTheirOwnBytesThroughAManifestThatIsAccepted) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int end) { return static_cast<std::int64_t>(random() % end); };
    std::vector<View> views(1 + below(8));
    for (View& view : views) {
      view = {"v", below(96), {1 + below(4)}, {below(3)}, "any", 1 << below(5), below(2) == 0};
    }
    Layout layout = layout_of(views);
    std::vector<TierlineSpan> spans;
    for (std::size_t at = 0; at < layout.shards.size(); ++at) {
      layout.manifest.shards[at].file = shard_name(0, at);
      spans.insert(spans.end(), layout.shards[at].spans.begin(), layout.shards[at].spans.end());
    }
    const Manifest manifest = parse_manifest(to_json(layout.manifest), "manifest");
    for (std::size_t at = 0; at < views.size(); ++at) {
      const TierlineSpan& span = spans.at(manifest.views[at].buffer);
      EXPECT_EQ(span.storage, static_cast<std::uint64_t>(views[at].storage));
      EXPECT_GE(Bytes::of(span.offset), Bytes());
      EXPECT_EQ(Bytes::of(span.offset) + manifest.views[at].offset, Bytes(views[at].address));
    }
  }
}

}  // namespace
}  // namespace tierline
