#include "tierline/offload/checkpoint_api.h"

#include <boost/json.hpp>
#include <format>
#include <memory>
#include <system_error>
#include <vector>

#include "tierline/offload/checkpoint/reader.h"
#include "tierline/offload/checkpoint/saves.h"
#include "tierline/offload/checkpoint/series.h"
#include "tierline/offload/instance.h"

struct TierlineSave {
  std::shared_ptr<const tierline::SaveOutcome> outcome;
};

namespace tierline {
namespace {

namespace fs = std::filesystem;

void load(const fs::path& folder, const TierlineLoader& loader) {
  try {
    const Reader reader(fs::absolute(folder));
    std::size_t count = 0;
    for (const ShardEntry& shard : reader.manifest().shards) count += shard.buffers.size();
    std::vector<void*> addresses(count);
    const std::string contents = contents_json(reader.manifest());
    if (!Runtime::leaving_empty([&] {
          return loader.allocate(loader.context, contents.c_str(), addresses.data(), count);
        })) {
      throw Error(std::format("cannot load {}: its tensors could not be made", folder.string()));
    }
    known_shards().remember(reader.folder(), reader.manifest(), reader.load(addresses, running()));
  } catch (const Damaged&) {
    known_shards().forget();
    throw;
  }
}

std::int64_t load_latest(const fs::path& series, const TierlineLoader& loader) {
  std::vector<std::int64_t> steps;
  try {
    steps = steps_in(series);
  } catch (const std::system_error& error) {
    throw Error(std::format("cannot list the checkpoints in {}: {}", series.string(),
                            error.code().message()));
  }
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
                            {"seconds", tierline::seconds(outcome.time)}}));
  });
}

void tierline_save_acknowledge(TierlineSave* save) noexcept { acknowledge(*save->outcome); }

void tierline_save_release(TierlineSave* save) noexcept { delete save; }

void tierline_await_saves() noexcept { tierline::await_saves(); }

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
