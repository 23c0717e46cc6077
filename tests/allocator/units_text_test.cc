#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <utility>

#include "tierline/allocator/units.h"

namespace tierline {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(SizeText, BareAndBinaryUnitsArePowersOfTwo) {
  for (const char* text :
       {"2G", "2g", "2GiB", "2Gi", "2 gib", " 2G\n", "2.0G", "2.G", "2048M", "2147483648"}) {
    EXPECT_EQ(Bytes::parse(text), GiB(2)) << text;
  }
  EXPECT_EQ(Bytes::parse(".5T"), GiB(512));
  EXPECT_EQ(Bytes::parse("1.5k"), Bytes(1536));
}

TEST(SizeText, UnitsThatEndInBAreExactPowersOfTen) {
  EXPECT_EQ(Bytes::parse("2 GB").count(), 2'000'000'000);
  EXPECT_EQ(Bytes::parse("4.1gb").count(), 4'100'000'000);
  EXPECT_EQ(Bytes::parse("7B").count(), 7);
}

TEST(SizeText, APercentageIsOfTheWhole) {
  EXPECT_EQ(Bytes::parse("12.5 %", GiB(8)), GiB(1));
  EXPECT_EQ(Bytes::parse("100%", GiB(8)), GiB(8));
  EXPECT_THAT([] { Bytes::parse("100.1%", GiB(8)); }, ThrowsMessage<Error>(HasSubstr("100%")));
  EXPECT_THAT([] { Bytes::parse("50%"); }, ThrowsMessage<Error>(HasSubstr("percentage")));
}

TEST(SizeText, ARefusalQuotesTheTextAndNamesTheCause) {
  for (const auto& [text, cause] :
       {std::pair{"", "a number and a unit"},
        {"G", "a number and a unit"},
        {".G", "a number and a unit"},
        {"2X", "a number and a unit"},
        {"2GG", "a number and a unit"},
        {"1.2.3G", "a number and a unit"},
        {"2 000M", "a number and a unit"},
        {"-2G", "negative"},
        {"1,500M", "comma"},
        {"9000P", "too large"},
        {"9999999999999999999999999999999999999999999P", "too large"}}) {
    EXPECT_THAT([typed = text] { Bytes::parse(typed); },
                ThrowsMessage<Error>(AllOf(HasSubstr(text), HasSubstr(cause))));
  }
}

TEST(SizeText, PrintsInTheLargestUnitThatFits) {
  EXPECT_EQ(Bytes(1023).str(), "1023 B");
  EXPECT_EQ(MiB(1536).str(), "1.50 GiB");
  EXPECT_EQ(MiB(-3).str(), "-3.00 MiB");
  EXPECT_EQ((GiB(1) - Bytes(1)).str(), "1.00 GiB");
}

TEST(SizeText, WhatIsPrintedReadsBackToItsPrecision) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 1000; ++i) {
    const Bytes size(static_cast<std::int64_t>(random() >> (3 + (i % 60))));
    EXPECT_LE(std::abs((Bytes::parse(size.str()) - size).count()), (size.count() / 199) + 1)
        << size.count();
  }
}

}  // namespace
}  // namespace tierline
