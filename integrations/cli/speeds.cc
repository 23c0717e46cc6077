#include "speeds.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <ranges>
#include <vector>

#include "tierline/allocator/arena.h"

namespace tierline::cli {
namespace {

constexpr Bytes kTransfer = MiB(16);

// Takes what a loop has computed, so that the compiler keeps the loop.
volatile std::uint64_t result_sink;

Duration time_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::steady_clock::now() - start;
}

Bytes per_second(Bytes moved, const auto& work) {
  return scaled(moved, 1 / seconds(time_of(work)));
}

// Each address depends on the last load, so that no two loads overlap.
Duration latency_of(Range memory) {
  constexpr int kLoads = 200'000;
  const auto* words = reinterpret_cast<const std::uint64_t*>(memory.data());
  const std::uint64_t count = memory.size() / sizeof *words;
  return time_of([&] {
           std::uint64_t state = 1;
           for (int left = kLoads; left > 0; --left) {
             state = (state * 6364136223846793005U) + 1 + words[((state >> 32) * count) >> 32];
           }
           result_sink = state;
         }) /
         kLoads;
}

}  // namespace

TierSpeed measure_tier(const Medium& medium, Bytes amount) {
  Arena arena;
  FileTier tier(medium, std::nullopt);
  const Bytes size = std::min(kTransfer, amount.round_up(kHugePage));
  std::vector<std::shared_ptr<Extent>> extents(std::max<std::int64_t>(amount / size, 1));
  for (auto& extent : extents) extent = tier.reserve(size);
  if (std::ranges::contains(extents, nullptr))
    throw Error(medium.name + " has no room left; free some space, or name another");
  const Bytes moved = size * std::ssize(extents);

  const Range buffer = arena.take(size).value();
  os::populate(buffer);
  // Some drives compress, and would flatter zeros.
  std::minstd_rand random(std::random_device{}());
  std::ranges::generate(buffer, [&] { return static_cast<std::byte>(random()); });
  const auto write = [&] {
    for (const auto& extent : extents) extent->write(buffer);
  };
  const auto read = [&] {
    for (const auto& extent : extents) extent->read({}, {&buffer, 1});
  };

  // Far memory's first write is mostly the kernel's work on fresh pages, which a job does once.
  if (medium.traits.is_far()) write();
  TierSpeed speed{.written_per_second = per_second(moved, write),
                  .read_per_second = per_second(moved, read),
                  .direct = tier.direct()};
  if (!medium.traits.is_far()) return speed;
  const Range place = arena.take(moved).value();
  for (const auto [at, extent] : std::views::enumerate(extents)) {
    extent->map(place.subspan((size * at).size(), size.size()));
  }
  speed.latency = latency_of(place);
  return speed;
}

MemorySpeed measure_node(int node, Bytes amount) {
  Arena arena;
  const Range memory = arena.take(amount.round_up(kHugePage)).value();
  os::populate(memory, node);
  const auto scan = [&] { result_sink = std::memchr(memory.data(), 1, memory.size()) != nullptr; };
  return {.per_second = per_second(Bytes::of(memory.size()), scan), .latency = latency_of(memory)};
}

}  // namespace tierline::cli
