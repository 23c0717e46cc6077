#include "tierline/policy/plan.h"

#include <algorithm>
#include <vector>

namespace tierline {
namespace {

// A transfer is due when it would finish just in time at half the measured speed.
constexpr std::int64_t kSafety = 2;
// Constant parts get that margin only up to this share of the capacity. They stream without end,
// and each byte that comes early pushes out one that could have stayed for good.
constexpr std::int64_t kCapacityPerLead = 16;

// The memory that the job needs at a moment ahead, if nothing were evicted until then.
struct Moment {
  Duration wait{};
  Bytes growth;     // The most by which live parts have grown so far.
  Bytes shortfall;  // What must have been evicted by then.
  Bytes reads;      // What must have been read by then.
  Bytes streamed;   // Of that, constant parts. Each takes the place of one that needs no write.
  Bytes needed;     // Parts that exist now and are used by then.
};

Duration link_time(Bytes bytes, const Situation& situation) {
  return (time_for(bytes, situation.link_speed) * kSafety) + situation.latency;
}

Duration lead_time(const Moment& moment, const Situation& situation) {
  const Bytes writes = std::max(moment.shortfall - moment.streamed, Bytes());
  const Bytes bare = std::max(moment.streamed - (situation.capacity / kCapacityPerLead), Bytes());
  return link_time(moment.reads + writes - (bare / kSafety), situation);
}

// One moment for each point of the growth.
std::vector<Moment> project(const Outlook& outlook, const Situation& situation) {
  const std::vector<Ranked>& parts = outlook.parts;
  Moment moment;
  for (const PartView& part : situation.parts) {
    if (part.resident && part.fixed) moment.needed += part.size;
  }
  std::vector<Moment> moments;
  Bytes arrivals;
  auto next = parts.begin();
  moments.reserve(outlook.growth.size());
  for (const auto& [wait, growth] : outlook.growth) {
    moment.wait = wait;
    for (; next != parts.end() && next->wait <= moment.wait; ++next) {
      const PartView& part = *next->part;
      // An absent part that is only freed gives back nothing, so it counts as arriving too.
      if (!part.resident) arrivals += part.size;
      if (part.stored && next->read) moment.reads += part.size;
      if (part.stored && next->read && next->constant) moment.streamed += part.size;
      if (part.resident ? !part.fixed : next->read) moment.needed += part.size;
    }
    moment.growth = std::max(moment.growth, growth);
    moment.shortfall =
        std::max(moment.shortfall, situation.used + moment.growth + arrivals - situation.capacity);
    moments.push_back(moment);
  }
  return moments;
}

// Drops the moments after the last one for which transfers have to start now.
void keep_due(std::vector<Moment>& moments, const Situation& situation) {
  while (moments.size() > 1 && moments.back().wait > lead_time(moments.back(), situation)) {
    moments.pop_back();
  }
}

// How far ahead to fetch: no further than everything used until then fits at once.
Duration window(const std::vector<Moment>& moments, const Situation& situation) {
  Duration end{};
  for (const Moment& moment : moments) {
    if (moment.needed + moment.growth > situation.capacity - situation.slack) break;
    end = moment.wait;
  }
  return end;
}

void plan_evictions(const std::vector<Moment>& moments, const std::vector<Ranked>& victims,
                    Duration end, Advice& advice) {
  while (advice.idle < victims.size() && victims[advice.idle].wait > end) ++advice.idle;
  Bytes freed;
  for (const Moment& moment : moments) {
    while (freed < moment.shortfall && advice.planned < advice.idle &&
           victims[advice.planned].wait > moment.wait) {
      freed += victims[advice.planned++].part->size;
    }
  }
}

void plan_fetches(const std::vector<Moment>& moments, const std::vector<Ranked>& parts,
                  Duration end, Advice& advice) {
  auto moment = moments.begin();
  for (const Ranked& ranked : parts) {
    if (ranked.wait > end) break;
    if (!ranked.part->stored || !ranked.read) continue;
    while (moment->wait < ranked.wait) ++moment;
    advice.fetches.push_back({.part = ranked.part->id, .reserve = moment->growth});
  }
}

}  // namespace

Duration horizon(const Situation& situation) {
  return link_time(situation.capacity * 2, situation);
}

Advice plan(Outlook outlook, const Situation& situation) {
  Advice advice;
  const std::vector<Ranked> victims = rank_victims(outlook.parts, advice);
  std::vector<Moment> moments = project(outlook, situation);
  keep_due(moments, situation);
  const Duration end = window(moments, situation);
  plan_evictions(moments, victims, end, advice);
  plan_fetches(moments, outlook.parts, end, advice);
  for (const Ranked& ranked : victims) {
    if (ranked.part->recurring && ranked.read && !ranked.written) {
      advice.settled.push_back(ranked.part->id);
    }
  }
  return advice;
}

}  // namespace tierline
