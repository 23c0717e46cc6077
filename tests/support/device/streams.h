// Queues work on streams, and keeps what is known of its order and its virtual time. Any thread
// may call. Stream 0 is the default one.
//
// The host is one party: what one thread has waited for, all threads know.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "checker.h"

namespace sim {

enum class Kind : std::uint8_t { kToDevice, kToHost, kOperator, kUntimed };

struct Work {
  const char* name;
  Kind kind = Kind::kOperator;
  std::vector<Access> accesses;
  std::size_t bytes = 0;  // Touched by an operator, or carried by a copy.
  double flops = 0;
  std::function<void()> body;
  // The calling thread waits for the stream's turn and runs the body, as for a pageable copy.
  bool on_caller = false;
};

// A point in a stream, which is what an event holds.
struct Mark {
  int stream = 0;
  VectorClock known{};
  double time = 0;
};

// Per second, but for the last two.
struct Speeds {
  double flops = 400e12;
  double memory = 2.5e12;
  double link = 50e9;
  double least_seconds = 2e-6;
  double page_seconds = 0;
};

// This thread's.
int& current_stream();

// Work that would touch memory that does not exist is reported and skipped.
void submit(int stream, Work work);
Mark mark(int stream);
void block(int stream, const Mark& until);
bool query(const Mark& point);
void synchronize(const Mark& point);
void synchronize_device();
// Whether the host has seen the point pass. Unlike `query`, it does not depend on real time.
bool host_has_seen(const Mark& point);

// The host has mapped or unmapped this many of the allocator's pages.
void note_mapped(std::size_t pages);
void note_allocated(void* address, std::size_t size, int stream);
// Queues the poisoning.
void note_freed(void* address, int stream);
void register_host(void* address, std::size_t size);
void unregister_host(void* address);
// Whether it is a live allocation or registered.
bool is_reachable(const void* address, std::size_t size);

void set_speeds(const Speeds& speeds);
std::string violations_as_json(bool clear);
std::string counters_as_json();
void start_log();
std::string take_log();

}  // namespace sim
