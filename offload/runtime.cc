// The runtime's life cycle, its monitor thread, and what its other files share.
#include "tierline/offload/runtime.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "tierline/allocator/os/process.h"
#include "tierline/allocator/os/threads.h"
#include "tierline/offload/churn.h"
#include "tierline/offload/cold_code.h"
#include "tierline/offload/libc/interpose.h"
#include "tierline/offload/tiers.h"

namespace tierline {
namespace {

// The destructors of a CUDA build of torch read up to 170 MiB of code that had never been mapped,
// too quickly for eviction to answer.
constexpr Bytes kExitRoom = MiB(256);

// Frames that stay spare for this long go back to the kernel. Most steps are shorter.
constexpr Duration kSpareLife = std::chrono::seconds(30);

// With less than this share of the budget left for frames, eviction cannot answer other growth.
constexpr std::int64_t kCrampedShare = 16;

Bytes history_size(Bytes budget) { return std::clamp(budget / 128, MiB(4), MiB(256)); }

}  // namespace

Runtime::Runtime(const Options& options, const MakeLedger& make_ledger)
    : memory_(Geometry::for_budget(options.ram, os::mapping_limit()), mutex_,
              {.capacity = [this] { return allowance_.capacity(); },
               .transferred =
                   [this](PartId part, bool refused) {
                     scheduler_.transferred(part, refused);
                     note_transfer(part);
                     settle();
                   },
               .drop_copies = [this] { forks_.reap(); }}),
      scheduler_(memory_, options.policy, history_size(options.ram)),
      allowance_(make_ledger(memory_.arena().size()), memory_, scheduler_),
      reporter_(memory_, scheduler_) {
  configure(options);
}

Runtime::~Runtime() {
  Lock lock(mutex_);
  stopping_ = true;
  scheduler_.set_draining(true);
  threads_->progress.wait(lock, [this] { return scheduler_.idle(); });
  lock.unlock();
  threads_->wake_monitor.notify_all();
  threads_->wake_deputy.notify_all();
  for (std::thread* each : {&threads_->monitor, &threads_->deputy}) {
    if (each->joinable()) each->join();
  }
}

void Runtime::configure(const Options& options) {
  std::vector<std::unique_ptr<Tier>> tiers = make_tiers(options, allowance_.ledger());
  const Lock lock = enter();
  options_ = options;
  memory_.use_tiers(std::move(tiers));
  scheduler_.set_policy(options.policy);
  allowance_.set_budget(options.ram, !options.ram_is_default);
  reporter_.configure(options, memory_.blocks());
  if (!options.trace.empty() || churning()) watching_ = true;
  settle();
}

std::optional<std::string> Runtime::shortfall() {
  Lock lock = enter();
  // Children that have just exited, such as the plugin's compiler, must not count any more.
  if (allowance_.shortfall()) {
    const Duration until = memory_.now() + std::chrono::milliseconds(250);
    threads_->wake_monitor.notify_all();
    while (allowance_.shortfall() && memory_.now() < until) {
      threads_->progress.wait_for(lock, std::chrono::milliseconds(5));
    }
  }
  allowance_.renew();
  return allowance_.shortfall();
}

Statistics Runtime::statistics() {
  Lock lock = enter();
  allowance_.renew();
  reporter_.sample(allowance_.balance().resident, memory_.dram().held());
  Statistics figures = reporter_.statistics(memory_.now());
  figures.budget = allowance_.budget();
  figures.resident = {allowance_.balance().resident,
                      std::max(allowance_.peak(), os::resident_peak())};
  figures.tier_names = memory_.tier_names();
  figures.tier_names.insert(figures.tier_names.begin(), "dram");
  figures.tier_traits = memory_.tier_traits();
  figures.tier_traits.emplace(figures.tier_traits.begin());
  figures.tier_speeds = memory_.tier_speeds();
  figures.tier_speeds.insert(figures.tier_speeds.begin(), 0);
  figures.tiers = scheduler_.parts().tiers();
  figures.classes = scheduler_.parts().holdings();
  figures.activity = scheduler_.activity();
  figures.zeroed = memory_.dram().zeroed();
  figures.mover_cpu = memory_.cpu_time() + monitor_cpu_;
  const Profiler& profiler = scheduler_.profiler();
  figures.step_time = profiler.step_time();
  figures.steps = profiler.steps();
  figures.operators = profiler.operators();
  figures.planned_operators = profiler.forecast().foreseen();
  const std::vector<std::function<DeviceFigures()>> devices = devices_;
  lock.unlock();
  for (const auto& device : devices) figures.devices.push_back(device());
  return figures;
}

void Runtime::watch_budget() {
  if (!monitored_) enter();
}

void Runtime::prepare_exit() {
  Lock lock = enter();
  reporter_.stop_sampling();
  allowance_.renew();
  if (!allowance_.asked_for() || allowance_.balance().resident + kExitRoom <= allowance_.budget())
    return;
  // The loader's lock comes before ours.
  lock.unlock();
  unmap_clean_code();
  lock.lock();
  allowance_.set_aside(kExitRoom, std::chrono::hours(1));
  settle();
  threads_->progress.wait(lock, [this] { return scheduler_.idle(); });
  allowance_.renew();
}

void Runtime::report() {
  if (const Lock lock(mutex_); !reporter_.claim(allowance_.ledger(), false, memory_.blocks()))
    return;
  const Statistics figures = statistics();
  const std::vector<SiteFigures> sites = call_sites(true);
  const Lock lock(mutex_);
  note_conditions();
  reporter_.finish(figures, sites);
}

Runtime::Lock Runtime::enter() {
  Lock lock(mutex_);
  while (forking_) threads_->progress.wait(lock);
  if (!threads_->monitor.joinable()) start_monitor();
  return lock;
}

void Runtime::observe(Event event, PartState state, NameId module) {
  event.time = scheduler_.job_time();
  if (Recorder* recorder = reporter_.recorder()) recorder->record(event, module);
  scheduler_.observe(event, state, kMappedFiles);
}

void Runtime::note_conditions() {
  // Frames that workers share, and their copies, cost nothing at a budget that is short.
  const Balance& balance = allowance_.balance();
  const Bytes capacity = allowance_.capacity();
  const Bytes most = allowance_.budget() - balance.own_fixed - headroom(allowance_.budget());
  reporter_.note_conditions(allowance_.budget(),
                            std::max(capacity, std::min(capacity + (balance.shared * 2), most)),
                            memory_.cpu_time() + monitor_cpu_);
}

void Runtime::settle() {
  if (Recorder* recorder = reporter_.recorder()) recorder->note_stall(std::nullopt);
  scheduler_.pump();
  threads_->progress.notify_all();
}

void Runtime::wait(Lock& lock, const std::function<bool()>& done, std::optional<PartId> part) {
  if (done()) return;
  scheduler_.begin_wait();
  wait_for_others(lock, [&] {
    if (done()) return true;
    allowance_.note_wait();
    return false;
  });
  scheduler_.end_wait();
  if (Recorder* recorder = reporter_.recorder()) recorder->note_stall(part);
}

void Runtime::wait_for_others(Lock& lock, const std::function<bool()>& done) {
  // A cancelled thread would leave its locks behind.
  int cancellation = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  threads_->progress.wait(lock, done);
  pthread_setcancelstate(cancellation, nullptr);
}

void Runtime::start_monitor() {
  monitored_ = true;
  // The first survey is made here, so that no frame is taken on a stale balance.
  allowance_.ledger().survey(memory_.now());
  allowance_.renew();
  threads_->monitor = os::start_service_thread("tierline-budget", [this] { monitor(); });
}

void Runtime::monitor() {
  Lock lock(mutex_);
  Duration next_release = memory_.now() + kSpareLife;
  while (true) {
    threads_->wake_monitor.wait_for(lock, allowance_.pause());
    if (stopping_) return;
    Ledger& ledger = allowance_.ledger();
    if (!ledger.may_have_grown(memory_.now())) {
      settle();
      continue;
    }
    // A trace stands for runs in which memory is short, so it shows what those would need.
    const bool sheds = scheduler_.activity().evicted >= allowance_.budget() ||
                       (reporter_.recorder() != nullptr && !allowance_.asked_for());
    const Bytes budget = allowance_.budget();
    const bool cramped = allowance_.balance().room < budget / kCrampedShare;
    lock.unlock();
    libc::cover_new_objects();
    ledger.survey(memory_.now());
    // A budget that the loading of a library has already broken is to be refused.
    const bool needs = cramped && os::resident_peak() <= budget;
    if (sheds || needs) ledger.shed_code(memory_.now(), needs);
    const Duration cpu = os::thread_cpu_time();
    lock.lock();
    monitor_cpu_ = cpu;
    allowance_.renew();
    if (scheduler_.room() < Bytes()) memory_.frozen().hurry_copies();
    // Copies for a save go as soon as the disk has taken them.
    allowance_.enforce(reporter_.has_tensors() && memory_.frozen().copied() == Bytes());
    reporter_.sample(allowance_.balance().resident, memory_.dram().held());
    if (reporter_.recorder() != nullptr && reporter_.recorder()->wants_conditions()) {
      note_conditions();
    }
    watch_for_thrashing();
    forks_.reap();
    if (memory_.now() >= next_release) {
      memory_.dram().release_idle();
      next_release = memory_.now() + kSpareLife;
    }
    if (allowance_.balance().job_pressed) shed_inherited();
    settle();
  }
}

}  // namespace tierline
