// The trace file, whose format docs/traces.md gives. Not thread-safe. Failures throw Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tierline/allocator/os/file.h"
#include "tierline/profiler/event.h"

namespace tierline {

inline constexpr std::uint64_t kTraceVersion = 1;

class TraceWriter {
 public:
  explicit TraceWriter(const std::filesystem::path& path);

  // Ids count up from 0, in the order of these calls.
  void name_operator(std::string_view name);
  void write(const Event& event);
  // Destruction does not flush, so that a forked child can drop its copy of the writer.
  void flush();

 private:
  void put(std::uint64_t value);

  std::filesystem::path path_;
  os::Descriptor file_;
  std::string buffer_;
  Duration time_{};
};

class TraceReader {
 public:
  explicit TraceReader(const std::filesystem::path& path);

  // The next event, whose items stay valid until the next call. Nothing at the end.
  std::optional<Event> next();

  // The operators named so far, by id.
  [[nodiscard]] const std::vector<std::string>& operators() const { return operators_; }
  // The file ends inside a record, as that of a killed job may.
  [[nodiscard]] bool cut_short() const { return cut_short_; }

 private:
  std::uint64_t get(std::uint64_t most);
  void read_name();
  Event read_event(std::uint64_t tag);
  [[noreturn]] void refuse(std::string_view cause) const;

  std::filesystem::path path_;
  std::string bytes_;
  std::size_t at_ = 0;
  Duration time_{};
  std::vector<std::string> operators_;
  std::vector<Item> items_;
  bool cut_short_ = false;
};

}  // namespace tierline
