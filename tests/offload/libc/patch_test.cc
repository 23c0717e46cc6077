#include "tierline/offload/libc/patch.h"

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <unistd.h>

namespace tierline::libc {
namespace {

pid_t pretend_parent() { return -7; }

const int kInThisProgram = 0;

TEST(Redirect, SendsAnObjectsCallsToTheReplacement) {
  void* original = dlsym(RTLD_NEXT, "getppid");
  void* replacement = reinterpret_cast<void*>(&pretend_parent);
  ASSERT_GE(getppid(), 0);

  EXPECT_GE(tierline_redirect(&kInThisProgram, "getppid", replacement), 1U);
  EXPECT_EQ(getppid(), -7);
  EXPECT_EQ(tierline_redirect(&kInThisProgram, "getppid", replacement), 0U);

  EXPECT_GE(tierline_redirect(&kInThisProgram, "getppid", original), 1U);
  EXPECT_GE(getppid(), 0);
}

TEST(Redirect, LeavesOtherObjectsAndSymbolsAlone) {
  void* replacement = reinterpret_cast<void*>(&pretend_parent);
  const int in_no_object = 0;
  EXPECT_EQ(tierline_redirect(&in_no_object, "getppid", replacement), 0U);
  EXPECT_EQ(tierline_redirect(dlsym(RTLD_NEXT, "getppid"), "getppid", replacement), 0U);
  EXPECT_EQ(tierline_redirect(&kInThisProgram, "getpp", replacement), 0U);
  EXPECT_GE(getppid(), 0);
}

}  // namespace
}  // namespace tierline::libc
