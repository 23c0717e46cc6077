// The report as one HTML file that needs nothing else.
#pragma once

#include <boost/json.hpp>
#include <string>
#include <string_view>

namespace tierline::cli::report {

// Every page starts so.
inline constexpr std::string_view kPageSignature = "<!doctype html>\n<!-- tierline report -->\n";

std::string page(const boost::json::object& figures);

}  // namespace tierline::cli::report
