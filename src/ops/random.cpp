// Random values, all made from RandomBits.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/type_rules.h"
#include "ops/casts.h"
#include "ops/expansions.h"
#include "ops/operands.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// The bits of a float's significand, the hidden one included.
int precisionOf(DType dtype) {
  switch (dtype) {
    case DType::F8E5M2: return 3;
    case DType::F8E4M3: return 4;
    case DType::BF16: return 8;
    case DType::F16: return 11;
    case DType::F32: return 24;
    default: return 53;
  }
}

/// The narrowest dtype of RandomBits that has `bits` bits besides its sign.
DType signedIntegerFor(int bits) {
  if (bits < 16) return DType::I16;
  return bits < 32 ? DType::I32 : DType::I64;
}

void checkRandomFloat(std::string_view op, DType dtype) {
  if (!isFloat(dtype) || isQuantized(dtype))
    throwUserError("{} gives floats, not {}; use a float dtype, or random_bits", op,
                   dtypeName(dtype));
}

void checkProbability(const Value& p) {
  if (!isHostScalar(p) || isComplex(p.dtype()))
    throwUserError("the probability of dropout cannot be {}; use a real host scalar", labelOf(p));
  const std::optional<Scalar> number = GraphBuilder::constantOf(p);
  if (!number) return;
  const double value = std::get<double>(castScalar(*number, DType::F64));
  if (std::isnan(value) || value < 0 || value > 1)
    throwUserError("the probability of dropout is {}; use one from 0 to 1", value);
}

/// Whether 16 random bits give the chances of a drop and of a keep to within a thousandth of each.
/// One Philox call then serves 8 elements, and not 4.
bool fits16Bits(const Value& p) {
  const std::optional<Scalar> number = GraphBuilder::constantOf(p);
  if (!number) return false;
  const double chance = std::get<double>(castScalar(*number, DType::F64));
  const double rounded = std::round(chance * 65536) / 65536;
  return std::abs(rounded - chance) <= std::min(chance, 1 - chance) / 1000;
}

}  // namespace

Value FusionBuilder::randomBits(const Shape& shape, DType dtype, std::optional<int> stream) {
  return GraphBuilder::of(*this).addRandomBits(shape, dtype, stream);
}

Value FusionBuilder::rand(const Shape& shape, DType dtype) {
  checkRandomFloat("rand", dtype);
  // With no more bits than the dtype holds, nothing is rounded, so nothing can round up to 1.
  const int precision = precisionOf(dtype);
  const DType bits_type = signedIntegerFor(precision);
  const Value numerator = randomBits(shape, bits_type) & ((int64_t{1} << precision) - 1);
  return cast(cast(numerator, computeTypeOf(dtype)) * std::ldexp(1.0, -precision), dtype);
}

Value FusionBuilder::randn(const Shape& shape, DType dtype) {
  checkRandomFloat("randn", dtype);
  // Box and Muller's transform. 1 - rand is never 0, so the logarithm is finite.
  const Value radius = sqrt(log(1 - rand(shape, computeTypeOf(dtype))) * -2);
  const Value turn = rand(shape, computeTypeOf(dtype));
  return cast(radius * cos(turn * (2 * std::numbers::pi)), dtype);
}

Value dropout(const Value& x, const Value& p) {
  checkFloat("dropout", x);
  checkProbability(p);
  GraphBuilder& builder = GraphBuilder::of({x, p});
  const Value chance = clamp(convert(builder, p, DType::F64), 0, 1);
  const Value scale = where(chance == 1, 0, 1 / (1 - chance));

  const DType bits_type = fits16Bits(p) ? DType::I16 : DType::I32;
  const double outcomes = std::ldexp(1.0, bitsOf(bits_type));
  // For p = 1 the threshold saturates, and the scale of 0 drops what it lets through.
  const Value threshold = cast(round(chance * outcomes) - outcomes / 2, DType::I32);
  const Value bits = cast(builder.addRandomBits(x.shape(), bits_type), DType::I32);
  const Widened w({cast(x, x.dtype()), scale}, x.dtype());
  // A product, as in PyTorch: a dropped NaN stays NaN.
  return w.round(w[0] * where(bits >= threshold, w[1], 0));
}

}  // namespace fusewright
