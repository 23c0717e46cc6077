// Compiled for AVX2, and so free of inline functions that another file could come to share.
#define XXH_INLINE_ALL
#include <xxhash.h>

namespace tierline {

XXH64_hash_t checksum_avx2(const void* bytes, size_t size) { return XXH3_64bits(bytes, size); }

}  // namespace tierline
