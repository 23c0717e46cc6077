// Streams a trace out in Chrome's JSON format, which Perfetto opens. Failures throw Error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "survey.h"
#include "tierline/allocator/os/file.h"
#include "tierline/profiler/trace.h"

namespace tierline::cli::report {

class Perfetto {
 public:
  // Every export starts so.
  static constexpr std::string_view kSignature = R"({"otherData":{"generator":"tierline report"},)";

  Perfetto(const std::filesystem::path& path, const Survey& survey);

  // A beginning or an end.
  void call(const Event& event, const TraceReader& reader);
  void transfer(const Placement& start, Duration end, Bytes size, std::uint32_t family);
  void stall(const Stall& stall, std::optional<std::uint32_t> family);
  void classes(Duration time, std::span<const Bytes> now) { count(classes_, time, now); }
  void tiers(Duration time, std::span<const Bytes> now) { count(tiers_, time, now); }
  void finish();

 private:
  // Each is shown as a process, and its lanes as threads.
  enum class Track : std::uint8_t { kOperators = 1, kStalls, kReads, kWrites, kClasses, kTiers };
  // Texts are quoted for JSON.
  struct Slice {
    std::string name;
    std::string arguments;
  };
  struct Counters {
    Track track;
    std::vector<std::string> names;
    std::vector<Bytes> written;
  };
  struct Running {
    Duration start{};
    OperatorId op{};
    NameId module{};
    Phase phase{};
  };

  void end_call(std::size_t scope, Duration end);
  void count(Counters& counters, Duration time, std::span<const Bytes> now);
  // Leaves the arguments open.
  void start_slice(Track track, std::size_t lane, Duration start, Duration end,
                   std::string_view name);
  void end_entry();

  std::filesystem::path path_;
  os::Descriptor file_;
  std::string text_;
  Duration length_;
  std::vector<Slice> families_;
  std::vector<std::string> operators_;
  std::vector<std::string> modules_;
  std::vector<std::string> tier_names_;
  Counters classes_{.track = Track::kClasses};
  Counters tiers_{.track = Track::kTiers};
  std::vector<std::optional<Running>> running_;  // By scope.
  // When each lane is free again.
  std::vector<Duration> read_lanes_;
  std::vector<Duration> write_lanes_;
  Duration stall_end_{};
};

}  // namespace tierline::cli::report
