#include "support/dtype.h"

#include <array>
#include <cstring>

#include "support/element.h"
#include "support/error.h"

namespace fusewright {
namespace {

struct DTypeInfo {
  std::string_view name;
  int bits;
  Category category;
};

constexpr std::array all_dtypes = {DType::Bool,   DType::I8,     DType::U8,     DType::I16,
                                   DType::I32,    DType::I64,    DType::F16,    DType::BF16,
                                   DType::F32,    DType::F64,    DType::C64,    DType::C128,
                                   DType::F8E4M3, DType::F8E5M2, DType::F8E8M0, DType::F4E2M1,
                                   DType::F6E2M3, DType::F6E3M2, DType::I4,     DType::U4};

/// A row for each DType, in the enum's order.
constexpr std::array<DTypeInfo, all_dtypes.size()> dtype_table = {{
    {"bool", 8, Category::Bool},    {"i8", 8, Category::Integer},
    {"u8", 8, Category::Integer},   {"i16", 16, Category::Integer},
    {"i32", 32, Category::Integer}, {"i64", 64, Category::Integer},
    {"f16", 16, Category::Float},   {"bf16", 16, Category::Float},
    {"f32", 32, Category::Float},   {"f64", 64, Category::Float},
    {"c64", 64, Category::Complex}, {"c128", 128, Category::Complex},
    {"f8e4m3", 8, Category::Float}, {"f8e5m2", 8, Category::Float},
    {"f8e8m0", 8, Category::Float}, {"f4e2m1", 4, Category::Float},
    {"f6e2m3", 6, Category::Float}, {"f6e3m2", 6, Category::Float},
    {"i4", 4, Category::Float},     {"u4", 4, Category::Float},
}};

const DTypeInfo& rowOf(DType dtype) {
  return dtype_table.at(static_cast<size_t>(dtype));
}

template <class T>
Scalar widen(T element) {
  if constexpr (std::is_same_v<T, bool>) {
    return element;
  } else if constexpr (std::is_integral_v<T>) {
    return castElement<int64_t>(element);
  } else if constexpr (is_complex<T>) {
    return castElement<std::complex<double>>(element);
  } else {
    return castElement<double>(element);
  }
}

std::array<uint64_t, 2> patternOf(const Scalar& value) {
  std::array<uint64_t, 2> bits = {};
  storeScalar(value, dtypeOf(value), bits.data());
  return bits;
}

std::string realText(double value) {
  const std::string text = fmt::format("{}", value);
  const bool reads_as_integer = text.find_first_not_of("-0123456789") == std::string::npos;
  return reads_as_integer ? text + ".0" : text;
}

}  // namespace

llvm::ArrayRef<DType> allDTypes() {
  return all_dtypes;
}

std::string_view dtypeName(DType dtype) {
  return rowOf(dtype).name;
}

std::optional<DType> dtypeFromName(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (dtypeName(dtype) == name) return dtype;
  }
  return std::nullopt;
}

int bytesOf(DType dtype) {
  return (bitsOf(dtype) + 7) / 8;
}

int bitsOf(DType dtype) {
  return rowOf(dtype).bits;
}

Category categoryOf(DType dtype) {
  return rowOf(dtype).category;
}

bool isNarrowFloat(DType dtype) {
  return categoryOf(dtype) == Category::Float && bytesOf(dtype) < 4;
}

DType dtypeOf(const Scalar& value) {
  constexpr std::array by_alternative = {DType::Bool, DType::I64, DType::F64, DType::C128};
  return by_alternative.at(value.index());
}

Scalar loadScalar(const void* from, DType dtype) {
  if (dtype == DType::Bool) return *static_cast<const uint8_t*>(from) != 0;
  return visitDType(dtype, [&](auto element) {
    std::memcpy(static_cast<void*>(&element), from, sizeof element);
    return widen(element);
  });
}

void storeScalar(const Scalar& value, DType dtype, void* to) {
  visitDType(dtype, [&]<class T>(T) {
    const T element = std::visit([](auto number) { return castElement<T>(number); }, value);
    std::memcpy(to, &element, sizeof element);
  });
}

Scalar castScalar(const Scalar& value, DType dtype) {
  std::array<std::byte, sizeof(std::complex<double>)> element = {};
  storeScalar(value, dtype, element.data());
  return loadScalar(element.data(), dtype);
}

bool sameBits(const Scalar& a, const Scalar& b) {
  return a.index() == b.index() && patternOf(a) == patternOf(b);
}

std::string scalarText(const Scalar& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<double>(&value)) return realText(*real);
  // A sum such as 1+2j would lose the sign of a zero, and could not hold an infinity.
  const auto number = std::get<std::complex<double>>(value);
  return fmt::format("complex({}, {})", realText(number.real()), realText(number.imag()));
}

}  // namespace fusewright
