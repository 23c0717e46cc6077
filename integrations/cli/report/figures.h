// A report's figures as JSON. docs/report.md lists those of the summary.
#pragma once

#include <boost/json.hpp>
#include <optional>

#include "account.h"
#include "tierline/offload/simulator/curve.h"

namespace tierline::cli::report {

boost::json::object summary(const Survey& survey, const Account& account,
                            const std::optional<Curve>& curve);

// What only the page needs: the charts' bins, and the costs grouped in other ways.
boost::json::object details(const Survey& survey, const Account& account);

}  // namespace tierline::cli::report
