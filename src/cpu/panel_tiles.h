// The tiles that the built-in kernels for products keep in registers: their shape and accesses.
#pragma once

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstdint>

namespace fusewright::cpu {

/// The columns of a tile, and of a panel (panels.h). Their sums fill two AVX2 registers.
constexpr int panel_columns = 16;

/// The rows of the next tile, if `rest` are left. A tile of few rows has too few accumulators
/// to hide the latency of a multiply-add, so the last two tiles share their rows equally.
constexpr int64_t nextTileRows(int64_t rest, int64_t max_rows) {
  return rest > max_rows && rest < 2 * max_rows ? rest / 2 : std::min(rest, max_rows);
}

#ifdef __x86_64__
/// An unaligned load of 32 bytes, as any vector type of that size.
template <class Lanes = __m256i>
[[gnu::target("avx2")]] Lanes loadVector(const void* from) {
  return Lanes(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
}

template <class Lanes>
[[gnu::target("avx2")]] void storeVector(void* to, Lanes vector) {
  _mm256_storeu_si256(static_cast<__m256i*>(to), __m256i(vector));
}

/// The mask for a load or a store of the first `count` of 8 columns.
[[gnu::target("avx2")]] inline __m256i firstLanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int32_t>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

}  // namespace fusewright::cpu
