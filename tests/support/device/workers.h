// The thread behind each stream. This is real time only: nothing here orders anything in the
// checker's eyes, or moves the virtual clock. Any thread may call.
#pragma once

#include <cstdint>
#include <functional>

namespace sim::workers {

// A stream's jobs are numbered from 1 in the order of these calls. The number is the job's tick.
void push(int stream, std::function<void()> job);
bool has_run(int stream, std::uint64_t tick);
void wait(int stream, std::uint64_t tick);
// Waits until the stream has at most this many jobs left.
void drain(int stream, std::uint64_t left = 0);
void drain_all();

// A negative seed turns the random delays off.
void reseed(std::int64_t seed);

}  // namespace sim::workers
