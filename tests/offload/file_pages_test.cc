#include "tierline/offload/file_pages.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <string>

#include "support/scratch_tree.h"
#include "tierline/allocator/os/file.h"
#include "tierline/allocator/os/process.h"
#include "tierline/offload/libc/interpose.h"

namespace tierline {
namespace {

constexpr Bytes kSize = MiB(16);

class FilePagesTest : public testing::Test {
 protected:
  FilePagesTest() {
    libc::interpose();
    pages.limit(os::own_footprint().from_files, MiB(1));
  }
  ~FilePagesTest() override {
    for (char* each : mapped) munmap(each, kSize.size());
  }

  char* map(int protection, int flags, void* at = nullptr) {
    return mapped.emplace_back(
        static_cast<char*>(mmap(at, kSize.size(), protection, flags, file.number(), 0)));
  }

  static bool holds(const char* bytes, char value) {
    for (Bytes at; at < kSize; at += kPage) {
      if (bytes[at.size()] != value) return false;
    }
    return true;
  }

  Bytes released() {
    const Bytes before = os::own_footprint().from_files;
    pages.limit(before, MiB(4));
    return before - os::own_footprint().from_files;
  }

  ScratchTree tree;
  os::Descriptor file{open(tree.file("data", std::string(kSize.size(), 'a')).c_str(), O_RDWR)};
  std::vector<char*> mapped;
  FilePages pages;
};

TEST_F(FilePagesTest, PagesThatAreMappedTwiceAreReleasedAndWritesToThemKept) {
  const char* reader = map(PROT_READ, MAP_PRIVATE);
  char* writer = map(PROT_READ | PROT_WRITE, MAP_SHARED);
  std::fill_n(writer, kSize.size(), 'b');
  EXPECT_TRUE(holds(reader, 'b'));
  EXPECT_GT(released(), kSize * 3 / 2);
  EXPECT_TRUE(holds(writer, 'b'));
}

TEST_F(FilePagesTest, WhatTookThePlaceOfAListedMappingLosesNothing) {
  char* replaced = map(PROT_READ, MAP_SHARED);
  char* unprotected = map(PROT_READ, MAP_PRIVATE);
  const char* other = map(PROT_READ, MAP_SHARED);
  EXPECT_TRUE(holds(replaced, 'a'));
  EXPECT_GT(released(), kSize / 2);

  map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, replaced);
  mprotect(unprotected, kSize.size(), PROT_READ | PROT_WRITE);
  for (char* each : {replaced, unprotected}) std::fill_n(each, kSize.size(), 'c');
  EXPECT_TRUE(holds(other, 'a'));
  EXPECT_GT(released(), kSize / 2);
  EXPECT_TRUE(holds(replaced, 'c') && holds(unprotected, 'c'));
}

}  // namespace
}  // namespace tierline
