#include "tierline/offload/simulator/replay.h"

#include <map>
#include <memory>

#include "tierline/offload/simulator/oracle.h"

namespace tierline {

Replay replay(const Script& script, const Machine& machine,
              const std::optional<PolicyChoice>& policy) {
  VirtualJob job(policy.value_or(PolicyChoice{PolicyKind::kLru}), machine, MiB(64));
  if (!policy) job.scheduler().set_policy(std::make_unique<Oracle>(script, job));

  const Script::Steps whole = script.whole();
  const Script::Steps steady = script.steady();
  std::map<std::size_t, Cost> costs{
      {whole.first, {}}, {whole.end, {}}, {steady.first, {}}, {steady.end, {}}};
  std::size_t at = 0;
  for (auto& [last, cost] : costs) {
    for (; at <= last; ++at) job.play(script.lines()[at].event, script.lines()[at].until);
    cost = {job.now(), job.stalled(), job.read(), job.written()};
  }
  const auto mean = [&](const Script::Steps& steps) {
    const Cost& from = costs[steps.first];
    const Cost& to = costs[steps.end];
    return Cost{.time = (to.time - from.time) / steps.count,
                .stalled = (to.stalled - from.stalled) / steps.count,
                .read = (to.read - from.read) / steps.count,
                .written = (to.written - from.written) / steps.count};
  };
  return {.whole = mean(whole), .step = mean(steady)};
}

}  // namespace tierline
