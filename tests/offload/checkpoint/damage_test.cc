// A checkpoint that is not as it was written is refused, in words that say where the fault is.
#include <gtest/gtest.h>

#include <sys/stat.h>
#include <format>
#include <ranges>

#include <algorithm>
#include <atomic>

#include "offload/checkpoint/forgery.h"
#include "support/checkpoints.h"
#include "support/failures.h"
#include "support/fuzzing.h"
#include "support/memory_tree.h"
#include "tierline/offload/checkpoint/saves.h"
#include "tierline/offload/checkpoint/series.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

// A pack of three tensors, and a shard of one. They are the last step of a series.
class Damage : public testing::Test {
 protected:
  void SetUp() override { save(2); }

  void save(std::int64_t step) {
    known_shards().forget();
    Saving(tree.root(),
           {{"weight", bytes_of(values[0])},
            {"bias", bytes_of(values[1])},
            {"scale", bytes_of(values[2])},
            {"table", bytes_of(values[3]), "cuda:0"}},
           step)
        .wait();
    text = read_file(manifest_path);
    manifest = parse_manifest(text, manifest_path);
  }

  std::string refusal() {
    return message_of([&] { Loaded().from(folder); });
  }

  testing::AssertionResult refused(const ShardEntry& shard, const BufferEntry& buffer) {
    return mentions(refusal(), (folder / shard.file).string() + " (tensor \"" + buffer.name + '"');
  }

  static void flip(const fs::path& path, Bytes at) {
    std::fstream file(path);
    const int byte = file.seekg(at.count()).peek();
    file.seekp(at.count()).put(static_cast<char>(byte ^ 1));
  }

  void forge(std::string_view pointer, const json::value& value) {
    json::value whole = json::parse(text);
    whole.at_pointer(pointer) = value;
    write_file(manifest_path, forged(whole));
  }

  MemoryTree tree;
  Values values{std::string(5000, 'w'), "bias", "s", std::string(9000, 't')};
  fs::path folder = step_folder(tree.root(), 2);
  fs::path manifest_path = folder / kManifestName;
  std::string text;
  Manifest manifest;
};

TEST_F(Damage, AManifestIsRefusedWhicheverByteIsChangedAndWhereverItIsCut) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (const int bit : {0x01, 0x20}) {
      std::string changed = text;
      changed[at] = static_cast<char>(changed[at] ^ bit);
      write_file(manifest_path, changed);
      ASSERT_TRUE(mentions(refusal(), manifest_path.string() + " is damaged")) << at;
    }
    write_file(manifest_path, text.substr(0, at));
    ASSERT_TRUE(mentions(refusal(), manifest_path.string() + " is damaged")) << at;
  }
  write_file(manifest_path, text + '0');
  EXPECT_TRUE(mentions(refusal(), manifest_path.string() + " is damaged"));
}

TEST_F(Damage, AChangeInAnyRegionOfAShardNamesTheFileAndTheTensor) {
  values[3].resize((kChunk + kPage).size() + 1, 't');
  save(2);
  for (const ShardEntry& shard : manifest.shards) {
    const auto expect_caught = [&](Bytes at, const BufferEntry& buffer) {
      flip(folder / shard.file, at);
      EXPECT_TRUE(refused(shard, buffer)) << at.count();
      flip(folder / shard.file, at);
    };
    // The length's two ends, the JSON, and the padding.
    for (const int at : {0, 7, 8, 50, 2000, 4095}) expect_caught(Bytes(at), shard.buffers[0]);
    Bytes begin = shard.header_size;
    for (const BufferEntry& buffer : shard.buffers) {
      for (const Bytes at : {Bytes(), buffer.size / 2, buffer.size - Bytes(1)}) {
        expect_caught(begin + at, buffer);
      }
      begin += buffer.size;
    }
  }
  EXPECT_EQ(Loaded().from(folder).values(), values);
}

TEST_F(Damage, AShardThatIsCutShortNamesTheFirstTensorThatIsLost) {
  for (const ShardEntry& shard : manifest.shards) {
    const std::string whole = read_file(folder / shard.file);
    write_file(folder / shard.file, "");
    EXPECT_TRUE(refused(shard, shard.buffers[0]));
    Bytes end = shard.header_size;
    for (const BufferEntry& buffer : shard.buffers) {
      end += buffer.size;
      write_file(folder / shard.file, whole.substr(0, end.size() - 1));
      EXPECT_TRUE(refused(shard, buffer));
    }
    write_file(folder / shard.file, whole + '\0');
    EXPECT_TRUE(refused(shard, shard.buffers.back()));
    write_file(folder / shard.file, whole);
  }
}

TEST_F(Damage, AFileThatIsMissingOrIsALinkAPipeOrAFolderIsNamed) {
  const fs::path aside = tree.root() / "aside";
  for (const fs::path& path :
       {manifest_path, folder / manifest.shards[0].file, folder / manifest.shards[1].file}) {
    const auto expect_refused = [&](std::string_view cause) {
      const std::string message = refusal();
      EXPECT_TRUE(mentions(message, path.string() + (path == manifest_path ? "" : " (tensor")));
      EXPECT_TRUE(mentions(message, cause));
      fs::remove(path);
    };
    fs::rename(path, aside);
    expect_refused("is missing");
    fs::create_symlink(aside, path);
    expect_refused("is a link");
    mkfifo(path.c_str(), 0600);
    expect_refused("not a plain file");
    fs::create_directory(path);
    expect_refused("not a plain file");
    fs::rename(aside, path);
  }
}

TEST_F(Damage, AFailedReadNamesTheFile) {
  for (int point = 0; point < 5; ++point) {
    std::atomic<int> reads = 0;
    const ScopedSaboteur saboteur([&](os::Call call, std::size_t&) {
      return call == os::Call::kRead && reads++ >= point ? EIO : 0;
    });
    EXPECT_TRUE(mentions(refusal(), "cannot read " + folder.string())) << point;
  }
}

TEST_F(Damage, TheLatestOfASeriesIsTheLastWholeOneAndTheUserIsTold) {
  save(1);
  flip(folder / manifest.shards[1].file, kPage);
  testing::internal::CaptureStderr();
  EXPECT_EQ(Loaded().latest(tree.root()), 1);
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "step 2"));
  fs::remove(step_folder(tree.root(), 1) / kManifestName);
  EXPECT_TRUE(mentions(message_of([&] { Loaded().latest(tree.root()); }), "every checkpoint"));
}

TEST_F(Damage, ANewerVersionIsRefusedByNameAndNotPassedOver) {
  save(1);
  write_file(manifest_path, R"({"format": "tierline-checkpoint", "version": 3})");
  EXPECT_TRUE(mentions(refusal(), "format version 3"));
  EXPECT_TRUE(mentions(message_of([&] { Loaded().latest(tree.root()); }), "Upgrade Tierline"));
}

TEST_F(Damage, AManifestThatAnEditorHasReformattedStillLoads) {
  json::object members = json::parse(text).as_object();
  std::string reformatted = "\xEF\xBB\xBF{";
  for (const auto& member : std::views::reverse(members)) {
    reformatted += std::format("\r\n\t\"{}\" : {},", std::string_view(member.key()),
                               serialize(member.value()));
  }
  reformatted.back() = '}';
  reformatted.replace(reformatted.find("weight"), 1, "\\u0077");
  write_file(manifest_path, reformatted + '\n');
  EXPECT_EQ(Loaded().from(folder).values(), values);
}

TEST_F(Damage, AManifestCannotPointOutsideItsFolder) {
  const std::string file = manifest.shards[0].file;
  fs::copy(folder / file, tree.root() / file);
  for (const std::string& name : {"../" + file, (tree.root() / file).string(), "./" + file,
                                  std::format("{0}/../{0}", file), file + '\0', std::string()}) {
    forge("/shards/0/file", json::string(name));
    EXPECT_TRUE(mentions(refusal(), "is not the name of a shard in its own folder"));
  }
}

TEST_F(Damage, AViewCannotReachOutsideItsBuffer) {
  constexpr std::int64_t kHuge = std::numeric_limits<std::int64_t>::max();
  const std::vector<std::pair<std::string, std::int64_t>> changes{
      {"offset", 1},     {"shape/0", 5001}, {"shape/0", kHuge}, {"shape/0", -1},
      {"item_size", 2},  {"item_size", 0},  {"strides/0", 2},   {"strides/0", kHuge},
      {"strides/0", -1}, {"buffer", 1}};
  for (const auto& [field, value] : changes) {
    forge("/views/0/" + field, value);
    EXPECT_TRUE(mentions(refusal(), "a view does not lie within")) << field << ' ' << value;
  }
  forge("/views/0/offset", -1);
  EXPECT_TRUE(mentions(refusal(), "must be from 0"));
  forge("/views/0/buffer", 4);
  EXPECT_TRUE(mentions(refusal(), "a buffer that it does not list"));
}

TEST_F(Damage, HugeSizesAndDeepNestingAreRefusedBeforeAnythingIsAllocated) {
  const auto early_refusal = [&] {
    return message_of([&] { Loaded([](Bytes) -> Range { std::abort(); }).from(folder); });
  };
  forge("/shards/1/buffers/0/size", GiB(1024).count());
  EXPECT_TRUE(mentions(early_refusal(), "cut short"));
  for (const char* size : {"/shards/1/buffers/0/size", "/shards/0/header_size"}) {
    forge(size, std::int64_t{1} << 62);
    EXPECT_TRUE(mentions(early_refusal(), "must be from 0"));
  }
  write_file(manifest_path, std::string(100'000, '['));
  EXPECT_TRUE(mentions(early_refusal(), "too deep"));
  fs::resize_file(manifest_path, GiB(1024).size());
  EXPECT_TRUE(mentions(early_refusal(), "the limit is"));
}

// Checks in its own way what an adapter relies on.
bool is_safe(const Manifest& manifest) {
  std::vector<Bytes> sizes;
  for (const ShardEntry& shard : manifest.shards) {
    if (shard.file.contains('/') || shard.buffers.empty()) return false;
    for (const BufferEntry& buffer : shard.buffers) sizes.push_back(buffer.size);
  }
  return std::ranges::all_of(manifest.views, [&](const ViewEntry& view) {
    long double items = 1;
    for (std::size_t at = 0; at < view.shape.size(); ++at) {
      if (view.shape[at] < 0 || view.strides.at(at) < 0) return false;
      items += static_cast<long double>(view.shape[at] - 1) * view.strides[at];
    }
    if (std::ranges::count(view.shape, 0) > 0) items = 0;
    return view.offset >= Bytes() && view.item_size > Bytes() &&
           view.offset.count() + (items * view.item_size.count()) <= sizes.at(view.buffer).count();
  });
}

TEST_F(Damage, AForgedManifestIsRefusedOrSafeToLoad) {
  const json::value whole = json::parse(text);
  const unsigned rounds = fuzz_rounds(600);
  unsigned accepted = 0;
  for (unsigned seed = 0; seed < rounds; ++seed) {
    std::mt19937 random(seed);
    json::value changed = whole;
    for (auto left = 1 + (random() % 3); left > 0; --left) mutate(changed, random);
    write_file(manifest_path, forged(changed));
    try {
      const Reader reader(folder);
      ASSERT_TRUE(is_safe(reader.manifest())) << seed;
      ++accepted;
      reader.verify();
    } catch (const Error& error) {
      ASSERT_TRUE(mentions(error.what(), folder.string())) << seed;
    }
  }
  RecordProperty("accepted", std::to_string(accepted));
  EXPECT_GT(accepted, rounds / 50);
}

TEST_F(Damage, AMangledManifestIsRefusedOrMeansTheSame) {
  for (unsigned seed = 0; seed < fuzz_rounds(1000); ++seed) {
    std::mt19937 random(seed);
    try {
      ASSERT_EQ(to_json(parse_manifest(mangled(text, random), manifest_path)), text) << seed;
    } catch (const Error& error) {
      ASSERT_TRUE(mentions(error.what(), manifest_path.string())) << seed;
    }
  }
}

}  // namespace
}  // namespace tierline
