#include "ops/casts.h"

#include <limits>

#include "ir/type_rules.h"
#include "ops/operands.h"
#include "support/error.h"

namespace fusewright {
namespace {

/// Builds one conversion from primitive casts. `host_scalar` says whether its result is one.
class Converter {
 public:
  Converter(GraphBuilder& builder, bool host_scalar) : builder_(builder), host_(host_scalar) {}

  Value to(const Value& x, DType dtype) const {
    const DType from = x.dtype();
    const bool is_node = GraphBuilder::nodeOf(x) != nullptr;
    // This also rejects a value of another builder, which the constant below would let through.
    Value source = is_node ? builder_.adopt(x) : x;
    if (from == dtype && isHostScalar(x) == host_) return builder_.adopt(source);
    if (const std::optional<Scalar> number = GraphBuilder::constantOf(source))
      return builder_.addConstant(castScalar(*number, computeTypeOf(dtype)), dtype, host_);
    if (!is_node) source = builder_.adopt(source);

    if (from == dtype) return clone(source);
    if (isComplex(dtype)) return toComplex(source, componentOf(dtype));
    if (isComplex(from)) return fromComplex(source, dtype);
    if (!isPrimitiveCast(from, dtype)) return to(to(source, DType::F32), dtype);
    Node node = nodeFrom(NodeKind::Elementwise, source, source.shape());
    node.op = Op::Cast;
    node.dtype = dtype;
    node.host_scalar = host_;
    return builder_.add(std::move(node));
  }

 private:
  Value toComplex(const Value& x, DType component) const {
    const Value real_part = to(real(x), component);
    const Value imaginary_part = to(isComplex(x.dtype()) ? imag(x) : 0.0, component);
    return complex(real_part, imaginary_part);
  }

  Value fromComplex(const Value& x, DType dtype) const {
    const Value real_part = to(real(x), dtype);
    return dtype == DType::Bool ? real_part | to(imag(x), dtype) : real_part;
  }

  GraphBuilder& builder_;
  bool host_;
};

}  // namespace

Value convert(GraphBuilder& builder, const Value& x, DType dtype) {
  return Converter(builder, isHostScalar(x) && isHostDType(dtype)).to(x, dtype);
}

Value convert(const Value& x, DType dtype) {
  return convert(GraphBuilder::of(x), x, dtype);
}

Value castToTensor(GraphBuilder& builder, const Value& x, DType dtype) {
  return Converter(builder, false).to(x, dtype);
}

Value cast(const Value& x, DType dtype) {
  return castToTensor(GraphBuilder::of(x), x, dtype);
}

Value bitcast(const Value& x, DType dtype) {
  if (!isPrimitiveBitcast(x.dtype(), dtype))
    throwUserError(
        "bitcast cannot turn {} into {}; it takes integers or floats of one size, from 1 to 8 "
        "bytes",
        dtypeName(x.dtype()), dtypeName(dtype));
  Value tensor = cast(x, x.dtype());
  if (dtype == x.dtype()) return tensor;
  Node node = nodeFrom(NodeKind::Elementwise, tensor, tensor.shape());
  node.op = Op::Bitcast;
  node.dtype = dtype;
  return GraphBuilder::of(x).add(std::move(node));
}

Value hostCast(const Value& x, DType dtype) {
  if (!isHostScalar(x))
    throwUserError("{} is a tensor, so it cannot become a host scalar; use {}(...)", labelOf(x),
                   dtypeName(dtype));
  if (!isHostDType(dtype))
    throwUserError("a host scalar cannot be {}; use bool, i64, f64 or c128", dtypeName(dtype));
  return convert(x, dtype);
}

double largestFinite(DType dtype) {
  switch (dtype) {
    case DType::F8E4M3: return 448.0;
    case DType::F8E5M2: return 57344.0;
    case DType::F8E8M0: return 0x1p127;
    case DType::F4E2M1: return 6.0;
    case DType::F6E2M3: return 7.5;
    case DType::F6E3M2: return 28.0;
    case DType::I4: return 7.0;
    case DType::U4: return 15.0;
    case DType::F16: return 65504.0;
    case DType::BF16: return 0x1.fep127;
    case DType::F32: return std::numeric_limits<float>::max();
    case DType::F64: return std::numeric_limits<double>::max();
    default: FW_BUG("{} is no float", dtypeName(dtype));
  }
}

Value saturatingCast(const Value& x, DType dtype) {
  if (!isFloat(dtype))
    throwUserError("a saturating cast gives floats, not {}; clamp, then cast", dtypeName(dtype));
  if (isPacked(dtype)) return cast(x, dtype);
  const bool needs_f64 = dtype == DType::F64 || x.dtype() == DType::F64;
  const Value wide = cast(x, needs_f64 ? DType::F64 : DType::F32);
  return cast(clamp(wide, -largestFinite(dtype), largestFinite(dtype)), dtype);
}

}  // namespace fusewright
