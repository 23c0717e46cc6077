#include "tierline/offload/device/device_tier.h"

#include <algorithm>
#include <format>
#include <limits>
#include <utility>

#include "tierline/allocator/os/threads.h"
#include "tierline/offload/churn.h"

namespace tierline {
namespace {

// Decisions are made between operators, so the links need enough queued to outlast one.
constexpr int kDepth = 16;
constexpr Duration kLatency = std::chrono::milliseconds(1);
constexpr Duration kTimePerCopy = std::chrono::microseconds(2);
constexpr Bytes kHistory = MiB(32);

// A page and this share of the budget are left for the allocator's small blocks and its rounding.
constexpr std::int64_t kMargin = 64;

// To get one free range, what has to go anyway goes early, and then this share of the budget more.
// Failing that, and for a range above the other share, the allocator remaps its free memory, for
// which the job's stream has to run dry.
constexpr std::int64_t kMostEvictedForRange = 64;
constexpr std::int64_t kLargestEvictedFor = 16;
// Prefetches leave a share of the budget alone, since free memory lies scattered.
constexpr std::int64_t kFirstSlack = 16;
constexpr std::int64_t kWidestSlack = 4;

// With no budget given, this share of the device is left to other libraries.
constexpr std::int64_t kLeftToOthers = 16;

}  // namespace

DeviceTier::DeviceTier(Host& host, const TierlineDeviceFacts& facts, const TierlineLink& link)
    : host_(host),
      name_(facts.name),
      total_(Bytes::of(facts.total)),
      available_(Bytes::of(facts.available)),
      page_(Bytes::of(facts.page)),
      link_(link),
      scheduler_(*this, PolicyKind::kAuto, kHistory),
      staging_(host, link_, facts.nearest_node, mutex_,
               [this](std::span<CopyView> copies, Bytes room, double speed) {
                 return order_copies(copies, room, speed);
               }) {}

DeviceTier::~DeviceTier() {
  stop_watching_.release();
  if (watcher_.joinable()) watcher_.join();
}

Bytes DeviceTier::configure(const Options& options) {
  budget_ = options.vram.empty() ? std::max(available_ - (total_ / kLeftToOthers), available_ / 2)
                                 : std::min(Bytes::parse(options.vram, total_), available_);
  margin_ = (budget_ / kMargin) + std::min(page_, budget_ / 4);
  slack_ = budget_ / kFirstSlack;
  scheduler_.set_policy(options.policy);
  return budget_;
}

bool DeviceTier::make_room(Bytes size, bool refused) {
  survey();
  if (fixed() + size > budget_) return false;
  if (refused) return evict_more(std::max(size, margin_));
  if (used() + size > capacity()) {
    requested_ = size;
    wait([this] { return used() <= capacity(); });
    requested_ = {};
  }
  make_range(size);
  return true;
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

void DeviceTier::modify(PartId part) {
  secure_snapshots(part);
  scheduler_.modify(part);
}

void DeviceTier::recomputed(PartId part) {
  attached_ += attached_sizes_[index(part)] = size_of(part);
  scheduler_.recomputed(part);
  scheduler_.lock(part);
}

void DeviceTier::remove(PartId part) {
  secure_snapshots(part);
  while (scheduler_.is_locked(part)) scheduler_.unlock(part);
  const Item item{.part = part};
  observe({.kind = Event::Kind::kFree, .items = {&item, 1}});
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
  bool served = fixed() <= budget_ && fetch(all_resident);
  if (!served && fixed() <= budget_) {
    using_margin_ = true;
    served = fetch(all_resident);
    using_margin_ = false;
  }
  if (served) return true;
  for (const std::uint32_t part : parts) scheduler_.unlock(static_cast<PartId>(part));
  return false;
}

void DeviceTier::release(PartId part) {
  scheduler_.unlock(part);
  if (!churning()) return;
  scheduler_.flush(part, true);
  wait([this] { return scheduler_.idle(); });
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
  if (const std::int64_t step = scheduler_.profiler().steps(); step >= next_look_outside_) {
    outside_ = Bytes::of(link_.outside(link_.context));
    next_look_outside_ = (step * 2) + 1;
  }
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
  // Each of the operator's tensors may leave the rest of a page unused.
  const Bytes needed = std::max(tensors + other, budget_);
  const Bytes advised = (needed + (needed / 16) + (page_ * 4)).round_up(MiB(1));
  return std::format(
      "tierline: out of memory on {}: {} needs {} there at once, beside {} that cannot move, and "
      "the budget is {}. {}",
      name_, who, tensors.str(), other.str(), budget_.str(),
      advised <= available_
          ? std::format("Raise --vram to {}M or more.", advised / MiB(1))
          : std::format("That takes {}, more than the device has: make the tensors smaller.",
                        advised.str()));
}

DeviceFigures DeviceTier::figures() const {
  const Profiler& profiler = scheduler_.profiler();
  return {.name = name_,
          .budget = budget_,
          .margin = margin_,
          .fixed = std::max(unmanaged_, Bytes()),
          .outside = outside_,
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

Duration DeviceTier::latency(std::int64_t /*parts*/) { return kLatency; }

void DeviceTier::back(PartId /*id*/) { throw Error("a device part has lost its memory."); }

void DeviceTier::evict(PartId id) {
  attached_ -= std::exchange(attached_sizes_[index(id)], {});
  link_.detach(link_.context, index(id));
}

TierId DeviceTier::start_write(PartId id) {
  start_watching_host();
  staging_.save(id, size_of(id));
  book(out_free_, id);
  return {};
}

bool DeviceTier::can_place(Bytes size) {
  return link_.fits(link_.context, size.size(), (budget_ - margin_).size());
}

void DeviceTier::start_read(PartId id) {
  if (!can_place(size_of(id)) || !attach(id)) unplaced_.push_back(id);
}

bool DeviceTier::attach(PartId id) {
  if (!link_.attach(link_.context, index(id))) return false;
  attached_ += attached_sizes_[index(id)] = size_of(id);
  staging_.load(id, size_of(id));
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
  link_free = std::max(link_free, now_) + time_for(size_of(id), usage_.link_speed) + kTimePerCopy;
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
  usage_ = link_.usage(link_.context);
  unmanaged_ = Bytes::of(usage_.allocated) - attached_;
}

void DeviceTier::settle() {
  survey();
  scheduler_.pump();
  abandon_unplaced();
}

bool DeviceTier::wait(const std::function<bool()>& done) {
  survey();
  scheduler_.pump();
  scheduler_.begin_wait();
  while (!done()) {
    const Bytes evicted = scheduler_.activity().evicted;
    const bool waited = !endings_.empty();
    if (waited) finish_next();
    scheduler_.pump();
    if (!waited && scheduler_.activity().evicted == evicted && endings_.empty()) break;
  }
  scheduler_.end_wait();
  if (!fetching_) abandon_unplaced();
  return done();
}

bool DeviceTier::fetch(const std::function<bool()>& done) {
  fetching_ = true;
  while (wait([&] { return done() || !unplaced_.empty(); }) && !unplaced_.empty()) {
    const PartId id = unplaced_.front();
    make_range(size_of(id));
    if (attach(id)) {
      unplaced_.pop_front();
    } else if (!evict_more(std::max(size_of(id), margin_))) {
      break;
    }
  }
  fetching_ = false;
  abandon_unplaced();
  return done();
}

void DeviceTier::abandon_unplaced() {
  for (const PartId id : std::exchange(unplaced_, {})) scheduler_.abandon(id);
}

bool DeviceTier::evict_more(Bytes size) {
  const Bytes before = used();
  requested_ = capacity() - before + size;
  wait([this] { return used() <= capacity(); });
  requested_ = {};
  return used() < before;
}

void DeviceTier::make_range(Bytes size) {
  if (can_place(size)) return;
  if (size * kLargestEvictedFor <= budget_) {
    const Bytes early = std::min(scheduler_.planned(), size * kLargestEvictedFor);
    const Bytes least = used() - early - (budget_ / kMostEvictedForRange);
    const Bytes wasted = scheduler_.activity().wasted;
    while (!can_place(size) && used() > least && evict_more(Bytes(1))) {
    }
    // Otherwise what has just gone is fetched again at once, and goes again for the next range.
    slack_ = std::min(slack_ + scheduler_.activity().wasted - wasted, budget_ / kWidestSlack);
  }
  if (!can_place(size)) link_.release_cache(link_.context);
}

void DeviceTier::tend() {
  constexpr std::int64_t kTendingsPerBudget = 64;
  if (moved_since_tending_ * kTendingsPerBudget < budget_) return;
  moved_since_tending_ = {};
  // To copy such a part out again costs less than to send its copy to disk.
  for (const PartId id : staging_.full() ? staging_.spent() : std::vector<PartId>()) {
    const PartTable::Part& part = scheduler_.parts()[id];
    if (part.state == PartState::kClean && !part.early) scheduler_.modify(id);
  }
  staging_.tend();
}

void DeviceTier::start_watching_host() {
  if (watcher_.joinable()) return;
  watcher_ = os::start_service_thread("tierline-arena", [this] { watch_host(); });
}

// The job may grow on the host while it leaves the device alone.
void DeviceTier::watch_host() {
  while (!stop_watching_.try_acquire_for(host_.pause())) {
    const auto locked = lock();
    staging_.give_way();
  }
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
