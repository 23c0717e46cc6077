#include "survey.h"

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <limits>
#include <ranges>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "text.h"
#include "tierline/allocator/geometry.h"
#include "tierline/profiler/profiler.h"
#include "tierline/profiler/trace.h"

namespace tierline::cli::report {
namespace {

constexpr Bytes kSurveyHistory = MiB(32);
constexpr std::size_t kStepsTimed = 10'000;
constexpr OperatorId kNoOperator{std::numeric_limits<std::uint32_t>::max()};

// Where a name comes from, the weakest first.
enum class Source : std::uint8_t {
  kNone,
  kOperand,        // A module's name, from an operand of the operator that made it.
  kWeightOperand,  // The same, but the name is a parameter's.
  kModule,         // It was made there.
  kOptimizer,      // An update has used it together with that parameter.
  kLabel,          // It is that parameter.
};

struct Name {
  Source source{};
  NameId id{};
};

class Surveyor {
 public:
  explicit Surveyor(const std::filesystem::path& trace) : reader_(trace) {}

  Survey run() && {
    while (const std::optional<Record> record = reader_.next_record()) {
      ++survey_.records;
      if (const auto* event = std::get_if<Event>(&*record)) observe(*event);
      if (const auto* label = std::get_if<Label>(&*record)) {
        for (const Item& item : label->items) part(item).name = {Source::kLabel, label->name};
      }
    }
    for (std::size_t id = 0; id < parts_.size(); ++id) {
      if (parts_[id].size > Bytes()) close(static_cast<PartId>(id));
    }
    survey_.tiers.emplace_back("DRAM");
    survey_.tiers.append_range(reader_.tiers() | std::views::transform(legible));
    survey_.conditions = reader_.conditions();
    survey_.length = reader_.wall_time();
    survey_.steps = profiler_.steps();
    std::ranges::sort(step_times_);
    if (!step_times_.empty()) survey_.step = step_times_[step_times_.size() / 2];
    survey_.version = reader_.version();
    survey_.cut_short = reader_.cut_short();
    return std::move(survey_);
  }

 private:
  struct Part {
    Bytes size;
    std::size_t allocation = 0;
    Name name;
    OperatorId maker = kNoOperator;
    Origin origin{};
    bool used = false;
  };
  struct Call {
    OperatorId op = kNoOperator;
    Name lent;  // To what it makes outside any module.
  };
  struct Operand {
    std::span<const Item> items;
    Bytes size;
    Name name;
  };
  using Key = std::tuple<Source, NameId, OperatorId, Origin, Lifetime>;

  Part& part(const Item& item) { return parts_[index(item.part)]; }

  void observe(const Event& event) {
    ++survey_.events;
    const std::int64_t steps = profiler_.steps();
    profiler_.observe(event);
    if (event.kind == Event::Kind::kBegin && event.phase == Phase::kBackward && !trains_) {
      // What had passed for steps so far were the model's layers.
      trains_ = true;
      step_times_.clear();
      step_start_ = reader_.wall_time();
    } else if (profiler_.steps() != steps) {
      const Duration last = std::exchange(step_start_, reader_.wall_time());
      if (steps > 0 && profiler_.steps() == steps + 1 && step_times_.size() < kStepsTimed) {
        step_times_.push_back(step_start_ - last);
      }
    }
    if (index(event.scope) >= calls_.size()) calls_.resize(index(event.scope) + 1);
    Call& call = calls_[index(event.scope)];
    switch (event.kind) {
      case Event::Kind::kAllocate:
        return allocate(event, call);
      case Event::Kind::kBegin:
        return begin(event, call);
      case Event::Kind::kEnd:
        call = {};
        return;
      case Event::Kind::kFree:
        for (const Item& item : event.items) close(item.part);
    }
  }

  void allocate(const Event& event, const Call& call) {
    const bool in_module = reader_.module() != NameId::kNone;
    for (const Item& item : event.items) {
      if (index(item.part) >= parts_.size()) parts_.resize(index(item.part) + 1);
      part(item) = {.size = item.size,
                    .allocation = survey_.family_of.size(),
                    .name = in_module ? Name{Source::kModule, reader_.module()} : call.lent,
                    .maker = call.op,
                    .origin = event.origin};
      survey_.family_of.emplace_back();
    }
  }

  // Backward runs in no module. Its operands tell where it is: a weight best, then what the forward
  // pass has kept, then the gradient from the layer above.
  void begin(const Event& event, Call& call) {
    operands_.clear();
    const auto same_operand = [](const Item& a, const Item& b) { return a.operand == b.operand; };
    Name best;
    for (const std::span<const Item> items : event.items | std::views::chunk_by(same_operand)) {
      // A part of a mapped file may hold the ends of several weights.
      const Part& middle = part(items[items.size() / 2]);
      Bytes size;
      for (const Item& item : items) size += item.size > Bytes() ? item.size : part(item).size;
      if (middle.origin == Origin::kSlab || size < kSmallestBlock) continue;
      operands_.push_back({.items = items, .size = size, .name = middle.name});
      if (middle.name.source > best.source) best = middle.name;
    }
    if (best.source >= Source::kOptimizer) best.source = Source::kWeightOperand;
    if (best.source == Source::kModule) best.source = Source::kOperand;
    if (event.scope != ScopeId::kNone) call = {.op = event.op, .lent = best};

    for (const Item& item : event.items) {
      Part& filled = part(item);
      // What `empty` has made is the work of the operator that fills it.
      if (std::exchange(filled.used, true) || !item.written || filled.maker != kNoOperator)
        continue;
      filled.maker = event.op;
      if (filled.name.source == Source::kNone) filled.name = best;
    }
    if (event.phase == Phase::kNoGrad && reader_.module() == NameId::kNone) pair_operands();
  }

  // An update names a parameter beside its gradient or state, or lists of each in the same order.
  void pair_operands() {
    const auto source = [](const Operand& each) { return each.name.source; };
    if (operands_.empty()) return;
    const Source best = std::ranges::max(operands_ | std::views::transform(source));
    if (best < Source::kOptimizer) return;
    const auto others = std::ranges::stable_partition(
        operands_, [&](const Operand& each) { return each.name.source == best; });
    const std::size_t named = operands_.size() - others.size();
    if (others.empty() || (others.size() % named != 0 && named % others.size() != 0)) return;
    for (std::size_t at = named; at < operands_.size(); ++at) {
      const Operand& owner = operands_[at % named];
      const Operand& other = operands_[at];
      // Blocks are rounded up, and slices of a mapped file are not.
      const auto [less, more] = std::minmax(owner.size, other.size);
      if (more - less > more / 4) continue;
      for (const Item& item : other.items) part(item).name = {Source::kOptimizer, owner.name.id};
    }
  }

  [[nodiscard]] Lifetime hindsight(PartId id, const Part& closed) const {
    // A frozen weight behaves like any cached tensor.
    return closed.name.source == Source::kLabel ? Lifetime::kParameter : profiler_.lifetime(id);
  }

  void close(PartId id) {
    const Part closed = std::exchange(parts_[index(id)], {});
    const Lifetime lifetime = hindsight(id, closed);
    const auto [entry, added] = families_.try_emplace(
        Key{closed.name.source, closed.name.id, closed.maker, closed.origin, lifetime},
        static_cast<std::uint32_t>(families_.size()));
    if (added) survey_.families.push_back(describe(closed, lifetime));
    survey_.family_of[closed.allocation] = entry->second;
  }

  [[nodiscard]] Family describe(const Part& closed, Lifetime lifetime) const {
    const auto text = [](std::string_view bytes) {
      constexpr std::size_t kMostShown = 200;
      return legible(bytes.substr(0, kMostShown)) + (bytes.size() > kMostShown ? "…" : "");
    };
    const Source source = closed.name.source;
    const std::string_view name = reader_.names()[index(closed.name.id)];
    const bool of_parameter = source == Source::kWeightOperand || source >= Source::kOptimizer;
    Family family{.module = text(of_parameter ? name.substr(0, name.rfind('.')) : name),
                  .lifetime = lifetime};
    family.name = source >= Source::kOptimizer ? text(name) : family.module;
    if (closed.origin != Origin::kTensor) {
      constexpr std::array kOrigins{"", "(small tensors)", "(mapped file)", "(malloc)"};
      family.maker = kOrigins.at(index(closed.origin));
    } else if (closed.maker != kNoOperator) {
      family.maker = text(reader_.operators()[index(closed.maker)]);
    }
    return family;
  }

  TraceReader reader_;
  Profiler profiler_{kSurveyHistory};
  Survey survey_;
  std::vector<Part> parts_;
  std::vector<Call> calls_;  // By scope.
  std::vector<Operand> operands_;
  std::unordered_map<Key, std::uint32_t, boost::hash<Key>> families_;
  bool trains_ = false;
  Duration step_start_{};
  std::vector<Duration> step_times_;
};

}  // namespace

Survey survey(const std::filesystem::path& trace) { return Surveyor(trace).run(); }

}  // namespace tierline::cli::report
