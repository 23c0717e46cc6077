#include "tierline/offload/checkpoint/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tierline {

Checksum checksum_avx2(const void* bytes, std::size_t size);

Checksum checksum(std::span<const std::byte> bytes) {
  return __builtin_cpu_supports("avx2") ? checksum_avx2(bytes.data(), bytes.size())
                                        : XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace tierline
