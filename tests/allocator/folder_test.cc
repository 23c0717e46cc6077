#include "tierline/allocator/folder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/magic.h>

#include <cerrno>
#include <string>

#include "support/scratch_tree.h"

namespace tierline {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Optional;
using ::testing::ThrowsMessage;

auto objects_to(const std::string& path) { return spill_objection(path, inspect_folder(path)); }

TEST(SpillFolderCheck, AcceptsALocalDiskAndNamesWhatIsWrongWithOthers) {
  ScratchTree tree;
  EXPECT_EQ(objects_to(tree.root()), std::nullopt);
  EXPECT_THAT(objects_to(tree.root() / "absent"), Optional(HasSubstr("absent' does not exist")));
  EXPECT_THAT(objects_to(tree.file("file")), Optional(HasSubstr("is not a folder")));
  EXPECT_THAT(objects_to("/dev/shm"), Optional(HasSubstr("tmpfs")));
}

TEST(SpillFolderCheck, RefusesReadOnlyFullAndRemoteFileSystems) {
  const auto objection = [](int error, std::uint32_t type, Bytes free) {
    return spill_objection("/d", {.error = error, .type = type, .size = GiB(9), .free = free});
  };
  EXPECT_EQ(objection(0, EXT4_SUPER_MAGIC, GiB(1)), std::nullopt);
  EXPECT_THAT(objection(EROFS, EXT4_SUPER_MAGIC, GiB(1)), Optional(HasSubstr("read-only")));
  EXPECT_THAT(objection(EACCES, EXT4_SUPER_MAGIC, GiB(1)), Optional(HasSubstr("permissions")));
  EXPECT_THAT(objection(0, EXT4_SUPER_MAGIC, MiB(3)), Optional(HasSubstr("full (3.00 MiB free)")));
  EXPECT_THAT(objection(0, RAMFS_MAGIC, Bytes()), Optional(HasSubstr("ramfs")));
  EXPECT_THAT(objection(0, NFS_SUPER_MAGIC, GiB(1)), Optional(HasSubstr("network")));
}

TEST(DefaultSpillFolder, FollowsTmpdirUnlessItIsMemory) {
  const ScratchTree tree;
  const ScopedVariable on_disk("TMPDIR", tree.root());
  EXPECT_EQ(default_spill_folder(), tree.root());
  const ScopedVariable in_memory("TMPDIR", "/dev/shm");
  EXPECT_EQ(default_spill_folder(), std::filesystem::canonical("/var/tmp"));
}

TEST(FolderList, TakesCommasAndColonsBetweenEntries) {
  ScratchTree tree;
  const std::string a = tree.folder("a");
  const std::string b = tree.folder("b");
  for (const char* separator : {",", ":", ", "}) {
    EXPECT_THAT(read_folder_list(std::string(a).append(":1.5 G").append(separator).append(b)),
                ElementsAre(FieldsAre(a, "1.5 G"), FieldsAre(b, "")));
  }
  EXPECT_THAT(read_folder_list(a + ":" + b + ":50%,"),
              ElementsAre(FieldsAre(a, ""), FieldsAre(b, "50%")));
}

TEST(FolderList, KeepsSpacesCommasAndColonsThatBelongToAName) {
  ScratchTree tree;
  const std::string odd = tree.folder("my disk, run 12:30");
  const std::string plain = tree.folder("b");
  EXPECT_THAT(read_folder_list(odd), ElementsAre(FieldsAre(odd, "")));
  EXPECT_THAT(read_folder_list(odd + ":2G," + plain),
              ElementsAre(FieldsAre(odd, "2G"), FieldsAre(plain, "")));
}

TEST(FolderList, RefusesTwoReadingsUntilASlashDecides) {
  ScratchTree tree;
  const std::string folder = tree.folder("a");
  const std::string twin = tree.folder("a:2G");
  EXPECT_THAT([&] { read_folder_list(twin); }, ThrowsMessage<Error>(HasSubstr("ambiguous")));
  EXPECT_THAT(read_folder_list(twin + "/"), ElementsAre(FieldsAre(twin + "/", "")));
  EXPECT_THAT(read_folder_list(folder + "/:2G"), ElementsAre(FieldsAre(folder + "/", "2G")));
}

TEST(FolderList, BlamesTheEntryThatIsMissing) {
  ScratchTree tree;
  const std::string present = tree.folder("a");
  const std::string absent = tree.root() / "x,y";
  EXPECT_THAT([&] { read_folder_list(present + ":1G," + absent + ":2G"); },
              ThrowsMessage<Error>(HasSubstr("'" + absent + "' does not exist")));
  EXPECT_THAT([&] { read_folder_list(present + ":lots"); },
              ThrowsMessage<Error>(HasSubstr("'lots' is neither a size nor a folder")));
  EXPECT_THROW(read_folder_list(""), Error);
}

TEST(FolderList, ExpandsATilde) {
  ScratchTree tree;
  const ScopedVariable home("HOME", tree.root());
  const std::string folder = tree.folder("a");
  EXPECT_THAT(read_folder_list("~/a:1G,~"),
              ElementsAre(FieldsAre(folder, "1G"), FieldsAre(tree.root(), "")));
}

}  // namespace
}  // namespace tierline
