// The policy for what does not repeat: it plans from the waits that a model predicts.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "tierline/policy/features.h"
#include "tierline/policy/model.h"
#include "tierline/policy/policy.h"

namespace tierline {

class Learned final : public Policy {
 public:
  // With no `model`, the shipped one is read at the first advice.
  Learned(const Profiler& profiler, std::shared_ptr<const Model> model)
      : profiler_(profiler), model_(std::move(model)), describer_(profiler) {}

  Advice advise(const Situation& situation) override;

 private:
  // Far-off uses are predicted anew only now and then.
  struct Prediction {
    Position latest = kNowhere;  // The part's entry that it was made after.
    Bytes made;
    Bytes wait;
    std::optional<Bytes> due;  // The earliest use that was predicted while it has been resident.
  };

  // In work.
  Bytes predict(const Describer::Group& group, const Situation& situation);

  const Profiler& profiler_;
  std::shared_ptr<const Model> model_;
  Describer describer_;
  std::vector<PartId> live_;
  std::vector<Prediction> predictions_;
};

}  // namespace tierline
