#include "account.h"

#include <array>
#include <format>
#include <utility>

#include "perfetto.h"
#include "tierline/profiler/trace.h"

namespace tierline::cli::report {
namespace {

class Accountant {
 public:
  Accountant(const std::filesystem::path& trace, const Survey& survey, Perfetto* perfetto)
      : trace_(trace),
        reader_(trace),
        survey_(survey),
        perfetto_(perfetto),
        tiers_(std::min(survey.tiers.size(), kMostTiersShown)),
        account_{.classes = Levels(survey.length, classes_.size(), Levels::Keep::kMoment),
                 .tiers = Levels(survey.length, tiers_.size(), Levels::Keep::kOutline),
                 .capacity = Levels(survey.length, 1, Levels::Keep::kMoment),
                 .read = Flow(survey.length),
                 .written = Flow(survey.length),
                 .stalled = Flow(survey.length),
                 .costs = std::vector<Cost>(survey.families.size())} {}

  Account run() && {
    for (std::int64_t left = survey_.records; left > 0; --left) {
      const std::optional<Record> record = reader_.next_record();
      require_unchanged(record && reader_.tiers().size() < survey_.tiers.size());
      now_ = reader_.wall_time();
      std::visit([this](const auto& each) { count(each); }, *record);
    }
    for (Part& part : parts_) {
      if (part.live) close(part);
    }
    for (Levels* each : {&account_.classes, &account_.tiers, &account_.capacity}) each->finish();
    return std::move(account_);
  }

 private:
  struct Part {
    Bytes size;
    std::uint32_t family = 0;
    bool live = false;
    Duration born{};
    Placement placement;
  };

  static double amount(Bytes size) { return static_cast<double>(size.count()); }

  void count(const Event& event) {
    if (event.kind == Event::Kind::kBegin || event.kind == Event::Kind::kEnd) {
      if (perfetto_ != nullptr) perfetto_->call(event, reader_);
      return;
    }
    for (const Item& item : event.items) {
      if (event.kind == Event::Kind::kAllocate) {
        open(item, &item == event.items.data());
      } else {
        close(parts_[index(item.part)]);
      }
    }
    account_.classes.set(now_, classes_);
    if (perfetto_ != nullptr) perfetto_->classes(now_, classes_);
  }

  void open(const Item& item, bool starts_block) {
    require_unchanged(allocations_ < survey_.family_of.size());
    if (index(item.part) >= parts_.size()) parts_.resize(index(item.part) + 1);
    Part& part = parts_[index(item.part)];
    weigh(part, -1);
    part = {
        .size = item.size, .family = survey_.family_of[allocations_++], .live = true, .born = now_};
    classes_[index(survey_.families[part.family].lifetime)] += part.size;
    account_.costs[part.family] += {.made = amount(part.size), .blocks = starts_block ? 1.0 : 0.0};
  }

  void close(Part& part) {
    part.live = false;
    classes_[index(survey_.families[part.family].lifetime)] -= part.size;
    account_.costs[part.family].held += amount(part.size) * seconds(now_ - part.born);
  }

  void count(const Placement& placement) {
    Part& part = parts_[index(placement.part)];
    weigh(part, -1);
    const Placement before = std::exchange(part.placement, placement);
    weigh(part, 1);
    account_.tiers.set(now_, tiers_);
    if (perfetto_ != nullptr) perfetto_->tiers(now_, tiers_);
    if (!is_moving(before.place)) return;

    const bool read = before.place == Place::kReading;
    Cost& cost = account_.costs[part.family];
    (read ? cost.read : cost.written) += amount(part.size);
    (read ? account_.read : account_.written).add(before.time, placement.time, amount(part.size));
    if (perfetto_ != nullptr) perfetto_->transfer(before, placement.time, part.size, part.family);
  }

  void weigh(const Part& part, std::int64_t sign) {
    if (part.placement.place == Place::kNone) return;
    const bool stored = part.placement.place == Place::kStored;
    tiers_[stored ? std::min(index(part.placement.tier) + 1, tiers_.size() - 1) : 0] +=
        part.size * sign;
  }

  void count(const Stall& stall) {
    account_.stalled.add(stall.end - stall.length, stall.end, seconds(stall.length));
    std::optional<std::uint32_t> family;
    if (stall.part) family = parts_[index(*stall.part)].family;
    if (family) account_.costs[*family].stalled += seconds(stall.length);
    if (perfetto_ != nullptr) perfetto_->stall(stall, family);
  }

  void count(const Conditions& conditions) {
    const Bytes capacity = std::max(conditions.budget - conditions.reserved, Bytes());
    account_.capacity.set(now_, std::span(&capacity, 1));
  }

  void count(const Label& /*label*/) {}

  void require_unchanged(bool unchanged) const {
    if (unchanged) return;
    throw Error(
        std::format("cannot read {}: it was replaced meanwhile. Try again.", trace_.string()));
  }

  const std::filesystem::path& trace_;
  TraceReader reader_;
  const Survey& survey_;
  Perfetto* perfetto_;
  std::array<Bytes, kLifetimeNames.size()> classes_{};
  std::vector<Bytes> tiers_;
  Account account_;
  std::vector<Part> parts_;
  std::size_t allocations_ = 0;
  Duration now_{};
};

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  stalled += other.stalled;
  read += other.read;
  written += other.written;
  held += other.held;
  made += other.made;
  blocks += other.blocks;
  return *this;
}

Account account(const std::filesystem::path& trace, const Survey& survey, Perfetto* perfetto) {
  return Accountant(trace, survey, perfetto).run();
}

}  // namespace tierline::cli::report
