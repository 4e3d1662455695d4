// Arithmetic, comparisons, casts and activations.
#include <cmath>
#include <numeric>

#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

using Unary = Value (*)(const Value&);
using Binary = Value (*)(const Value&, const Value&);

std::vector<Value> operandsOfOneType(const Node& node) {
  std::vector<Value> operands = node.all();
  for (const Value& operand : operands)
    require(operand.dtype() == operands[0].dtype(), "its inputs differ in their type");
  return operands;
}

void addPlainOps(OpTable& ops) {
  const std::map<std::string, Unary> unary{{"Abs", abs},
                                           {"Acos", acos},
                                           {"Acosh", acosh},
                                           {"Asin", asin},
                                           {"Asinh", asinh},
                                           {"Atan", atan},
                                           {"Atanh", atanh},
                                           {"BitwiseNot", bitwiseNot},
                                           {"Ceil", ceil},
                                           {"Cos", cos},
                                           {"Cosh", cosh},
                                           {"Erf", erf},
                                           {"Exp", exp},
                                           {"Expm1", expm1},
                                           {"Floor", floor},
                                           {"HardSwish", hardswish},
                                           {"IsNaN", isNan},
                                           {"Log", log},
                                           {"Log1p", log1p},
                                           {"Mish", mish},
                                           {"Neg", neg},
                                           {"Not", logicalNot},
                                           {"Reciprocal", reciprocal},
                                           {"Relu", relu},
                                           {"Round", round},
                                           {"Sigmoid", sigmoid},
                                           {"Sin", sin},
                                           {"Sinh", sinh},
                                           {"Softsign", softsign},
                                           {"Sqrt", sqrt},
                                           {"Tan", tan},
                                           {"Tanh", tanh}};
  for (const auto& [name, function] : unary)
    ops[name] = [function](const Node& node) { return function(node[0]); };

  // Max and Min take any number of operands.
  const std::map<std::string, Binary> binary{{"Add", add},
                                             {"And", logicalAnd},
                                             {"BitwiseAnd", bitwiseAnd},
                                             {"BitwiseOr", bitwiseOr},
                                             {"BitwiseXor", bitwiseXor},
                                             {"Equal", eq},
                                             {"Greater", gt},
                                             {"GreaterOrEqual", ge},
                                             {"Less", lt},
                                             {"LessOrEqual", le},
                                             {"Max", maximum},
                                             {"Min", minimum},
                                             {"Mul", mul},
                                             {"Or", logicalOr},
                                             {"Sub", sub},
                                             {"Xor", logicalXor}};
  for (const auto& [name, function] : binary) {
    ops[name] = [function](const Node& node) {
      const std::vector<Value> operands = operandsOfOneType(node);
      return std::accumulate(operands.begin() + 1, operands.end(), operands[0], function);
    };
  }
}

GeluApproximation approximationOf(const Node& node) {
  const std::string name = node.text("approximate", "none");
  require(name == "none" || name == "tanh", "its approximation must be none or tanh");
  return name == "tanh" ? GeluApproximation::Tanh : GeluApproximation::None;
}

/// The input that a gated activation multiplies by its gate, which has the same shape.
Value gatedInput(const Node& node) {
  return widened(broadcast(node[1], node.shape(0)));
}

void addActivations(OpTable& ops) {
  const auto add = [&](const std::string& name, Value (*formula)(const Node&, const Value&)) {
    ops[name] = [formula](const Node& node) {
      return cast(formula(node, widened(node[0])), node[0].dtype());
    };
  };
  add("Celu", [](const Node& node, const Value& x) {
    const double alpha = node.real("alpha", 1);
    return where(x > 0, x, alpha * expm1(x / alpha));
  });
  add("Elu", [](const Node& node, const Value& x) { return elu(x, node.real("alpha", 1)); });
  add("HardSigmoid", [](const Node& node, const Value& x) {
    return clamp(x * node.real("alpha", 0.2) + node.real("beta", 0.5), 0, 1);
  });
  add("LeakyRelu",
      [](const Node& node, const Value& x) { return leakyRelu(x, node.real("alpha", 0.01)); });
  add("PRelu", [](const Node& node, const Value& x) { return where(x < 0, x * node[1], x); });
  add("Selu", [](const Node& node, const Value& x) {
    return node.real("gamma", 1.05070102214813232421875) *
           elu(x, node.real("alpha", 1.67326319217681884765625));
  });
  add("Shrink", [](const Node& node, const Value& given) {
    const Value x = asFloat(given);
    return where(abs(x) > node.real("lambd", 0.5), x - sign(x) * node.real("bias", 0), 0);
  });
  add("Softplus", [](const Node&, const Value& x) { return logaddexp(x, 0); });
  add("Swish",
      [](const Node& node, const Value& x) { return x * sigmoid(x * node.real("alpha", 1)); });
  add("ThresholdedRelu",
      [](const Node& node, const Value& x) { return where(x > node.real("alpha", 1), x, 0); });
  add("Gelu", [](const Node& node, const Value& x) { return gelu(x, approximationOf(node)); });
  add("GeGLU", [](const Node& node, const Value& x) {
    return gelu(x, approximationOf(node)) * gatedInput(node);
  });
  add("SwiGLU", [](const Node& node, const Value& x) {
    return x * sigmoid(x * node.real("alpha", 1)) * gatedInput(node);
  });
}

Value castTo(const Node& node, DType dtype) {
  const bool is_fp8 = dtype == DType::F8E4M3 || dtype == DType::F8E5M2;
  return is_fp8 && node.flag("saturate", true) ? saturatingCast(node[0], dtype)
                                               : cast(node[0], dtype);
}

/// The sum of all the inputs, before it is rounded to their type.
Value wideSum(const Node& node) {
  std::vector<Value> terms = operandsOfOneType(node);
  for (Value& term : terms) term = widened(term);
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0], add);
}

/// An integer to a float power, in f64. The caller truncates it, so a whole power must be exact,
/// and not just below its value as the result of `pow` may be.
Value integerToFloatPower(const Value& base, const Value& exponent) {
  constexpr double least_inexact_integer = 0x1p53;
  constexpr double max_error_of_pow = 0x1p-51;
  const Value power = cast(exponent, DType::F64);
  const Value rough = pow(cast(base, DType::F64), power);
  const Value is_product =
      (power >= 0) & (power == trunc(power)) & (power < 64) & (abs(rough) < least_inexact_integer);
  const Value product = pow(cast(base, DType::I64), cast(power, DType::I64));
  const Value is_whole = abs(rough - round(rough)) <= abs(rough) * max_error_of_pow;
  return where(is_product, cast(product, DType::F64), where(is_whole, round(rough), rough));
}

/// The exponent may have another type than the base, and is not rounded to the base's.
Value widePower(const Node& node) {
  const Value base = widened(node[0]);
  const DType exponent_type = node.item(1).dtype();
  if (isInteger(base.dtype())) {
    if (!isInteger(exponent_type)) return integerToFloatPower(base, node[1]);
    return pow(cast(base, DType::I64), cast(node[1], DType::I64));
  }
  // The builder has shortcuts for a literal, such as a square. It may round the literal to f32, and
  // its roots differ from a power at -inf.
  const std::optional<Constant>& known = node.item(1).constant;
  if (known && known->shape().empty()) {
    const double literal = node.real(1);
    if (std::trunc(static_cast<float>(literal)) == literal) return pow(base, literal);
  }
  const bool fits_f32 = exponent_type == DType::F32 || elementBytes(exponent_type) < 4;
  const DType dtype = fits_f32 ? base.dtype() : DType::F64;
  return pow(cast(base, dtype), cast(node[1], dtype));
}

/// The builder's sign of NaN is 0, as PyTorch's is.
Value signOrNan(const Node& node) {
  const Value x = node[0];
  return isInteger(x.dtype()) ? sign(x) : where(isNan(x), x, sign(x));
}

Value isInfinite(const Node& node) {
  const Value x = widened(node[0]);
  return isInf(x) &
         where(x < 0, node.flag("detect_negative", true), node.flag("detect_positive", true));
}

std::vector<Value> inferenceDropout(const Node& node) {
  if (node.has(2) && node.real(2) != 0 && (!node.has(1) || node.real(1) != 0))
    throwUnsupported("dropout in training");
  const DType mask_type = node.opset < 10 ? node[0].dtype() : DType::Bool;
  return {node[0], node.builder.full(node[0].shape(), true, mask_type)};
}

Value clip(const Node& node) {
  // Before opset 11 the bounds are attributes.
  const auto bound = [&](const char* name, size_t input) {
    const std::optional<double> given = node.find<double>(name);
    return given ? OptionalValue(*given) : node.optional(input);
  };
  const OptionalValue low = bound("min", 1);
  const OptionalValue high = bound("max", 2);
  return low || high ? clamp(node[0], low, high) : node[0];
}

}  // namespace

void addElementwiseOps(OpTable& ops) {
  addPlainOps(ops);
  addActivations(ops);
  ops["BitCast"] = [](const Node& node) {
    const DType dtype = dtypeFor(node.required<int64_t>("to"));
    // A bool is a byte that is 0 or 1.
    const Value x = node[0].dtype() == DType::Bool ? cast(node[0], DType::U8) : node[0];
    return dtype == DType::Bool ? bitcast(x, DType::U8) != 0 : bitcast(x, dtype);
  };
  ops["BitShift"] = [](const Node& node) {
    return node.required<std::string>("direction") == "LEFT" ? node[0] << node[1]
                                                             : node[0] >> node[1];
  };
  ops["Cast"] = [](const Node& node) {
    return castTo(node, dtypeFor(node.required<int64_t>("to")));
  };
  ops["CastLike"] = [](const Node& node) { return castTo(node, node[1].dtype()); };
  ops["Clip"] = clip;
  ops["Div"] = [](const Node& node) {
    return isInteger(node[0].dtype()) ? truncDivide(node[0], node[1]) : node[0] / node[1];
  };
  ops["Dropout"] = inferenceDropout;
  ops["IsInf"] = isInfinite;
  ops["Mean"] = [](const Node& node) {
    return cast(wideSum(node) / static_cast<double>(node.inputCount()), node[0].dtype());
  };
  ops["Mod"] = [](const Node& node) {
    return node.flag("fmod") ? fmod(node[0], node[1]) : node[0] % node[1];
  };
  ops["Pow"] = [](const Node& node) { return cast(widePower(node), node[0].dtype()); };
  ops["Sign"] = signOrNan;
  ops["Sum"] = [](const Node& node) { return cast(wideSum(node), node[0].dtype()); };
  ops["Where"] = [](const Node& node) { return where(node[0], node[1], node[2]); };
}

}  // namespace fusewright::onnx
