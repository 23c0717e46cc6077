// The policy that knows the future: it plans as the others do, but from the rest of the script.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tierline/offload/simulator/virtual_job.h"
#include "tierline/profiler/script.h"

namespace tierline {

class Oracle final : public Policy {
 public:
  // `job` plays `script` from its start.
  Oracle(const Script& script, VirtualJob& job)
      : script_(script), job_(job), next_(script.parts(), Script::kNever) {}

  void observe(const Event& event) override;
  Advice advise(const Situation& situation) override;

 private:
  const Script& script_;
  VirtualJob& job_;
  std::size_t played_ = 0;
  std::vector<std::uint32_t> next_;
};

}  // namespace tierline
