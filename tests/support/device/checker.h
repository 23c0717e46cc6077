// Finds races and stray accesses, from the order in which work is queued. The caller locks.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "memory.h"

namespace sim {

// For each stream, how many of its jobs are known to have ended.
using VectorClock = std::array<std::uint64_t, kStreams>;

struct Access {
  const void* address;
  std::size_t size;
  bool written;
};

// The job that makes an access.
struct User {
  const char* name = "";
  int stream = 0;
  std::uint64_t tick = 0;
};

// An allocation of device memory, or a registered range of the host's.
struct Region {
  std::size_t size = 0;
  std::uint64_t serial = 0;
  bool used = false;
};

class Checker {
 public:
  Region add(const void* address, std::size_t size);
  // The serial is 0 if there was no such region.
  Region remove(const void* address);
  // The region that holds all of these bytes, or null.
  Region* find(const void* address, std::size_t size);

  // Reports each earlier access that conflicts with this one and that `known` does not cover.
  // Returns the virtual time at which the last conflicting access ends.
  double check(const Access& access, const User& user, const VectorClock& known);
  void remember(const Access& access, const User& user, double until);

  void report(const std::string& message);
  std::string violations_as_json(bool clear);

 private:
  // A run of bytes with one history. It outlives the region, so that reuse is checked too.
  struct Cell {
    std::uintptr_t end;
    User writer;
    std::vector<User> readers;  // The latest on each stream, since the write.
    double written_until = 0;
    double used_until = 0;
  };
  using Cells = std::map<std::uintptr_t, Cell>;

  Cells::iterator split(std::uintptr_t at);

  Cells cells_{{0, {.end = UINTPTR_MAX}}};
  std::map<std::uintptr_t, Region> regions_;
  std::uint64_t serials_ = 0;
  std::size_t violations_ = 0;
  std::string messages_;
};

}  // namespace sim
