// Follows a policy's advice only while that has been doing better than recency's.
//
// Both are asked every time, and both are held to their word whichever was followed: a victim that
// is used again soon counts against the one that named it, and a fetch counts for the policy if the
// part is used soon, and otherwise against it. "Soon" is before the job has evicted as much as its
// capacity. The balance is in bytes, and bounded, so that old merit does not excuse new mistakes.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "tierline/policy/policy.h"
#include "tierline/policy/recency.h"

namespace tierline {

class Shield final : public Policy {
 public:
  explicit Shield(std::unique_ptr<Policy> policy) : policy_(std::move(policy)) {}

  void observe(const Event& event) override;
  Advice advise(const Situation& situation) override;

 private:
  enum class Claim : std::uint8_t { kVictim, kRecencyVictim, kFetch };
  struct Part {
    Bytes size;
    // For each claim that is open, its number. Otherwise 0.
    std::array<std::uint64_t, 3> claims{};
  };
  struct Open {
    PartId part;
    Claim claim;
    std::uint64_t number;
    Bytes until;  // On the count of evicted bytes.
  };

  // For the first `amount` of those parts that have no such claim yet.
  void open(auto&& parts, Claim claim, Bytes amount, const Situation& situation);
  void close(Part& part, Claim claim, bool used);

  std::unique_ptr<Policy> policy_;
  Recency recency_;
  std::vector<Part> parts_;
  std::deque<Open> open_;
  std::uint64_t claims_ = 0;
  Bytes evicted_;
  Bytes balance_;
};

}  // namespace tierline
