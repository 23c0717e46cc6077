#include "tierline/offload/call_sites.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <boost/json.hpp>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <memory>
#include <ranges>

#include "tierline/offload/preload_api.h"

#pragma weak tierline_preload_in_fault

namespace tierline {
namespace {

// A compiler of code at run time can make sites without end. Further ones count as one.
constexpr std::size_t kMostSites = 4096;
constexpr std::size_t kSitesReported = 32;
constexpr std::size_t kSitesSummarised = 4;
// Between the capture and the caller.
constexpr int kMostOwnFrames = 12;

constexpr std::array kSiteKindNames{"malloc", "mmap", "cuda", "pinned"};

// Its operator new calls malloc.
bool is_in_shim(const void* address) {
  dl_find_object shim;
  return _dl_find_object(reinterpret_cast<void*>(&tierline_preload_in_fault), &shim) == 0 &&
         address >= shim.dlfo_map_start && address < shim.dlfo_map_end;
}

std::string function_at(const void* address) {
  Dl_info info;
  if (dladdr(address, &info) == 0 || info.dli_sname == nullptr) return "";
  const std::unique_ptr<char, void (*)(void*)> plain(
      abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr), std::free);
  const std::string_view name = plain ? plain.get() : info.dli_sname;
  return std::string(name.substr(0, name.find('(')));
}

std::string frame_name(const void* return_address, bool with_function) {
  // Within the call, so that addr2line gives that line and not the next.
  void* address = const_cast<char*>(static_cast<const char*>(return_address)) - 1;
  dl_find_object found;
  if (_dl_find_object(address, &found) != 0) return std::format("{}", address);
  const link_map& object = *found.dlfo_link_map;
  const std::string place =
      std::format("{}+{:#x}",
                  *object.l_name == '\0' ? program_invocation_short_name
                                         : std::filesystem::path(object.l_name).filename().native(),
                  reinterpret_cast<std::uintptr_t>(address) - object.l_addr);
  const std::string function = with_function ? function_at(address) : "";
  return function.empty() ? place : std::format("{} ({})", place, function);
}

}  // namespace

CallSite CallSite::at(Kind kind, const void* caller) {
  struct Walk {
    CallSite site;
    std::size_t found = 0;
    int skipped = 0;
    bool past_caller = false;
  } walk{.site = {.kind = kind, .frames = {caller}}};
  _Unwind_Backtrace(
      [](_Unwind_Context* context, void* state) {
        auto& [site, found, skipped, past_caller] = *static_cast<Walk*>(state);
        const auto* address = reinterpret_cast<const void*>(_Unwind_GetIP(context));
        past_caller = past_caller || address == site.frames.front();
        if (found == 0 && (!past_caller || is_in_shim(address))) {
          return ++skipped < kMostOwnFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
        }
        site.frames[found++] = address;
        return found < site.frames.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
      },
      &walk);
  return walk.site;
}

std::uint64_t CallSites::add(const void* address, Bytes size, const CallSite& site) {
  // Memory can go in ways that we do not see, as in a reset of the device.
  remove(address);
  const bool has_place = sites_.size() < kMostSites || sites_.contains(site);
  const CallSite counted = has_place ? site : CallSite{.kind = site.kind};
  SiteFigures& figures = sites_[counted];
  figures.site = counted;
  ++figures.calls;
  figures.allocated += size;
  figures.live.set(figures.live.now + size);
  live_[address] = {&figures, size};
  return reinterpret_cast<std::uintptr_t>(&figures);
}

void CallSites::remove(const void* address) {
  if (const auto gone = live_.extract(address)) {
    gone.mapped().figures->live.now -= gone.mapped().size;
  }
}

void CallSites::note_fault(const void* address) {
  if (const auto found = live_.find(address); found != live_.end()) ++found->second.figures->faults;
}

std::vector<SiteFigures> CallSites::largest() const {
  std::vector<SiteFigures> sites(std::min(sites_.size(), kSitesReported));
  const auto peak = [](const SiteFigures& each) { return each.live.peak; };
  std::ranges::partial_sort_copy(sites_ | std::views::values, sites, std::ranges::greater(), peak,
                                 peak);
  return sites;
}

void name_frames(std::span<SiteFigures> sites, bool with_functions) {
  for (SiteFigures& each : sites) {
    for (const void* frame : each.site.frames) {
      if (frame != nullptr) each.frames.push_back(frame_name(frame, with_functions));
    }
  }
}

std::string with_call_sites(const std::string& statistics, std::span<const SiteFigures> sites) {
  boost::json::array list;
  for (const SiteFigures& each : sites) {
    list.push_back(boost::json::object{
        {"kind", kSiteKindNames.at(index(each.site.kind))},
        {"frames", boost::json::array(each.frames.begin(), each.frames.end())},
        {"calls", each.calls},
        {"allocated_bytes", each.allocated.count()},
        {"bytes", each.live.now.count()},
        {"peak_bytes", each.live.peak.count()},
        {"faults", each.faults},
    });
  }
  return std::format(R"({},"call_sites":{}}})", statistics.substr(0, statistics.rfind('}')),
                     boost::json::serialize(list));
}

std::vector<std::string> summarise(std::span<const SiteFigures> sites, Bytes peak) {
  std::vector<std::string> lines;
  for (const SiteFigures& each : sites | std::views::take(kSitesSummarised)) {
    if (each.live.peak < peak / 16) break;
    // The innermost frame that has a function's name says the most.
    const auto named = std::ranges::find_if(
        each.frames, [](const std::string& frame) { return frame.ends_with(')'); });
    lines.push_back(std::format("  {:<6} up to {} in {} call{} from {}",
                                kSiteKindNames.at(index(each.site.kind)), each.live.peak.str(),
                                each.calls, each.calls == 1 ? "" : "s",
                                named != each.frames.end() ? *named
                                : each.frames.empty()      ? "other places"
                                                           : each.frames.front()));
  }
  return lines;
}

}  // namespace tierline
