// What a disk may hold after it has lost power, given no more than POSIX promises. Each entry of a
// folder is as it was at the folder's last sync, or as it has been at any time since, whatever
// became of the other entries. A file has the bytes of its last sync, or any mixture with later
// ones. Calls must come one at a time, but the tree may change during them.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <random>
#include <ranges>
#include <set>
#include <vector>

#include "support/memory_tree.h"
#include "tierline/allocator/os/file.h"

namespace tierline {

class PowerLoss {
 public:
  // What is there now is durable.
  explicit PowerLoss(const std::filesystem::path& root) : root_(meet(root)) {
    look();
    for (const auto& [inode, node] : nodes_) synced(node.handle.number());
  }

  // As if the file had just been written.
  void forget_sync(const std::filesystem::path& file) { nodes_.at(meet(file)).durable.clear(); }

  // To be called between any two changes.
  void look() { look(root_); }

  void synced(int descriptor) {
    const ino_t inode = meet(path_of(descriptor));
    look(inode);
    Node& node = nodes_.at(inode);
    node.durable = node.latest;
    for (auto& [name, versions] : node.entries) versions = {versions.back()};
  }

  // One of the trees that may be left if power is lost at the last look.
  [[nodiscard]] Image outcome(std::mt19937& random) const {
    Image image;
    std::set<ino_t> folders;
    add(nodes_.at(root_), "", random, folders, image);
    return image;
  }

 private:
  static constexpr ino_t kAbsent = 0;
  static constexpr std::size_t kSector = 512;

  struct Node {
    os::Descriptor handle;  // Keeps the inode's number from being used again.
    bool is_folder = false;
    std::string durable;
    std::string latest;
    std::map<std::string, std::vector<ino_t>> entries;  // The durable version comes first.
  };

  static std::string path_of(int descriptor) {
    return "/proc/self/fd/" + std::to_string(descriptor);
  }

  ino_t meet(const std::filesystem::path& path) {
    os::Descriptor handle(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat status{};
    if (!handle || fstat(handle.number(), &status) != 0) return kAbsent;
    nodes_.try_emplace(status.st_ino, Node{std::move(handle), S_ISDIR(status.st_mode)});
    return status.st_ino;
  }

  void look(ino_t inode) {
    Node& node = nodes_.at(inode);
    const std::string path = path_of(node.handle.number());
    if (!node.is_folder) {
      node.latest = read_file(path);
      return;
    }
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      node.entries.try_emplace(entry.path().filename(), 1, kAbsent);
    }
    for (auto& [name, versions] : node.entries) {
      const ino_t now = meet(std::filesystem::path(path) / name);
      if (now != versions.back()) versions.push_back(now);
      if (now != kAbsent) look(now);
    }
  }

  static std::string torn(const Node& file, std::mt19937& random) {
    if (file.durable == file.latest || random() % 4 == 0) return file.latest;
    if (random() % 3 == 0) return file.durable;
    std::string bytes = file.latest;
    if (random() % 2 == 0) return bytes.substr(0, random() % (bytes.size() + 1));
    for (std::size_t at = 0; at < bytes.size(); at += kSector) {
      const std::size_t size = std::min(kSector, bytes.size() - at);
      if (random() % 2 == 0) bytes.replace(at, size, size, '\0');
    }
    return bytes;
  }

  void add(const Node& folder, const std::string& path, std::mt19937& random,
           std::set<ino_t>& folders, Image& image) const {
    // A folder that was renamed has one name at most. Hidden ones sort first, and so yield.
    for (const auto& [name, versions] : std::views::reverse(folder.entries)) {
      const ino_t inode = versions[random() % versions.size()];
      if (inode == kAbsent) continue;
      if (const Node& node = nodes_.at(inode); !node.is_folder) {
        image[path + name] = torn(node, random);
      } else if (folders.insert(inode).second) {
        image[path + name + '/'];
        add(node, path + name + '/', random, folders, image);
      }
    }
  }

  std::map<ino_t, Node> nodes_;
  ino_t root_;
};

}  // namespace tierline
