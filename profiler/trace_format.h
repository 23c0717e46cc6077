// What the writer and the reader of traces share. docs/traces.md gives the format.
#pragma once

#include <boost/crc.hpp>
#include <chrono>
#include <cstdint>
#include <string_view>

#include "tierline/allocator/units.h"

namespace tierline::trace_format {

inline constexpr std::string_view kMagic = "TIERLINE TRACE\n";
inline constexpr std::chrono::microseconds kTick(1);
inline constexpr std::size_t kLongestName = 4096;

// An event's tag is kind + 4 * phase + 16 * origin. From here on, a tag is followed by a length.
enum class Tag : std::uint8_t {
  kOperator = 64,
  kTier,
  kName,
  kModule,
  kLabel,
  kPlacement,
  kStall,
  kConditions,
  kFinish,
};

// The length of a batch, the checksum of all batches up to its end, and the checksum of those two.
inline constexpr std::size_t kBatchHeader = 12;

// As zlib's: continues the checksum of the bytes that came `before`.
inline std::uint32_t crc32(std::uint32_t before, std::string_view bytes) {
  // Boost takes the remainder with its bits in the other order.
  std::uint32_t remainder = 0;
  for (unsigned bit = 0; bit < 32; ++bit) remainder = (remainder << 1) | ((~before >> bit) & 1);
  boost::crc_32_type crc(remainder);
  crc.process_bytes(bytes.data(), bytes.size());
  return crc.checksum();
}

}  // namespace tierline::trace_format
