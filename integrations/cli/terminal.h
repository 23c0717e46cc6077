// What the commands say to a person while they work.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <print>
#include <string_view>

#include "legible.h"

namespace tierline::cli {

// One line on a terminal that is rewritten, and gone at the end. Nothing elsewhere.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(std::string_view text) const {
    if (live_) std::fprintf(stderr, "\r\033[K%.*s", static_cast<int>(text.size()), text.data());
  }
  void clear() const { show(""); }

 private:
  bool live_ = isatty(STDERR_FILENO) == 1;
};

inline void note_cut_short(const std::filesystem::path& trace) {
  std::println(stderr, "tierline: {} is cut short, and was read up to its last whole record",
               legible(trace.native()));
}

}  // namespace tierline::cli
