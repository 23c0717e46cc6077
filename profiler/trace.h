// The trace file, whose format docs/traces.md gives. Not thread-safe. Failures throw Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tierline/allocator/os/file.h"
#include "tierline/profiler/record.h"

namespace tierline {

inline constexpr std::uint64_t kTraceVersion = 2;

class TraceWriter {
 public:
  explicit TraceWriter(const std::filesystem::path& path);

  // Ids count up in the order of these calls: from 0 for operators and tiers, and from 1 for names.
  void name_operator(std::string_view name);
  void name_tier(std::string_view name);
  void add_name(std::string_view name);

  // `module` is the one that an allocation or a beginning happens in.
  void write(const Event& event, NameId module = NameId::kNone);
  void write(const Placement& placement);
  void write(const Stall& stall);
  void write(const Label& label);
  void write(const Conditions& conditions, Duration wall_time = {});

  // Destruction does not flush, so that a forked child can drop its copy of the writer.
  void flush();
  // The same, for the last time. Without this, the trace reads as cut short.
  void finish();

 private:
  void write_numbers(std::size_t tag, std::initializer_list<std::uint64_t> numbers);
  void write_sized(std::size_t tag, std::string_view body);
  void end_record();

  std::filesystem::path path_;
  os::Descriptor file_;
  std::string batch_;
  std::string body_;
  std::uint32_t checksum_ = 0;
  // The first three are as far as the file has them, in whole ticks.
  Duration time_{};
  Duration wall_time_{};
  Duration stalled_{};
  Duration exactly_stalled_{};
  NameId module_{};
};

// Reads any version, as a stream. What it gives makes sense: a part is allocated only while it is
// not live, and used, labelled or freed only while it is. Sizes are positive, an event other than
// an end has items, time never goes back, and every id is small enough to index a table.
class TraceReader {
 public:
  explicit TraceReader(const std::filesystem::path& path);

  // The job's next event, whose items stay valid until the next call. Nothing at the end.
  std::optional<Event> next();
  // The same for records of every kind. The part of a placement or a stall has been allocated, but
  // may have been freed since.
  std::optional<Record> next_record();

  // Of the last record, on the wall clock. Version 1 has only the job's clock.
  [[nodiscard]] Duration wall_time() const { return now_; }
  // The module that the last allocation or beginning happened in.
  [[nodiscard]] NameId module() const { return module_; }
  // The latest so far.
  [[nodiscard]] std::optional<Conditions> conditions() const { return conditions_; }

  // Those named so far, by id. They may hold any bytes.
  [[nodiscard]] const std::vector<std::string>& operators() const { return operators_; }
  [[nodiscard]] const std::vector<std::string>& tiers() const { return tiers_; }
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  [[nodiscard]] int version() const { return version_; }
  // The end has been reached, and is not the job's, as when that was killed.
  [[nodiscard]] bool cut_short() const { return cut_short_; }

 private:
  std::size_t read_on(std::size_t size);
  bool load();
  void need(std::size_t size);
  std::uint64_t get(std::uint64_t most);
  Duration get_span(Duration from);
  Bytes get_pages(Bytes most);
  PartId get_known_part();
  PartId get_live_part();
  Item get_new_part();
  void read_use(Item& item);
  Event read_event(std::uint64_t tag);
  std::optional<Record> read_sized(std::uint64_t tag);
  std::optional<Record> read_body(std::uint64_t tag, std::size_t end);
  void require(bool sense, std::string_view otherwise) const;
  [[noreturn]] void refuse(std::string_view cause) const;

  std::filesystem::path path_;
  os::Descriptor file_;
  int version_ = 0;
  std::string bytes_;  // A batch, or in version 1 the stretch of the file that is being read.
  std::size_t at_ = 0;
  bool whole_batch_ = false;
  std::uint32_t checksum_ = 0;
  bool finished_ = false;
  bool cut_short_ = false;

  Duration time_{};
  Duration wall_time_{};
  Duration stalled_{};
  Duration now_{};
  NameId module_{};
  std::optional<Conditions> conditions_;
  std::vector<std::string> operators_;
  std::vector<std::string> tiers_;
  std::vector<std::string> names_{""};
  std::vector<Item> items_;
  std::vector<std::optional<Bytes>> parts_;  // By id: the size, or zero once it has been freed.
  std::uint64_t allocated_ = 0;
  Bytes live_;
};

}  // namespace tierline
