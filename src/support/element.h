// The C++ type of each dtype, and the Cast op on the host.
#pragma once

#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "fusewright/dtype.h"
#include "support/error.h"
#include "support/narrow_float.h"
#include "support/tiny_numbers.h"

namespace fusewright {

template <class T>
constexpr bool is_complex =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

template <class T>
constexpr bool is_narrow_float = std::is_class_v<T> && !is_complex<T>;

/// Calls `visitor` with a zero of the dtype's C++ type.
template <class Visitor>
auto visitDType(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Bool: return visitor(bool{});
    case DType::I8: return visitor(int8_t{});
    case DType::U8: return visitor(uint8_t{});
    case DType::I16: return visitor(int16_t{});
    case DType::I32: return visitor(int32_t{});
    case DType::I64: return visitor(int64_t{});
    case DType::F16: return visitor(Float16{});
    case DType::BF16: return visitor(BFloat16{});
    case DType::F32: return visitor(float{});
    case DType::F64: return visitor(double{});
    case DType::C64: return visitor(std::complex<float>{});
    case DType::C128: return visitor(std::complex<double>{});
    case DType::F8E4M3: return visitor(Float8E4M3{});
    case DType::F8E5M2: return visitor(Float8E5M2{});
    case DType::F8E8M0: return visitor(Float8E8M0{});
    case DType::F4E2M1: return visitor(Float4E2M1{});
    case DType::F6E2M3: return visitor(Float6E2M3{});
    case DType::F6E3M2: return visitor(Float6E3M2{});
    case DType::I4: return visitor(Int4{});
    case DType::U4: return visitor(UInt4{});
  }
  FW_BUG("no dtype has the number {}", static_cast<int>(dtype));
}

/// Truncates and saturates, as the GPU's conversion does. NaN gives 0.
template <class Integer>
Integer saturatingTruncate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<Integer>(value);
}

/// Converts one element as the Cast op does. docs/numbers.md has the rules.
template <class To, class From>
To castElement(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_narrow_float<From>) {
    return castElement<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (is_complex<To> && is_complex<From>) {
    return To(value);
  } else if constexpr (is_complex<To>) {
    return To(castElement<typename To::value_type>(value));
  } else if constexpr (is_complex<From>) {
    return castElement<To>(value.real());
  } else if constexpr (is_narrow_float<To>) {
    return To(castElement<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Saturated = std::conditional_t<sizeof(To) == 8, int64_t, int32_t>;
    return static_cast<To>(saturatingTruncate<Saturated>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace fusewright
