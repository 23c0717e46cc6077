#include "disk_speed.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "tierline/allocator/disk_tier.h"

namespace tierline::cli {
namespace {

constexpr Bytes kTransfer = MiB(16);

using Extents = std::vector<std::shared_ptr<Extent>>;

template <typename Transfer>
Bytes per_second(const Extents& extents, Transfer transfer) {
  const auto start = std::chrono::steady_clock::now();
  for (const auto& extent : extents) transfer(*extent);
  const double elapsed = seconds(std::chrono::steady_clock::now() - start);
  const Bytes moved = kTransfer * std::ssize(extents);
  return Bytes(static_cast<std::int64_t>(static_cast<double>(moved.count()) / elapsed));
}

}  // namespace

DiskSpeed measure_disk(const std::filesystem::path& folder, Bytes amount) {
  DiskTier tier(folder, std::nullopt);
  Extents extents(static_cast<std::size_t>(amount / kTransfer));
  for (auto& extent : extents) extent = tier.reserve(kTransfer);

  const Range space = os::reserve(GiB(1));
  const std::shared_ptr<void> mapping(nullptr, [space](void*) { os::unmap(space); });
  const Range buffer = space.first(kTransfer.size());
  os::populate(buffer);
  // Some drives compress, and would flatter zeros.
  std::minstd_rand random(std::random_device{}());
  std::ranges::generate(buffer, [&] { return static_cast<std::byte>(random()); });

  return {.written_per_second = per_second(extents, [&](const Extent& to) { to.write(buffer); }),
          .read_per_second =
              per_second(extents, [&](const Extent& from) { from.read({}, {&buffer, 1}); }),
          .direct = tier.direct()};
}

}  // namespace tierline::cli
