// Another tier behind a link of a set speed: its transfers return no sooner than Pace has them end.
#pragma once

#include <memory>

#include "tierline/allocator/tier.h"

namespace tierline {

class PacedTier final : public Tier {
 public:
  PacedTier(std::unique_ptr<Tier> tier, Bytes per_second);

  std::shared_ptr<Extent> reserve(Bytes size) override;
  Bytes room() override { return tier_->room(); }
  void stop_growing() override { tier_->stop_growing(); }
  void detach_from_parent() override;

 private:
  struct Link;
  class PacedExtent;

  std::unique_ptr<Tier> tier_;
  Bytes per_second_;
  std::shared_ptr<Link> link_;
};

}  // namespace tierline
