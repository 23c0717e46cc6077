#include "checker.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <iterator>

namespace sim {
namespace {

constexpr std::size_t kMostMessages = 20;
constexpr std::size_t kLongestMessage = 400;

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

}  // namespace

Region Checker::add(const void* address, std::size_t size) {
  return regions_[number(address)] = {.size = size, .serial = ++serials_};
}

Region Checker::remove(const void* address) {
  const auto node = regions_.extract(number(address));
  return node ? node.mapped() : Region{};
}

Region* Checker::find(const void* address, std::size_t size) {
  const auto after = regions_.upper_bound(number(address));
  if (after == regions_.begin()) return nullptr;
  auto& [start, region] = *std::prev(after);
  return number(address) + size <= start + region.size ? &region : nullptr;
}

Checker::Cells::iterator Checker::split(std::uintptr_t at) {
  const auto holder = std::prev(cells_.upper_bound(at));
  if (holder->first == at) return holder;
  const auto tail = cells_.emplace_hint(holder, at, holder->second);
  holder->second.end = at;
  return tail;
}

double Checker::check(const Access& access, const User& user, const VectorClock& known) {
  bool reported = false;
  const auto require_order = [&](const User& earlier, const char* verb) {
    if (reported || earlier.tick <= known[earlier.stream]) return;
    reported = true;
    report(c10::str("race: ", user.name, " on stream ", user.stream,
                    access.written ? " writes " : " reads ", access.size, " bytes of ",
                    is_device_memory(access.address) ? "device" : "host", " memory at ",
                    access.address, " without waiting for ", earlier.name, " on stream ",
                    earlier.stream, ", which ", verb, " them"));
  };
  double ready = 0;
  const auto end = split(number(access.address) + access.size);
  for (auto at = split(number(access.address)); at != end; ++at) {
    const Cell& cell = at->second;
    require_order(cell.writer, "writes");
    ready = std::max(ready, access.written ? cell.used_until : cell.written_until);
    if (!access.written) continue;
    for (const User& reader : cell.readers) require_order(reader, "reads");
  }
  return ready;
}

void Checker::remember(const Access& access, const User& user, double until) {
  const auto end = split(number(access.address) + access.size);
  const auto first = split(number(access.address));
  if (access.written) {
    first->second = {end->first, user, {}, until, until};
    cells_.erase(std::next(first), end);
    return;
  }
  for (auto at = first; at != end; ++at) {
    Cell& cell = at->second;
    std::erase_if(cell.readers, [&](const User& each) { return each.stream == user.stream; });
    cell.readers.push_back(user);
    cell.used_until = std::max(cell.used_until, until);
  }
}

void Checker::report(const std::string& message) {
  if (++violations_ > kMostMessages) return;
  std::string plain = message.substr(0, kLongestMessage);
  const auto needs_escape = [](char each) { return each < ' ' || each == '"' || each == '\\'; };
  std::ranges::replace_if(plain, needs_escape, ' ');
  messages_ += c10::str(messages_.empty() ? "" : ",", '"', plain, '"');
}

std::string Checker::violations_as_json(bool clear) {
  std::string json = c10::str("[", violations_, ",[", messages_, "]]");
  if (clear) {
    violations_ = 0;
    messages_.clear();
  }
  return json;
}

}  // namespace sim
