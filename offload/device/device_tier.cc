#include "tierline/offload/device/device_tier.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace tierline {
namespace {

// Decisions are made between operators, so the links need enough queued to outlast one.
constexpr int kDepth = 32;
constexpr Duration kLatency = std::chrono::milliseconds(1);
constexpr Duration kTimePerCopy = std::chrono::microseconds(2);
constexpr Bytes kHistory = MiB(32);

// The margin, in shares of the budget. It widens whenever the allocator runs into its limit,
// since that makes the whole device wait.
constexpr std::int64_t kFirstMargin = 32;
constexpr std::int64_t kMarginStep = 128;
constexpr std::int64_t kWidestMargin = 4;

// With no budget given, this share of the device is left to other libraries.
constexpr std::int64_t kLeftToOthers = 16;

}  // namespace

DeviceTier::DeviceTier(Host& host, const TierlineDeviceFacts& facts, const TierlineLink& link)
    : name_(facts.name),
      total_(Bytes::of(facts.total)),
      available_(Bytes::of(facts.available)),
      link_(link),
      scheduler_(*this, PolicyKind::kAuto, kHistory),
      staging_(host, link_, facts.nearest_node, mutex_,
               [this](std::span<CopyView> copies, Bytes room, double speed) {
                 return order_copies(copies, room, speed);
               }) {}

Bytes DeviceTier::configure(const Options& options) {
  budget_ = options.vram.empty() ? std::max(available_ - (total_ / kLeftToOthers), available_ / 2)
                                 : std::min(Bytes::parse(options.vram, total_), available_);
  margin_ = budget_ / kFirstMargin;
  scheduler_.set_policy(options.policy);
  return budget_;
}

bool DeviceTier::make_room(Bytes size, bool refused) {
  survey();
  if (fixed() + size > budget_) return false;
  const Bytes used = scheduler_.parts().used();
  if (!refused && used + size <= capacity()) return true;
  const Bytes request = refused ? beyond_free(size) : size;
  requested_ += request;
  wait([this] { return scheduler_.parts().used() <= capacity(); });
  requested_ -= request;
  return !refused || scheduler_.parts().used() < used;
}

PartId DeviceTier::add(Bytes size, ScopeId* scope, Phase phase) {
  const PartId id = ids_.take();
  if (index(id) >= attached_sizes_.size()) attached_sizes_.resize(index(id) + 1);
  attached_ += attached_sizes_[index(id)] = size;
  if (scope != nullptr && *scope == ScopeId::kNone) *scope = scopes_.take();
  const Item item{.part = id, .size = size};
  observe({.kind = Event::Kind::kAllocate,
           .scope = scope != nullptr ? *scope : ScopeId::kNone,
           .phase = phase,
           .items = {&item, 1}},
          PartState::kDirty);
  scheduler_.lock(id);
  peak_tensors_ = std::max(peak_tensors_, scheduler_.parts().live());
  return id;
}

void DeviceTier::remove(PartId part) {
  while (scheduler_.is_locked(part)) scheduler_.unlock(part);
  const Item item{.part = part};
  observe({.kind = Event::Kind::kFree, .items = {&item, 1}});
  if (std::erase(refused_, part) > 0) scheduler_.transferred(part);
}

bool DeviceTier::acquire(std::span<const std::uint32_t> parts) {
  const auto resident = [this](std::uint32_t part) {
    return is_readable(scheduler_.state(static_cast<PartId>(part)));
  };
  const auto all_resident = [&] { return std::ranges::all_of(parts, resident); };
  for (const std::uint32_t part : parts) scheduler_.lock(static_cast<PartId>(part));
  if (all_resident()) {
    if (scheduler_.pressed()) settle();
    return true;
  }
  survey();
  bool served = fixed() <= budget_ && wait(all_resident);
  if (!served && fixed() <= budget_) {
    using_margin_ = true;
    served = wait(all_resident);
    using_margin_ = false;
  }
  if (served) return true;
  for (const std::uint32_t part : parts) scheduler_.unlock(static_cast<PartId>(part));
  return false;
}

ScopeId DeviceTier::begin(OperatorId op, Phase phase,
                          std::span<const TierlineDeviceOperand> operands) {
  items_.clear();
  for (const TierlineDeviceOperand& operand : operands) {
    if (items_.size() == std::numeric_limits<std::uint16_t>::max()) break;
    items_.push_back({.part = static_cast<PartId>(operand.part),
                      .operand = static_cast<std::uint16_t>(items_.size()),
                      .trainable = operand.trainable,
                      .written = operand.written});
  }
  const ScopeId scope = scopes_.take();
  observe({.kind = Event::Kind::kBegin, .scope = scope, .phase = phase, .op = op, .items = items_});
  return scope;
}

void DeviceTier::end(ScopeId scope, Duration time) {
  const Duration until = now_ + time;
  while (!endings_.empty() && endings_.begin()->first <= until) finish_next();
  now_ = until;
  observe({.kind = Event::Kind::kEnd, .scope = scope});
  scopes_.give(scope);
  if (scheduler_.pressed()) tend();
}

void DeviceTier::drain() {
  while (!endings_.empty()) finish_next();
  staging_.drain();
}

std::string DeviceTier::shortfall(std::string_view who, Bytes more) {
  survey();
  const Bytes tensors = scheduler_.parts().locked() + more;
  const Bytes other = std::max(unmanaged_, Bytes());
  // The allocator reserves in steps, which the margin covers at this size.
  const Bytes needed = std::max(tensors + other, budget_);
  const Bytes advised = (needed + (needed / 16) + MiB(2)).round_up(MiB(2));
  return fmt::format(
      "tierline: out of memory on {}: {} needs {} there at once, beside {} that cannot move, and "
      "the budget is {}. {}",
      name_, who, tensors.str(), other.str(), budget_.str(),
      advised <= available_
          ? fmt::format("Raise --vram to {}M or more.", advised / MiB(1))
          : fmt::format("That takes {}, more than the device has: make the tensors smaller.",
                        advised.str()));
}

DeviceFigures DeviceTier::figures() const {
  const Profiler& profiler = scheduler_.profiler();
  return {.name = name_,
          .budget = budget_,
          .margin = margin_,
          .tensors = {scheduler_.parts().live(), peak_tensors_},
          .device = scheduler_.parts().tiers().front(),
          .pinned = staging_.pinned(),
          .disk = staging_.disk(),
          .activity = scheduler_.activity(),
          .steps = profiler.steps(),
          .operators = profiler.operators(),
          .planned_operators = profiler.forecast().foreseen()};
}

Bytes DeviceTier::capacity() {
  return budget_ - (using_margin_ ? Bytes() : margin_) - unmanaged_ - requested_;
}

int DeviceTier::depth() { return kDepth; }

Duration DeviceTier::latency() { return kLatency; }

void DeviceTier::back(PartId /*id*/) { throw Error("a device part has lost its memory."); }

void DeviceTier::evict(PartId id) {
  attached_ -= std::exchange(attached_sizes_[index(id)], {});
  link_.detach(link_.context, index(id));
}

TierId DeviceTier::start_write(PartId id) {
  staging_.save(id, size_of(id));
  book(out_free_, id);
  return {};
}

void DeviceTier::start_read(PartId id) {
  // One refusal costs the allocator a wait for the whole device, and foretells the next.
  refusing_ = refusing_ || !attach(id);
  if (refusing_) refused_.push_back(id);
}

bool DeviceTier::attach(PartId id) {
  if (!link_.attach(link_.context, index(id))) return false;
  attached_ += attached_sizes_[index(id)] = size_of(id);
  staging_.load(id);
  book(in_free_, id);
  return true;
}

void DeviceTier::dispose(PartId id, bool /*resident*/) {
  attached_ -= std::exchange(attached_sizes_[index(id)], {});
  staging_.drop(id);
  link_.dispose(link_.context, index(id));
  ids_.give(id);
}

void DeviceTier::book(Duration& link_free, PartId id) {
  const std::chrono::duration<double> time(static_cast<double>(size_of(id).count()) /
                                           usage_.link_speed);
  link_free = std::max(link_free, now_) + std::chrono::duration_cast<Duration>(time) + kTimePerCopy;
  endings_.emplace(link_free, id);
  moved_since_tending_ += size_of(id);
}

void DeviceTier::finish_next() {
  const auto [time, id] = *endings_.begin();
  endings_.erase(endings_.begin());
  now_ = std::max(now_, time);
  scheduler_.transferred(id);
}

void DeviceTier::observe(Event event, PartState state) {
  event.time = scheduler_.job_time();
  scheduler_.observe(event, state);
}

void DeviceTier::survey() {
  const std::uint64_t retries = std::exchange(usage_, link_.usage(link_.context)).retries;
  if (usage_.retries > retries && scheduler_.pressed()) widen_margin();
  unmanaged_ = Bytes::of(usage_.allocated) - attached_;
}

void DeviceTier::widen_margin() {
  margin_ = std::min(margin_ + (budget_ / kMarginStep), budget_ / kWidestMargin);
}

void DeviceTier::settle() {
  survey();
  refusing_ = false;
  scheduler_.pump();
}

bool DeviceTier::wait(const std::function<bool()>& done) {
  settle();
  if (done()) return true;
  scheduler_.begin_wait();
  const Bytes requested = requested_;
  while (!done()) {
    const Bytes evicted = scheduler_.activity().evicted;
    const bool waited = !endings_.empty();
    const std::size_t refusals = refused_.size();
    if (waited) {
      finish_next();
    } else if (!refused_.empty()) {
      retry_fetch();
    }
    scheduler_.pump();
    const bool changed = scheduler_.activity().evicted != evicted || refused_.size() != refusals;
    if (!waited && !changed && endings_.empty()) break;
  }
  requested_ = requested;
  scheduler_.end_wait();
  return done();
}

void DeviceTier::retry_fetch() {
  auto fetch =
      std::ranges::find_if(refused_, [this](PartId id) { return scheduler_.is_locked(id); });
  if (fetch == refused_.end()) fetch = refused_.begin();
  if (attach(*fetch)) {
    refused_.erase(fetch);
  } else {
    requested_ += beyond_free(size_of(*fetch));
  }
}

// The allocator wants one free range, and only further evictions can bring that about.
Bytes DeviceTier::beyond_free(Bytes size) {
  return std::max(capacity() - scheduler_.parts().used(), Bytes()) + std::max(size, margin_);
}

void DeviceTier::tend() {
  constexpr std::int64_t kTendingsPerBudget = 64;
  if (moved_since_tending_ * kTendingsPerBudget < budget_) return;
  moved_since_tending_ = {};
  // To copy such a part out again costs less than to send its copy to disk.
  for (const PartId id : staging_.full() ? staging_.spent() : std::vector<PartId>()) {
    if (scheduler_.state(id) == PartState::kClean) scheduler_.modify(id);
  }
  staging_.tend();
}

StagingAdvice DeviceTier::order_copies(std::span<CopyView> copies, Bytes room, double speed) {
  const Duration now = scheduler_.job_time();
  for (CopyView& copy : copies) {
    const PartTable::Part& part = scheduler_.parts()[copy.id];
    copy.idle = now - part.last_use;
    // The device has it, so nothing is to be read, and what was not is not to be kept.
    if (is_readable(part.state)) copy.size -= std::exchange(copy.absent, {});
  }
  return advise_staging(scheduler_.profiler().forecast(), copies, room, speed);
}

}  // namespace tierline
