// XXH3's 64 bits, on the widest vectors that the processor has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tierline {

using Checksum = std::uint64_t;

Checksum checksum(std::span<const std::byte> bytes);
inline Checksum checksum(std::string_view text) { return checksum(std::as_bytes(std::span(text))); }

}  // namespace tierline
