#include "tierline/allocator/mapped_file.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <array>
#include <vector>

#include "support/failures.h"
#include "support/pages.h"
#include "support/scratch_tree.h"
#include "tierline/allocator/os/file.h"

namespace tierline {
namespace {

constexpr Bytes kRead = KiB(16);

class MappedFileTest : public testing::Test {
 protected:
  std::unique_ptr<MappedFile> map(std::size_t size, std::size_t end) {
    text.clear();
    for (std::size_t at = 0; at < size; ++at) text += static_cast<char>(1 + (at % 251));
    path = tree.file("weights", text);
    descriptor = os::Descriptor(open(path.c_str(), O_RDONLY));
    return MappedFile::open(descriptor.number(), Bytes::of(end));
  }

  // Into used frames, as in the runtime.
  static std::string read(const Extent& extent) {
    const Pages pages(kRead);
    std::ranges::fill(pages.range, std::byte{0xff});
    extent.read({}, std::array{pages.range.first(kPage.size()), pages.range.subspan(kPage.size())});
    return {reinterpret_cast<char*>(pages.range.data()), kRead.size()};
  }

  [[nodiscard]] std::string expected(Bytes offset) const {
    return (text + std::string(2 * kRead.size(), '\0')).substr(offset.size(), kRead.size());
  }

  ScratchTree tree;
  std::string text;
  std::string path;
  os::Descriptor descriptor;
};

TEST_F(MappedFileTest, AFileOfAnySizeReadsAsItsBytesAndThenZeros) {
  for (const int refusal : {0, EINVAL}) {
    const ScopedSaboteur saboteur(os::Call::kOpenDirect, refusal);
    for (const std::size_t size : {1, 511, 4095, 4096, 4097, 10'001, 16'384, 40'003}) {
      const std::unique_ptr<MappedFile> file = map(size, size);
      for (const Bytes offset : {Bytes(), kPage, kRead}) {
        EXPECT_TRUE(read(*file->extent(offset)) == expected(offset)) << size << " at " << offset;
      }
    }
  }
}

TEST_F(MappedFileTest, SurvivesDeletionAndTheClosingOfTheJobsDescriptor) {
  const std::shared_ptr<Extent> extent = map(10'001, 10'001)->extent(Bytes());
  EXPECT_EQ(fcntl(descriptor.number(), F_GETFL) & O_DIRECT, 0);
  descriptor = {};
  std::filesystem::remove(path);
  tree.file("weights", "another file");
  EXPECT_TRUE(read(*extent) == expected(Bytes()));
}

TEST_F(MappedFileTest, TruncationIsAnErrorThatNamesTheFile) {
  const std::shared_ptr<Extent> extent = map(10'001, 10'000)->extent(Bytes());
  std::filesystem::resize_file(path, 10'000);
  EXPECT_NO_THROW(read(*extent));
  std::filesystem::resize_file(path, 9'999);
  EXPECT_TRUE(mentions(message_of([&] { read(*extent); }),
                       path + ", which the job has mapped: it was cut short"));
}

TEST_F(MappedFileTest, AFailedReadNamesTheFile) {
  const std::shared_ptr<Extent> extent = map(100, 100)->extent(Bytes());
  const ScopedSaboteur saboteur(os::Call::kRead, EIO);
  EXPECT_TRUE(mentions(message_of([&] { read(*extent); }),
                       path + ", which the job has mapped: Input/output error"));
}

TEST_F(MappedFileTest, IsNeverWritten) {
  const Pages pages(kPage);
  EXPECT_THROW(map(4096, 4096)->extent(Bytes())->write(pages.range), Error);
  EXPECT_TRUE(os::read_text(path) == text);
}

TEST_F(MappedFileTest, DeclinesAShortFileAndABadDescriptor) {
  EXPECT_EQ(map(100, 101), nullptr);
  EXPECT_EQ(MappedFile::open(-1, Bytes(1)), nullptr);
}

// The hard limit cannot be raised again, so this runs in a child.
TEST_F(MappedFileTest, MostDescriptorsAreLeftToTheJob) {
  const auto files_within = [&](rlim_t hard) {
    const rlimit low{.rlim_cur = 800, .rlim_max = hard};
    setrlimit(RLIMIT_NOFILE, &low);
    std::vector<std::unique_ptr<MappedFile>> files;
    while (std::unique_ptr<MappedFile> file = map(100, 100)) files.push_back(std::move(file));
    files.pop_back();
    _exit(map(100, 100) != nullptr ? static_cast<int>(files.size() + 1) : 0);
  };
  EXPECT_EXIT(files_within(800), testing::ExitedWithCode(100), "");
  EXPECT_EXIT(files_within(850), testing::ExitedWithCode(150), "");
}

}  // namespace
}  // namespace tierline
