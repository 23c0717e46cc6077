#include "tierline/offload/checkpoint_api.h"

#include <unistd.h>

#include <boost/json.hpp>
#include <format>
#include <memory>
#include <ranges>
#include <system_error>
#include <utility>
#include <vector>

#include "tierline/offload/checkpoint/reader.h"
#include "tierline/offload/checkpoint/saves.h"
#include "tierline/offload/checkpoint/series.h"
#include "tierline/offload/instance.h"

struct TierlineSave {
  std::shared_ptr<const tierline::SaveOutcome> outcome;
};

struct TierlinePortion {
  std::shared_ptr<tierline::SaveOutcome> outcome;
};

struct TierlineCheckpoint {
  explicit TierlineCheckpoint(const char* path)
      : reader(std::filesystem::absolute(path), tierline::Reader::Check::kManifestOnly) {}

  tierline::Reader reader;
  pid_t process = getpid();
};

struct TierlineMapping {
  std::shared_ptr<tierline::MappedShard> shard;
};

namespace tierline {
namespace {

namespace fs = std::filesystem;

// A call of TierlineLoader::allocate.
struct Arrival {
  const Reader& reader;
  std::span<const std::size_t> buffers;
  Reader::Places places{std::vector<void*>(buffers.size())};
};
thread_local Arrival* current_arrival = nullptr;

Reader::Places allocate(const Reader& reader, const TierlineLoader& loader,
                        const std::string& contents, std::span<const std::size_t> buffers) {
  Arrival arrival{reader, buffers};
  Arrival* const outer = std::exchange(current_arrival, &arrival);
  const bool made = Runtime::leaving_empty([&] {
    return loader.allocate(loader.context, contents.c_str(), arrival.places.addresses.data(),
                           buffers.size());
  });
  current_arrival = outer;
  if (made) return std::move(arrival.places);
  throw Error(
      std::format("cannot load {}: its tensors could not be made", reader.folder().string()));
}

void minding_damage(const std::function<void()>& read) {
  try {
    read();
  } catch (const Damaged&) {
    known_shards().forget();
    throw;
  }
}

void load(const fs::path& folder, const TierlineLoader& loader) {
  minding_damage([&] {
    const Reader reader(fs::absolute(folder));
    const Manifest& manifest = reader.manifest();
    const std::vector all(std::from_range, std::views::iota(0UZ, manifest.buffers()));
    const Reader::Places places = allocate(reader, loader, contents_json(manifest), all);
    known_shards().remember(reader.folder(), manifest, reader.load(places, running()));
  });
}

std::vector<std::int64_t> listed_steps(const fs::path& series) {
  try {
    return steps_in(series);
  } catch (const std::system_error& error) {
    throw Error(
        std::format("cannot list the checkpoints in {}: {}; name a folder that you may read",
                    series.string(), error.code().message()));
  }
}

std::int64_t load_latest(const fs::path& series, const TierlineLoader& loader) {
  const std::vector<std::int64_t> steps = listed_steps(series);
  std::string first_damage;
  for (const std::int64_t step : steps) {
    try {
      load(step_folder(series, step), loader);
      return step;
    } catch (const Damaged& damage) {
      os::say(std::format("passing over the checkpoint of step {}: {}", step, damage.what()));
      if (first_damage.empty()) first_damage = damage.what();
    }
  }
  if (steps.empty()) return -1;
  // To start afresh would look like a job that has no checkpoint yet.
  throw Error(
      std::format("every checkpoint in {} is damaged. In the last, {}. Restore one, or remove them "
                  "to start afresh.",
                  series.string(), first_damage));
}

void settle_saves() {
  await_saves();
  raise_unseen_failures();
}

}  // namespace
}  // namespace tierline

using tierline::message_from;

const char* tierline_save(const TierlineSaveRequest* request, TierlineSave** save) noexcept {
  return message_from([&] {
    *save = std::make_unique<TierlineSave>(start_save(*request, tierline::running())).release();
  });
}

const char* tierline_save_wait(TierlineSave* save, const char** report) noexcept {
  return message_from([&] {
    const tierline::SaveOutcome& outcome = *save->outcome;
    await_save(outcome);
    *report = tierline::keep_text(boost::json::serialize(
        boost::json::object{{"bytes", outcome.size.count()},
                            {"written_bytes", outcome.figures.written.count()},
                            {"linked_bytes", outcome.figures.linked.count()},
                            {"cloned_bytes", outcome.figures.cloned.count()},
                            {"copied_bytes", outcome.figures.copied.count()},
                            {"stored_bytes", outcome.figures.stored.count()},
                            {"seconds", tierline::seconds(outcome.time)}}));
  });
}

void tierline_save_acknowledge(TierlineSave* save) noexcept { acknowledge(*save->outcome); }

void tierline_save_release(TierlineSave* save) noexcept { delete save; }

void tierline_await_saves() noexcept { tierline::await_saves(); }

const char* tierline_save_portion(const TierlineSaveRequest* request,
                                  TierlinePortion** portion) noexcept {
  return message_from([&] {
    *portion = std::make_unique<TierlinePortion>(
                   start_save(*request, tierline::running(), tierline::SaveKind::kPortion))
                   .release();
  });
}

const char* tierline_portion_wait(TierlinePortion* portion, const std::size_t* views,
                                  std::size_t count, const char** receipt) noexcept {
  const tierline::SaveOutcome& outcome = *portion->outcome;
  const char* message = message_from([&] {
    narrow_save(outcome, {views, count});
    await_save(outcome);
    if (receipt != nullptr) *receipt = tierline::keep_text(outcome.portion->receipt());
  });
  acknowledge(outcome);
  return message;
}

void tierline_portion_release(TierlinePortion* portion) noexcept {
  if (portion->outcome->process != getpid()) return;
  tierline_portion_wait(portion, nullptr, 0, nullptr);
  const std::unique_ptr<tierline::Portion> left = std::move(portion->outcome->portion);
  if (left && !left->draft.was_removed()) {
    tierline::os::say(left->draft.target().string() +
                      " was not saved, because not every rank finished its save.");
  }
  delete portion;
}

const char* tierline_commit_portions(const TierlineSaveRequest* request) noexcept {
  return message_from([&] { tierline::commit_save(*request); });
}

TierlineMapping* tierline_map_buffer(std::size_t at, void** address) noexcept {
  tierline::Arrival* arrival = tierline::current_arrival;
  // Under a budget, the pages that a write copies could never be evicted.
  if (arrival == nullptr || at >= arrival->buffers.size() || tierline::running() != nullptr) {
    return nullptr;
  }
  TierlineMapping* mapping = nullptr;
  message_from([&] {
    const std::shared_ptr<tierline::MappedShard> shard = arrival->reader.map(arrival->buffers[at]);
    if (!shard) return;
    arrival->places.mapped[shard->data()] = shard;
    mapping = std::make_unique<TierlineMapping>(shard).release();
    *address = shard->data();
  });
  return mapping;
}

void tierline_release_mapping(TierlineMapping* mapping) noexcept { delete mapping; }

const char* tierline_load(const char* path, const TierlineLoader* loader) noexcept {
  return message_from([&] {
    tierline::settle_saves();
    tierline::load(path, *loader);
  });
}

const char* tierline_load_latest(const char* series, const TierlineLoader* loader,
                                 std::int64_t* step) noexcept {
  return message_from([&] {
    tierline::settle_saves();
    *step = tierline::load_latest(series, *loader);
  });
}

const char* tierline_open(const char* path, TierlineCheckpoint** checkpoint,
                          const char** contents) noexcept {
  return message_from([&] {
    tierline::settle_saves();
    auto opened = std::make_unique<TierlineCheckpoint>(path);
    *contents = tierline::keep_text(contents_json(opened->reader.manifest()));
    *checkpoint = opened.release();
  });
}

const char* tierline_load_views(TierlineCheckpoint* checkpoint, const std::size_t* views,
                                std::size_t count, const TierlineLoader* loader) noexcept {
  const tierline::Reader& reader = checkpoint->reader;
  const auto allocate = [&](std::span<const std::size_t> buffers) {
    return tierline::allocate(reader, *loader, std::format("{}", buffers), buffers);
  };
  return message_from([&] {
    tierline::minding_damage(
        [&] { reader.load_views({views, count}, allocate, tierline::running()); });
  });
}

// In a forked child, that would end the parent's lock.
void tierline_close(TierlineCheckpoint* checkpoint) noexcept {
  if (checkpoint->process == getpid()) delete checkpoint;
}

const char* tierline_last_step(const char* series, std::int64_t* step) noexcept {
  return message_from([&] {
    tierline::settle_saves();
    const std::vector<std::int64_t> steps = tierline::listed_steps(series);
    *step = steps.empty() ? -1 : steps.front();
  });
}
