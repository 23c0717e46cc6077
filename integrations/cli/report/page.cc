#include "page.h"

namespace tierline::cli::report {
namespace {

// clang-format off
constexpr unsigned char kMarkup[] = {
#embed "page.html"
};
constexpr unsigned char kStyle[] = {
#embed "page.css"
};
constexpr unsigned char kScript[] = {
#embed "page.js" suffix(,)
#embed "timeline.js" suffix(,)
#embed "curve.js" suffix(,)
#embed "costs.js"
};
// clang-format on

}  // namespace

std::string page(const boost::json::object& figures) {
  // Without a '<', nothing can end the element that holds them, or start a comment in it.
  std::string data;
  for (const char each : boost::json::serialize(figures)) {
    data += each == '<' ? std::string_view("\\u003c") : std::string_view(&each, 1);
  }
  std::string text = std::string(kPageSignature).append_range(kMarkup);
  const auto fill = [&](std::string_view mark, const auto& with) {
    const auto at = text.begin() + static_cast<std::ptrdiff_t>(text.find(mark));
    text.replace_with_range(at, at + std::ssize(mark), with);
  };
  fill("/* page.css */", kStyle);
  fill("/* page.js */", kScript);
  fill("/* figures */", data);
  return text;
}

}  // namespace tierline::cli::report
