// What a device's memory does for allocations that the runtime drops instead of moving them.
//
// A dropped allocation must stay computable. So before the bytes that it depends on change, it is
// computed, and if the job frees them, they stay behind until it has been.
#include <c10/core/StreamGuard.h>

#include <algorithm>
#include <map>
#include <utility>

#include "device_memory.h"
#include "device_recipe.h"

namespace tierline::plugin {
namespace {

bool is_dropped(const Allocation& allocation) {
  return allocation.contents && allocation.contents->recipe &&
         tierline_device_is_dropped(allocation.device->runtime(), *allocation.part);
}

void tear_up_recipe(Contents& contents) {
  contents.recipe.reset();
  if (const Allocation* home = contents.home) {
    tierline_device_set_computable(home->device->runtime(), *home->part, false);
  }
}

// Tears up the recipes that need these contents, but for those that a dropped allocation rests on.
// Returns one of those allocations, if there are any.
Allocation* cut_dependents(Contents& contents) {
  Allocation* dropped = nullptr;
  std::erase_if(contents.dependents, [&](const std::weak_ptr<Contents>& weak) {
    const std::shared_ptr<Contents> dependent = weak.lock();
    if (!dependent || !dependent->recipe) return true;
    Allocation* home = dependent->home;
    Allocation* needing = home == nullptr     ? cut_dependents(*dependent)
                          : is_dropped(*home) ? home
                                              : nullptr;
    if (needing == nullptr) {
      tear_up_recipe(*dependent);
    } else {
      dropped = needing;
    }
    return needing == nullptr;
  });
  return dropped;
}

void leave_contents(Allocation& allocation) {
  tierline_device_set_computable(allocation.device->runtime(), *allocation.part, false);
  std::exchange(allocation.contents, nullptr)->home = nullptr;
}

}  // namespace

DeviceMemory::Acquired::~Acquired() {
  for (Allocation* each : allocations) {
    tierline_device_release(each->device->runtime(), *each->part);
  }
}

void DeviceMemory::offer(Allocation& allocation, Recipe recipe) {
  // An operator's result has no past, unless the kernel has left it as it was.
  if (allocation.contents) return;
  const std::shared_ptr<Contents>& contents = contents_of(allocation);
  for (const Recipe::Input& input : recipe.inputs) {
    if (!input.contents) continue;
    auto& dependents = input.contents->dependents;
    if (dependents.size() == dependents.capacity()) {
      std::erase_if(dependents, [](const auto& each) { return each.expired(); });
      dependents.reserve(dependents.size() * 2);
    }
    dependents.push_back(contents);
  }
  contents->recipe = std::move(recipe);
  tierline_device_set_computable(runtime_, *allocation.part, true);
}

void DeviceMemory::for_each_source(const Contents& contents,
                                   c10::function_ref<void(const Allocation&)> visit) {
  if (!contents.recipe) return;
  for (const Recipe::Input& input : contents.recipe->inputs) {
    if (!input.contents) continue;
    if (input.contents->home != nullptr) visit(*input.contents->home);
    for_each_source(*input.contents, visit);
  }
}

void DeviceMemory::recompute_dropped(std::span<const std::shared_ptr<Allocation>> allocations,
                                     const std::string& who, Acquired& acquired) {
  if (std::ranges::none_of(allocations, [](const auto& each) { return is_dropped(*each); })) return;
  std::size_t sum = 0;
  for (const std::shared_ptr<Allocation>& each : allocations) sum += each->size;
  // All that have a recipe, since one may be dropped to make room for the next.
  for (const std::shared_ptr<Allocation>& each : allocations) {
    if (sum > budget_ / 2) {
      // Its sources might not fit beside the others.
      keep_bytes(*each);
    } else if (each->contents && each->contents->recipe) {
      acquire(*each, who, acquired);
    }
  }
  remove_unneeded();
}

void DeviceMemory::acquire(Allocation& allocation, const std::string& who, Acquired& acquired) {
  if (is_dropped(allocation)) {
    const c10::Stream stream = allocation.ordering.streams.front();
    const c10::StreamGuard guard(stream);
    allocation.memory = compute(*allocation.contents, who);
    allocation.ordering.note_arrival(stream);
    point(allocation, true);
    tierline_device_recomputed(runtime_, *allocation.part);
  } else if (!tierline_device_acquire(runtime_, &*allocation.part, 1)) {
    fail(who, allocation.size);
  }
  acquired.allocations.push_back(&allocation);
}

c10::DataPtr DeviceMemory::compute(const Contents& contents, const std::string& who) {
  const c10::Stream stream = current_stream();
  Acquired sources;
  std::map<const Contents*, c10::DataPtr> temporaries;
  for (const Recipe::Input& input : contents.recipe->inputs) {
    if (!input.contents) continue;
    if (Allocation* home = input.contents->home) {
      acquire(*home, who, sources);
      home->ordering.use(stream, false);
    } else if (!temporaries.contains(input.contents.get())) {
      temporaries[input.contents.get()] = compute(*input.contents, who);
    }
  }
  c10::DataPtr memory;
  provide(contents.size, who, [&] {
    memory = contents.recipe->follow([&](const Contents& input) {
      return (input.home != nullptr ? input.home->memory : temporaries.at(&input)).get();
    });
  });
  for (Allocation* source : sources.allocations) source->ordering.note_late_reader(stream);
  return memory;
}

void DeviceMemory::keep_bytes(Allocation& allocation) {
  static const auto* const who = new std::string("computing a tensor again");
  const std::shared_ptr<Contents> contents = allocation.contents;
  if (!contents || !contents->recipe) return;
  Acquired acquired;
  if (is_dropped(allocation)) acquire(allocation, *who, acquired);
  tear_up_recipe(*contents);
  remove_unneeded();
}

void DeviceMemory::before_change(Allocation& allocation) {
  if (!allocation.contents) return;
  while (!allocation.contents->recipe) {
    Allocation* dropped = cut_dependents(*allocation.contents);
    if (dropped == nullptr) break;
    keep_bytes(*dropped);
  }
  leave_contents(allocation);
}

void DeviceMemory::prepare_change(Allocation& held) {
  try {
    before_change(held);
  } catch (const Shortage&) {
    release(held);
    throw;
  }
}

bool DeviceMemory::stays_behind(Allocation& allocation) {
  if (!allocation.contents) return false;
  if (!allocation.contents->recipe && cut_dependents(*allocation.contents) != nullptr) return true;
  leave_contents(allocation);
  return false;
}

void DeviceMemory::remove_unneeded() {
  std::erase_if(left_behind_, [this](Allocation* each) {
    if (stays_behind(*each)) return false;
    tierline_device_remove(runtime_, *std::exchange(each->part, std::nullopt));
    return true;
  });
}

}  // namespace tierline::plugin
