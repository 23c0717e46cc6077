// Makes system calls fail, and catches what comes of it.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "tierline/allocator/os/seam.h"
#include "tierline/allocator/units.h"

namespace tierline {

// In force while it lives. Declare it before anything whose threads make system calls.
class ScopedSaboteur final : public os::Saboteur {
 public:
  using Rule = std::function<int(os::Call, std::size_t& size)>;

  explicit ScopedSaboteur(Rule rule) : rule_(std::move(rule)) { os::set_saboteur(this); }
  // Answers every such call in the same way.
  ScopedSaboteur(os::Call call, int answer)
      : ScopedSaboteur([=](os::Call made, std::size_t&) { return made == call ? answer : 0; }) {}
  ~ScopedSaboteur() override { os::set_saboteur(nullptr); }

  int before(os::Call call, std::size_t& size) override { return rule_(call, size); }

 private:
  Rule rule_;
};

// The message of the `Thrown` that `action` throws.
template <typename Thrown = Error>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Thrown& error) {
    return error.what();
  }
  return "nothing was thrown";
}

inline testing::AssertionResult mentions(const std::string& message, std::string_view text) {
  if (message.contains(text)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << message << "\" lacks \"" << text << '"';
}

}  // namespace tierline
