// What the seeded fuzzers share. TIERLINE_FUZZ_ROUNDS has each run for that many rounds.
#pragma once

#include <cstdlib>
#include <random>
#include <string>

namespace tierline {

inline unsigned fuzz_rounds(unsigned by_default) {
  const char* rounds = std::getenv("TIERLINE_FUZZ_ROUNDS");
  return rounds != nullptr ? std::stoul(rounds) : by_default;
}

// Changes, drops, inserts or repeats a few bytes, in a few places from `first` on.
inline std::string mangled(std::string bytes, std::mt19937& random, std::size_t first = 0) {
  for (auto left = 1 + (random() % 4); left > 0 && bytes.size() > first; --left) {
    const auto place = [&] { return first + (random() % (bytes.size() - first)); };
    const std::size_t at = place();
    const std::size_t size = 1 + (random() % 12);
    const auto byte = static_cast<char>(random());
    switch (random() % 4) {
      case 0:
        bytes[at] = byte;
        break;
      case 1:
        bytes.erase(at, size);
        break;
      case 2:
        bytes.insert(at, size, byte);
        break;
      default:
        bytes.insert(at, bytes.substr(place(), size));
    }
  }
  return bytes;
}

}  // namespace tierline
