// Arithmetic, comparisons, casts and activations.
#include <numeric>

#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

using Unary = Value (*)(const Value&);
using Binary = Value (*)(const Value&, const Value&);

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
                                           {"Sign", sign},
                                           {"Sin", sin},
                                           {"Sinh", sinh},
                                           {"Softsign", softsign},
                                           {"Sqrt", sqrt},
                                           {"Tan", tan},
                                           {"Tanh", tanh}};
  for (const auto& [name, function] : unary)
    ops[name] = [function](const Node& node) { return function(node[0]); };

  // Sum, Max and Min take any number of operands.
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
                                             {"Sum", add},
                                             {"Xor", logicalXor}};
  for (const auto& [name, function] : binary) {
    ops[name] = [function](const Node& node) {
      const std::vector<Value> operands = node.all();
      for (const Value& operand : operands)
        require(operand.dtype() == operands[0].dtype(), "its inputs differ in their type");
      return std::accumulate(operands.begin() + 1, operands.end(), operands[0], function);
    };
  }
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
  add("Shrink", [](const Node& node, const Value& x) {
    return where(abs(x) > node.real("lambd", 0.5), x - sign(x) * node.real("bias", 0), 0);
  });
  add("Softplus", [](const Node&, const Value& x) { return logaddexp(x, 0); });
  add("Swish",
      [](const Node& node, const Value& x) { return x * sigmoid(x * node.real("alpha", 1)); });
  add("ThresholdedRelu",
      [](const Node& node, const Value& x) { return where(x > node.real("alpha", 1), x, 0); });
  ops["Gelu"] = [](const Node& node) {
    return gelu(node[0], node.text("approximate", "none") == "tanh" ? GeluApproximation::Tanh
                                                                    : GeluApproximation::None);
  };
}

Value castTo(const Node& node, DType dtype) {
  const bool is_fp8 = dtype == DType::F8E4M3 || dtype == DType::F8E5M2;
  return is_fp8 && node.flag("saturate", true) ? saturatingCast(node[0], dtype)
                                               : cast(node[0], dtype);
}

Value power(const Node& node) {
  const std::optional<Tensor>& exponent = node.item(1).constant;
  // The builder has shortcuts for a literal, such as a square.
  const bool is_literal = exponent && exponent->shape().empty() && !isInteger(node[0].dtype());
  return cast(pow(node[0], is_literal ? Value(node.real(1)) : node[1]), node[0].dtype());
}

Value isInfinite(const Node& node) {
  const Value x = widened(node[0]);
  return isInf(x) &
         where(x < 0, node.flag("detect_negative", true), node.flag("detect_positive", true));
}

std::vector<Value> inferenceDropout(const Node& node) {
  if (node.has(2) && node.real(2) != 0 && (!node.has(1) || node.real(1) != 0))
    throwUnsupported("dropout in training");
  return {node[0], node.builder.full(node[0].shape(), true, DType::Bool)};
}

}  // namespace

void addElementwiseOps(OpTable& ops) {
  addPlainOps(ops);
  addActivations(ops);
  ops["BitShift"] = [](const Node& node) {
    return node.required<std::string>("direction") == "LEFT" ? node[0] << node[1]
                                                             : node[0] >> node[1];
  };
  ops["Cast"] = [](const Node& node) {
    return castTo(node, dtypeFor(node.required<int64_t>("to")));
  };
  ops["CastLike"] = [](const Node& node) { return castTo(node, node[1].dtype()); };
  ops["Clip"] = [](const Node& node) {
    return node.has(1) || node.has(2) ? clamp(node[0], node.optional(1), node.optional(2))
                                      : node[0];
  };
  ops["Div"] = [](const Node& node) {
    return isInteger(node[0].dtype()) ? truncDivide(node[0], node[1]) : node[0] / node[1];
  };
  ops["Dropout"] = inferenceDropout;
  ops["IsInf"] = isInfinite;
  ops["Mean"] = [sum = ops.at("Sum")](const Node& node) {
    return sum(node).values[0] / static_cast<double>(node.inputCount());
  };
  ops["Mod"] = [](const Node& node) {
    return node.flag("fmod") ? fmod(node[0], node[1]) : node[0] % node[1];
  };
  ops["Pow"] = power;
  ops["Where"] = [](const Node& node) { return where(node[0], node[1], node[2]); };
}

}  // namespace fusewright::onnx
