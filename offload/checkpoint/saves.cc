#include "tierline/offload/checkpoint/saves.h"

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <format>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "tierline/allocator/os/seam.h"
#include "tierline/allocator/os/threads.h"
#include "tierline/offload/checkpoint/capture.h"
#include "tierline/offload/checkpoint/draft.h"
#include "tierline/offload/checkpoint/series.h"
#include "tierline/offload/checkpoint/termination.h"
#include "tierline/offload/runtime.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// One that is being written and one that waits. More would only pile up copies.
constexpr std::size_t kMostUnderWay = 2;

struct Destination {
  explicit Destination(const TierlineSaveRequest& request)
      : path(fs::absolute(request.path)), step(request.step), keep(request.keep) {}

  [[nodiscard]] fs::path target() const { return step < 0 ? path : step_folder(path, step); }

  fs::path path;
  std::int64_t step;
  std::int64_t keep;
};

struct Save {
  Save(const TierlineSaveRequest& request, Runtime* host, SaveKind what)
      : to(request), kind(what), runtime(host), layout(lay_out(request.contents)) {}

  Clock::time_point start = Clock::now();
  Destination to;
  SaveKind kind;
  Runtime* runtime;
  Route route = chosen_route();
  Layout layout;
  ShardWriter writer{layout, known_shards(), route};
  Bytes copied;
  std::shared_ptr<SaveOutcome> outcome = std::make_shared<SaveOutcome>(getpid());
};

struct Saves {
  // A signal handler may save from within an adapter's callback.
  std::recursive_mutex starting;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Save*> under_way;
  std::vector<std::shared_ptr<const SaveOutcome>> unseen;
  KnownShards known;
};

void finish_at_exit();

// Never destroyed. A forked child, where any of its locks may be held, starts afresh.
Saves& saves() {
  static Saves* current = [] {
    pthread_atfork(nullptr, nullptr, [] {
      static std::vector<Saves*>* const parents = new std::vector<Saves*>;
      parents->push_back(std::exchange(current, new Saves));
      termination::forget_saves();
    });
    std::atexit(finish_at_exit);
    return new Saves;
  }();
  return *current;
}

// A job that has lost a checkpoint unawares must not look as if it had succeeded.
void finish_at_exit() {
  await_saves();
  if (const std::scoped_lock lock(saves().mutex); saves().unseen.empty()) return;
  std::fflush(nullptr);
  os::stop("exiting with status 1, because a checkpoint could not be saved.");
}

void await_turn(const Save& save) {
  std::unique_lock lock(saves().mutex);
  saves().changed.wait(lock, [&] { return saves().under_way.front() == &save; });
}

void remove_earlier(const Destination& to) {
  try {
    if (to.step >= 0 && to.keep > 0) rotate(to.path, to.step, to.keep);
  } catch (const std::system_error& error) {
    os::say(std::format("saved {}, but cannot remove an earlier checkpoint: {}",
                        to.target().string(), error.code().message()));
  }
}

void write(Save& save) {
  Manifest& manifest = save.layout.manifest;
  auto portion = std::make_unique<Portion>(save.to.target());
  Draft& draft = portion->draft;
  for (std::size_t at = 0; at < manifest.shards.size(); ++at) {
    manifest.shards[at].file = draft.name(at);
  }
  std::vector<KnownShard> shards = save.writer.write(draft.folder(), save.runtime);
  await_turn(save);
  if (save.kind == SaveKind::kCheckpoint) draft.commit(manifest, save.route);
  // If a portion is never committed, a link to its shards fails, and they are written again.
  saves().known.remember(draft.target(), manifest, std::move(shards));
  if (save.kind == SaveKind::kCheckpoint) return;
  portion->manifest = manifest;
  save.outcome->portion = std::move(portion);
}

std::string explain(const std::system_error& error, Bytes size) {
  const int code = error.code().value();
  if (code != ENOSPC && code != EDQUOT && code != EFBIG) {
    return error.code().message() + ". Check the path and its drive.";
  }
  return std::format("{}. It needs up to {} there. Free some space, or save to another folder.",
                     error.code().message(), size.str());
}

void carry_out(Save& save) {
  // A new thread takes its creator's core, and the caller has yet to return.
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::optional<std::string> failure;
  try {
    write(save);
    if (save.kind == SaveKind::kCheckpoint) remove_earlier(save.to);
  } catch (const std::system_error& error) {
    failure = explain(error, save.layout.manifest.size());
  } catch (const std::exception& error) {
    failure = error.what();
  }
  save.writer.drop_snapshots();
  if (failure) {
    failure = std::format("cannot save {}: {}", save.to.target().string(), *failure);
    os::say(*failure);
  }
  await_turn(save);

  Saves& all = saves();
  const std::scoped_lock lock(all.mutex);
  SaveOutcome& outcome = *save.outcome;
  outcome.ended = true;
  outcome.failure = failure;
  outcome.size = save.layout.manifest.size();
  outcome.figures = save.writer.figures();
  outcome.figures.copied += save.copied;
  outcome.time = Clock::now() - save.start;
  if (failure) all.unseen.push_back(save.outcome);
  all.under_way.pop_front();
  if (!all.under_way.empty()) all.under_way.front()->writer.take_turn();
  if (save.kind == SaveKind::kCheckpoint) termination::save_ended();
  all.changed.notify_all();
}

}  // namespace

std::shared_ptr<SaveOutcome> start_save(const TierlineSaveRequest& request, Runtime* runtime,
                                        SaveKind kind) {
  Saves& all = saves();
  const std::scoped_lock one_at_a_time(all.starting);
  std::unique_lock lock(all.mutex);
  all.changed.wait(lock, [&] { return all.under_way.size() < kMostUnderWay; });
  lock.unlock();
  raise_unseen_failures();

  const auto save = std::make_shared<Save>(request, runtime, kind);
  for (std::size_t at = 0; at < save->layout.shards.size(); ++at) {
    save->writer.add(capture(save->layout.shards[at].spans, runtime, request.source,
                             save->writer.hurry_for(at), save->copied));
  }
  const std::scoped_lock listing(all.mutex);
  os::start_service_thread("tierline-save", [save] { carry_out(*save); }).detach();
  all.under_way.push_back(save.get());
  if (all.under_way.size() == 1) save->writer.take_turn();
  // To wait for a portion alone would save nothing.
  if (kind == SaveKind::kCheckpoint) termination::save_began();
  return save->outcome;
}

void narrow_save(const SaveOutcome& save, std::span<const std::size_t> views) {
  const std::scoped_lock lock(saves().mutex);
  for (Save* each : saves().under_way) {
    if (each->outcome.get() != &save) continue;
    each->writer.keep_only(each->layout.manifest.shards_under(views));
  }
}

void commit_save(const TierlineSaveRequest& request) {
  const Destination to(request);
  std::string failure;
  try {
    commit_portions(to.target(), request.contents, chosen_route());
    return remove_earlier(to);
  } catch (const std::system_error& error) {
    failure = explain(error, Bytes::of(std::string_view(request.contents).size()));
  } catch (const Error& error) {
    failure = error.what();
  }
  throw Error(std::format("cannot save {}: {}", to.target().string(), failure));
}

void await_save(const SaveOutcome& save) {
  std::unique_lock lock(saves().mutex);
  if (!save.ended && save.process != getpid()) {
    throw Error("this save belongs to the parent process, and only that can wait for it.");
  }
  saves().changed.wait(lock, [&] { return save.ended; });
  if (save.failure) throw Error(*save.failure);
}

void acknowledge(const SaveOutcome& save) {
  const std::scoped_lock lock(saves().mutex);
  std::erase_if(saves().unseen, [&](const auto& each) { return each.get() == &save; });
}

void await_saves() {
  std::unique_lock lock(saves().mutex);
  if (saves().under_way.empty()) return;
  const std::shared_ptr<const SaveOutcome> last = saves().under_way.back()->outcome;
  saves().changed.wait(lock, [&] { return last->ended; });
}

void raise_unseen_failures() {
  const std::scoped_lock lock(saves().mutex);
  std::string message;
  for (const auto& each : std::exchange(saves().unseen, {})) {
    message +=
        std::format("{}an earlier save failed: {}", message.empty() ? "" : " And ", *each->failure);
  }
  if (!message.empty()) throw Error(message);
}

KnownShards& known_shards() { return saves().known; }

}  // namespace tierline
