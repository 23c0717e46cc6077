// Memory that a file stands for: on a NUMA node, or on a DAX file system. Any thread may call.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "tierline/allocator/os/file.h"

namespace tierline::os {

// What the files of create_on_node are called in /proc.
inline constexpr const char* kNodeFileName = "tierline-far";

// An empty, nameless file whose pages, up to `most`, come from `node`. Throws std::system_error.
UncachedFile create_on_node(int node, Bytes most);
// Why that would fail, as an errno value, or 0. Containers often deny the call that it needs.
int binding_error(int node);

// Whether the files in a folder are mapped without the page cache.
bool is_dax(const std::filesystem::path& folder);

// How the kernel counts mapped pages in a process's resident size.
enum class CountedAs : std::uint8_t { kNothing, kFile, kShared };
// For DAX it depends on the kernel, so this maps the given, written range of a file and looks.
CountedAs try_counting(const Descriptor& file, Bytes offset, Bytes size);

// Maps a file, writable and with all its pages, over a reserved range. Both throw Error.
void map_far(Range at, const Descriptor& file, Bytes offset, CountedAs counted_as);
void unmap_far(Range at, CountedAs counted_as);

// Those pages are in a process's resident size, but are no part of its DRAM.
struct FarPages {
  std::atomic<Bytes> of_files;
  std::atomic<Bytes> shared;
  // Mapped or not. The kernel counts these in the machine's shared memory.
  std::atomic<Bytes> on_nodes;
};
const FarPages& own_far_pages();
// Brings `on_nodes` up to date with one of this process's files, or with null once it has gone.
// `counted` is that file's share so far.
void count_on_node(const Descriptor* file, std::atomic<Bytes>& counted);
// Counts them from zero in a place that other processes can read, and that is there for good.
void count_far_pages_in(FarPages& place);

// Those of `cpus` that the process could use when it started. Empty if that is none or all.
std::vector<int> usable_subset(std::span<const int> cpus);
// Binds the calling thread. A refusal costs speed only.
void run_on(std::span<const int> cpus);

}  // namespace tierline::os
