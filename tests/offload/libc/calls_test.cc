#include "tierline/offload/libc/calls.h"

#include <gtest/gtest.h>

namespace tierline::libc {
namespace {

TEST(Calls, EachNameFindsItsOwnCall) {
#define TIERLINE_CHECK(name) EXPECT_TRUE(find_call(#name) == Call::name) << #name;
  TIERLINE_CALLS(TIERLINE_CHECK)
#undef TIERLINE_CHECK
  for (const char* name : {"", "rea", "readx", "~"}) EXPECT_FALSE(find_call(name)) << name;
}

TEST(Calls, LibcDefinesEveryCallThatIsExported) {
#define TIERLINE_ENUMERATE(name) Call::name,
  for (const Call call : {TIERLINE_EXPORTED_CALLS(TIERLINE_ENUMERATE)}) {
    EXPECT_NE(next(call), nullptr) << static_cast<int>(call);
    EXPECT_NE(next(call), wrapper(call)) << static_cast<int>(call);
  }
#undef TIERLINE_ENUMERATE
}

}  // namespace
}  // namespace tierline::libc
