#include "figures.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <ranges>
#include <tuple>

namespace tierline::cli::report {
namespace {

namespace json = boost::json;

// Of each kind of cost.
constexpr std::size_t kRowsKept = 50;
// A chart's values are whole numbers up to this, which is finer than any screen.
constexpr double kFinest = 9999;

// A name, an operator and a class, of which a grouping leaves some empty.
using Heading = std::tuple<std::string, std::string, std::string_view>;

json::value whole(double amount) {
  constexpr double kLargest = 9e18;
  return amount < kLargest ? json::value(std::llround(amount)) : json::value(amount);
}

std::string_view class_of(const Family& family) {
  return kLifetimeNames.at(index(family.lifetime));
}

// "h.3.mlp" becomes "h.*.mlp".
std::string without_numbers(std::string_view path) {
  const auto merge = [](auto piece) {
    const std::string_view text(piece);
    return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos ? "*"
                                                                                           : text;
  };
  return path | std::views::split('.') | std::views::transform(merge) | std::views::join_with('.') |
         std::ranges::to<std::string>();
}

// The rows that are among the highest by any one cost, the costliest first.
json::array rows(const Survey& survey, const Account& account,
                 const std::function<Heading(const Family&)>& heading_of) {
  std::map<Heading, Cost> sums;
  for (const auto& [family, cost] : std::views::zip(survey.families, account.costs)) {
    sums[heading_of(family)] += cost;
  }
  using Row = std::pair<Heading, Cost>;
  std::vector<Row> all(sums.begin(), sums.end());
  const auto rank = [](const Row& row, std::size_t first) {
    const Cost& cost = row.second;
    std::array costs{cost.stalled, cost.read + cost.written, cost.held};
    std::swap(costs.front(), costs.at(first));
    return costs;
  };
  std::size_t kept = 0;
  for (std::size_t first = 0; first < 3; ++first) {
    std::ranges::stable_sort(all | std::views::drop(kept), std::greater(),
                             [&](const Row& row) { return rank(row, first); });
    kept = std::min(kept + kRowsKept, all.size());
  }
  all.resize(kept);
  std::ranges::stable_sort(all, std::greater(), [&](const Row& row) { return rank(row, 0); });

  json::array result;
  for (const auto& [heading, cost] : all) {
    result.push_back(json::object{{"name", std::get<0>(heading)},
                                  {"operator", std::get<1>(heading)},
                                  {"class", std::get<2>(heading)},
                                  {"blocks", whole(cost.blocks)},
                                  {"allocated", whole(cost.made)},
                                  {"stalled_seconds", cost.stalled},
                                  {"read", whole(cost.read)},
                                  {"written", whole(cost.written)},
                                  {"byte_seconds", whole(cost.held)}});
  }
  return result;
}

// Null if it is zero throughout.
json::value series(const std::vector<double>& values) {
  const double unit = std::ranges::max(values) / kFinest;
  if (unit <= 0) return nullptr;
  json::array steps;
  for (const double value : values) steps.emplace_back(std::llround(value / unit));
  return json::object{{"unit", unit}, {"values", std::move(steps)}};
}

json::array stack(const Levels& levels, const auto& names) {
  json::array layers;
  std::vector<double> amounts(kBins);
  for (std::size_t at = 0; at < levels.count(); ++at) {
    for (std::size_t bin = 0; bin < kBins; ++bin) {
      amounts[bin] = static_cast<double>(levels.amount(at, bin).count());
    }
    layers.push_back(json::object{{"name", names.at(at)}, {"series", series(amounts)}});
  }
  return layers;
}

json::value describe(const std::optional<Curve>& curve) {
  if (!curve) return nullptr;
  json::array points;
  for (const Curve::Point& point : curve->points) {
    points.push_back(json::object{{"ram", point.ram.count()},
                                  {"step_seconds", seconds(point.step)},
                                  {"bound_seconds", seconds(point.bound)}});
  }
  return json::object{{"points", std::move(points)},
                      {"ideal_step_seconds", seconds(curve->ideal)},
                      {"recommended_ram", curve->recommended.count()},
                      {"link_speed", whole(curve->link_speed)},
                      {"link_measured", curve->link_measured}};
}

}  // namespace

json::object summary(const Survey& survey, const Account& account,
                     const std::optional<Curve>& curve) {
  const auto known = [](bool is_known, json::value value) {
    return is_known ? std::move(value) : nullptr;
  };
  const bool has_moves = survey.version > 1;
  return {{"version", survey.version},
          {"cut_short", survey.cut_short},
          {"events", survey.events},
          {"records", survey.records},
          {"seconds", seconds(survey.length)},
          {"steps", survey.steps},
          {"step_seconds", known(survey.step > Duration(), seconds(survey.step))},
          {"budget", known(survey.conditions.has_value(),
                           survey.conditions.value_or(Conditions()).budget.count())},
          {"peak", account.classes.peak().count()},
          {"peak_in_dram", known(has_moves, account.tiers.peak(0).count())},
          {"stalled_seconds", known(has_moves, account.stalled.total())},
          {"read", known(has_moves, whole(account.read.total()))},
          {"written", known(has_moves, whole(account.written.total()))},
          {"curve", describe(curve)},
          {"tensors", rows(survey, account, [](const Family& each) {
             return Heading{each.name, each.maker, class_of(each)};
           })}};
}

json::object details(const Survey& survey, const Account& account) {
  std::vector<std::string> tiers = survey.tiers;
  if (tiers.size() > kMostTiersShown) tiers[kMostTiersShown - 1] = "other tiers";
  Cost total;
  for (const Cost& cost : account.costs) total += cost;
  const auto by = [&](const auto& heading_of) { return rows(survey, account, heading_of); };
  return {{"bins", kBins},
          {"rows", kRowsKept},
          {"classes", stack(account.classes, kLifetimeNames)},
          {"tiers", stack(account.tiers, tiers)},
          {"capacity", stack(account.capacity, std::array{"room in DRAM"}).front()},
          {"read", series(account.read.rates())},
          {"written", series(account.written.rates())},
          {"stalled", series(account.stalled.rates())},
          {"byte_seconds", total.held},
          {"layers", by([](const Family& each) {
             return Heading{without_numbers(each.name), each.maker, class_of(each)};
           })},
          {"modules", by([](const Family& each) { return Heading{each.module, "", ""}; })},
          {"operators", by([](const Family& each) { return Heading{"", each.maker, ""}; })}};
}

}  // namespace tierline::cli::report
