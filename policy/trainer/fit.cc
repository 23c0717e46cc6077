#include "tierline/policy/trainer/fit.h"

#include <xgboost/c_api.h>

#include <boost/json.hpp>
#include <format>
#include <limits>
#include <memory>
#include <span>
#include <string>

namespace tierline {
namespace {

constexpr std::uint32_t kDepth = 6;
constexpr int kTrees = 24;

void check(int status) {
  if (status != 0) throw Error(std::format("XGBoost failed: {}", XGBGetLastError()));
}

using Handle = std::unique_ptr<void, int (*)(void*)>;

// Puts the subtree at `from` of XGBoost's tree at node `to`. A leaf above the last level is
// repeated below.
void flatten(const boost::json::value& tree, std::int64_t from, std::span<Model::Node> nodes,
             std::size_t to) {
  const auto field = [&](const char* name) -> const boost::json::value& {
    return tree.at(name).at(static_cast<std::size_t>(from));
  };
  nodes[to].value = field("split_conditions").to_number<float>();
  if (to >= nodes.size() / 2) return;
  const bool leaf = field("left_children").as_int64() < 0;
  if (!leaf) nodes[to].feature = field("split_indices").to_number<std::uint32_t>();
  flatten(tree, leaf ? from : field("left_children").as_int64(), nodes, to * 2);
  flatten(tree, leaf ? from : field("right_children").as_int64(), nodes, (to * 2) + 1);
}

Model flatten(const Handle& booster) {
  bst_ulong size = 0;
  const char* text = nullptr;
  check(XGBoosterSaveModelToBuffer(booster.get(), R"({"format": "json"})", &size, &text));
  const boost::json::value saved = boost::json::parse({text, size});
  std::vector<Model::Node> nodes;
  const std::size_t stride = std::size_t{2} << kDepth;
  for (const auto& tree : saved.at_pointer("/learner/gradient_booster/model/trees").as_array()) {
    nodes.resize(nodes.size() + stride);
    flatten(tree, 0, std::span(nodes).last(stride), 1);
  }
  return {kDepth, std::move(nodes)};
}

}  // namespace

Model fit(const Examples& examples, std::uint32_t seed,
          const std::function<void(double)>& progress) {
  if (examples.scores.empty()) throw Error("the traces are too short to learn from");
  void* handle = nullptr;
  check(XGDMatrixCreateFromMat(examples.features.front().data(), examples.features.size(),
                               kFeatureCount, std::numeric_limits<float>::quiet_NaN(), &handle));
  const Handle matrix(handle, XGDMatrixFree);
  check(XGDMatrixSetFloatInfo(handle, "label", examples.scores.data(), examples.scores.size()));
  void* trained = nullptr;
  check(XGBoosterCreate(&handle, 1, &trained));
  const Handle booster(trained, XGBoosterFree);

  const auto set = [&](const char* name, const auto& value) {
    check(XGBoosterSetParam(trained, name, std::format("{}", value).c_str()));
  };
  set("tree_method", "hist");
  set("max_depth", kDepth);
  set("eta", 0.35);
  set("min_child_weight", 50);
  set("colsample_bynode", 0.6);
  set("base_score", 0);
  set("seed", seed);
  // Sums depend on the number of threads.
  set("nthread", 1);
  for (int tree = 0; tree < kTrees; ++tree) {
    check(XGBoosterUpdateOneIter(trained, tree, handle));
    progress((tree + 1.0) / kTrees);
  }
  return flatten(booster);
}

}  // namespace tierline
