// The routines that a kernel calls to sort a row.
#pragma once

#include <cstdint>

namespace fusewright::cpu {

/// The symbols under which kernels call the two functions below.
constexpr const char* sort_i32_function = "fusewright_sort_i32";
constexpr const char* sort_i64_function = "fusewright_sort_i64";

/// Leaves the `kept` least of the keys at their start, in ascending order. The other places may
/// hold anything afterwards.
void sortI32(int32_t* keys, int64_t count, int64_t kept) noexcept;
void sortI64(int64_t* keys, int64_t count, int64_t kept) noexcept;

}  // namespace fusewright::cpu
