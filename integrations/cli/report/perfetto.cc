#include "perfetto.h"

#include <algorithm>
#include <array>
#include <boost/json.hpp>
#include <format>
#include <iterator>
#include <utility>

#include "account.h"
#include "text.h"

namespace tierline::cli::report {
namespace {

constexpr std::size_t kWriteAt = KiB(256).size();
constexpr std::size_t kMostLanes = 256;

std::string in_quotes(const std::string& text) {
  return boost::json::serialize(boost::json::value(text));
}

std::int64_t microseconds_of(Duration time) { return time / std::chrono::microseconds(1); }

void quote_new(std::vector<std::string>& texts, const std::vector<std::string>& names) {
  while (texts.size() < names.size()) texts.push_back(in_quotes(legible(names[texts.size()])));
}

}  // namespace

Perfetto::Perfetto(const std::filesystem::path& path, const Survey& survey)
    : path_(path), file_(os::create_file(path)), text_(kSignature), length_(survey.length) {
  for (const Family& family : survey.families) {
    const std::string lifetime(kLifetimeNames.at(index(family.lifetime)));
    families_.push_back({.name = in_quotes(family.name.empty() ? lifetime : family.name),
                         .arguments = std::format(R"("class":"{}","made by":{})", lifetime,
                                                  in_quotes(family.maker))});
  }
  for (const std::string& name : survey.tiers) tier_names_.push_back(in_quotes(name));
  tiers_.names = tier_names_;
  if (tiers_.names.size() > kMostTiersShown)
    tiers_.names[kMostTiersShown - 1] = in_quotes("other tiers");
  for (const std::string_view name : kLifetimeNames)
    classes_.names.push_back(in_quotes(std::string(name)));

  text_ += R"("displayTimeUnit":"ms","traceEvents":[)";
  constexpr std::array kTitles{"Operators", "Stalls",          "Reads",
                               "Writes",    "Memory by class", "Memory by tier"};
  for (std::size_t at = 0; at < kTitles.size(); ++at) {
    text_ += std::format(R"({}{{"ph":"M","pid":{},"name":"process_name","args":{{"name":"{}"}}}})",
                         at == 0 ? "\n" : ",\n", at + 1, kTitles.at(at));
  }
}

void Perfetto::call(const Event& event, const TraceReader& reader) {
  const std::size_t scope = index(event.scope);
  if (scope >= running_.size()) running_.resize(scope + 1);
  end_call(scope, reader.wall_time());
  if (event.kind == Event::Kind::kEnd) return;
  quote_new(operators_, reader.operators());
  quote_new(modules_, reader.names());
  running_[scope] = Running{reader.wall_time(), event.op, reader.module(), event.phase};
}

void Perfetto::end_call(std::size_t scope, Duration end) {
  const std::optional<Running> call = std::exchange(running_[scope], std::nullopt);
  if (!call) return;
  constexpr std::array kPhases{"forward", "backward", "no gradients"};
  start_slice(Track::kOperators, scope, call->start, end, operators_[index(call->op)]);
  text_.append(R"("phase":")").append(kPhases.at(index(call->phase))).append("\"");
  if (call->module != NameId::kNone)
    text_.append(R"(,"module":)").append(modules_[index(call->module)]);
  end_entry();
}

void Perfetto::transfer(const Placement& start, Duration end, Bytes size, std::uint32_t family) {
  const bool read = start.place == Place::kReading;
  // The slices of one lane must not overlap.
  std::vector<Duration>& lanes = read ? read_lanes_ : write_lanes_;
  auto lane = std::ranges::find_if(lanes, [&](Duration free) { return free <= start.time; });
  if (lane == lanes.end()) {
    lane = lanes.size() < kMostLanes ? lanes.emplace(lane) : std::ranges::min_element(lanes);
  }
  *lane = end;
  start_slice(read ? Track::kReads : Track::kWrites,
              static_cast<std::size_t>(lane - lanes.begin()) + 1, start.time, end,
              families_[family].name);
  std::format_to(std::back_inserter(text_), R"({},"bytes":{},"tier":{})",
                 families_[family].arguments, size.count(), tier_names_[index(start.tier) + 1]);
  end_entry();
}

void Perfetto::stall(const Stall& stall, std::optional<std::uint32_t> family) {
  // Ends and lengths are rounded apart, so stalls that follow each other may overlap by a tick.
  const Duration start = std::max(stall.end - stall.length, std::exchange(stall_end_, stall.end));
  start_slice(Track::kStalls, 1, start, stall.end,
              family ? std::string_view(families_[*family].name) : R"("memory")");
  if (family) text_ += families_[*family].arguments;
  end_entry();
}

void Perfetto::count(Counters& counters, Duration time, std::span<const Bytes> now) {
  counters.written.resize(now.size());
  for (std::size_t at = 0; at < now.size(); ++at) {
    if (std::exchange(counters.written[at], now[at]) == now[at]) continue;
    std::format_to(std::back_inserter(text_),
                   ",\n"
                   R"({{"ph":"C","pid":{},"ts":{},"name":{},"args":{{"bytes":{})",
                   index(counters.track), microseconds_of(time), counters.names[at],
                   now[at].count());
    end_entry();
  }
}

void Perfetto::start_slice(Track track, std::size_t lane, Duration start, Duration end,
                           std::string_view name) {
  // A thread's number must be its own across processes too.
  constexpr std::size_t kLanesPerTrack = 100'000;
  std::format_to(std::back_inserter(text_),
                 ",\n"
                 R"({{"ph":"X","pid":{},"tid":{},"ts":{},"dur":{},"name":{},"args":{{)",
                 index(track), (index(track) * kLanesPerTrack) + lane, microseconds_of(start),
                 microseconds_of(end - start), name);
}

void Perfetto::end_entry() {
  text_ += "}}";
  if (text_.size() < kWriteAt) return;
  os::append(file_, text_, path_);
  text_.clear();
}

void Perfetto::finish() {
  for (std::size_t scope = 0; scope < running_.size(); ++scope) end_call(scope, length_);
  os::append(file_, text_ + "\n]}\n", path_);
}

}  // namespace tierline::cli::report
