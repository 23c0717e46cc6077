#include "tierline/offload/checkpoint/crew.h"

#include <algorithm>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "tierline/allocator/os/threads.h"
#include "tierline/offload/checkpoint/snapshot.h"

namespace tierline {
namespace {

constexpr std::int64_t kCrew = 4;

}  // namespace

Scratch::Scratch(Bytes size) {
  size = std::max(size, kPage).round_up(kPage);
  range_ = os::reserve(size);
  try {
    if (range_.size() < size.size()) throw Error("no address space is left for " + size.str());
    os::populate(range_);
    os::set_inherited(range_, false);
  } catch (const Error&) {
    os::unmap(range_);
    throw;
  }
}

void work_as_crew(Host* host, std::int64_t tasks, const std::function<void(Range)>& work,
                  const std::function<void()>& stop) {
  const std::int64_t count = std::clamp<std::int64_t>(tasks, 1, kCrew);
  std::optional<Scratch> scratch;
  const auto take = [&] { scratch.emplace(kScratch * count); };
  if (host == nullptr || !host->lend({}, kScratch * count, take)) take();

  std::once_flag once;
  std::exception_ptr failure;
  const auto attempt = [&](const std::function<void()>& action) {
    try {
      action();
    } catch (const std::exception&) {
      std::call_once(once, [&] { failure = std::current_exception(); });
      stop();
    }
  };
  std::vector<std::thread> threads;
  attempt([&] {
    for (std::int64_t at = 0; at < count; ++at) {
      const Range own = scratch->range().subspan((kScratch * at).size(), kScratch.size());
      threads.push_back(
          os::start_service_thread("tierline-ckpt", [&, own] { attempt([&] { work(own); }); }));
    }
  });
  for (std::thread& thread : threads) thread.join();
  if (failure) std::rethrow_exception(failure);
}

std::string read_text(const os::UncachedFile& file, Bytes most, Range scratch) {
  std::string text;
  for (Bytes at; at < most; at += Bytes::of(scratch.size())) {
    const Range into = scratch.first(std::min(scratch.size(), (most - at).round_up(kPage).size()));
    const Bytes got = std::min(file.read(at, {&into, 1}), most - at);
    text.append(reinterpret_cast<const char*>(into.data()), got.size());
  }
  return text;
}

}  // namespace tierline
