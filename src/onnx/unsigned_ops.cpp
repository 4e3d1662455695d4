#include "onnx/unsigned_ops.h"

#include <onnx/onnx_pb.h>

#include <limits>

#include "onnx/graphs.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

using ::onnx::TensorProto;

constexpr int64_t highest_bit = std::numeric_limits<int64_t>::min();
constexpr int64_t lower_bits = std::numeric_limits<int64_t>::max();

/// How an op on the held values differs from the op on unsigned ones.
enum class UnsignedRule : uint8_t {
  Wraps,     ///< It has the right low bits.
  Selects,   ///< It picks among its operands by their order.
  Compares,  ///< It depends on their order, and its result is of another type.
  Divides,   ///< It is right unless the highest bit of 64 is set.
  Casts,
};

std::optional<UnsignedRule> unsignedRuleOf(const SourceNode& node) {
  using enum UnsignedRule;
  static const std::map<UnsignedRule, std::set<std::string>> ops{
      {Wraps,
       {"Abs", "Add", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CumSum", "Mul",
        "ReduceProd", "ReduceSum", "Sub", "Where"}},
      {Selects, {"Clip", "Max", "Min", "ReduceMax", "ReduceMin"}},
      {Compares, {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}},
      {Divides, {"BitShift", "Div", "Mod"}},
      {Casts, {"Cast", "CastLike"}}};
  for (const auto& [rule, names] : ops) {
    if (names.contains(node.op)) return rule;
  }
  return std::nullopt;
}

int64_t unsignedTypeOf(const Node& node, size_t input) {
  const int64_t type = node.has(input) ? node.item(input).narrow_type : 0;
  return signedTwinOf(type) != 0 ? type : 0;
}

/// The unsigned type that a cast is to, or 0.
int64_t unsignedTargetOf(const Node& cast_node) {
  if (cast_node.source.op == "CastLike") return unsignedTypeOf(cast_node, 1);
  const auto type = cast_node.required<int64_t>("to");
  return signedTwinOf(type) != 0 ? type : 0;
}

/// The one type of the operands that are unsigned, or 0.
int64_t unsignedOperandType(const Node& node) {
  return unsignedTypeOf(node, node.source.op == "Where" ? 1 : 0);
}

Value wrappedTo(int64_t type, const Value& x) {
  return type == TensorProto::UINT64 ? x : x & findNarrowType(type).value().greatest;
}

Value halved64(const Value& x) {
  return (x >> 1) & lower_bits;
}

/// Halving x first lets the signed division take it, and leaves the quotient at most 1 too small.
Value quotient64(const Value& x, const Value& divisor) {
  const auto is_at_least = [](const Value& a, const Value& b) {
    return cast((a ^ highest_bit) >= (b ^ highest_bit), DType::I64);
  };
  const Value rough = truncDivide(halved64(x), divisor) << 1;
  const Value exact = rough + is_at_least(x - rough * divisor, divisor);
  // A division by 0 gives 0, as it does for the other integers.
  return where(divisor < 0, is_at_least(x, divisor), where(divisor == 0, 0, exact));
}

Value divided64(const Node& node) {
  const Value x = node[0];
  const Value y = node[1];
  if (node.source.op == "Div") return quotient64(x, y);
  if (node.source.op == "Mod") return where(y == 0, 0, x - quotient64(x, y) * y);
  if (node.required<std::string>("direction") == "LEFT") return x << y;
  return where(y == 0, x, halved64(x) >> (y - 1));
}

Value castFromUnsigned64(const Value& x, DType dtype) {
  if (isInteger(dtype) || dtype == DType::Bool) return cast(x, dtype);
  // The bit that halving drops is kept in the lowest place, so that it still decides a tie.
  const DType wide = dtype == DType::F64 ? dtype : DType::F32;
  return cast(where(x < 0, cast(halved64(x) | (x & 1), wide) * 2, cast(x, wide)), dtype);
}

Value castToUnsigned(const Value& x, int64_t type) {
  const DType holder = findNarrowType(type).value().holder;
  if (type != TensorProto::UINT64 || isInteger(x.dtype()) || x.dtype() == DType::Bool)
    return wrappedTo(type, cast(x, holder));
  constexpr double half_range = 0x1p63;
  const Value real = widened(x);
  return where(real >= half_range, cast(real - half_range, holder) ^ highest_bit,
               cast(real, holder));
}

/// Flipping the highest bit maps the order of uint64 to that of i64.
std::vector<Value> inSignedOrder(
    const Node& node, const std::function<std::vector<Value>(const Node&)>& translate_signed) {
  std::vector<Item> operands(node.inputCount());
  std::vector<Item*> inputs(node.inputCount());
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (!node.has(input)) continue;
    operands[input] = unsignedTypeOf(node, input) != 0 ? Item{.value = node[input] ^ highest_bit}
                                                       : node.item(input);
    inputs[input] = &operands[input];
  }
  return translate_signed(node.withInputs(inputs));
}

void renameValue(Names& names, const std::string& from, const std::string& to) {
  std::ranges::replace(names, from, to);
}

}  // namespace

int64_t signedTwinOf(int64_t type) {
  switch (type) {
    case TensorProto::UINT16: return TensorProto::INT16;
    case TensorProto::UINT32: return TensorProto::INT32;
    case TensorProto::UINT64: return TensorProto::INT64;
    default: return 0;
  }
}

void crossAsSigned(SourceGraph& graph, const std::string& name, int64_t type) {
  const std::string inner = scoped(name, "unsigned");
  for (SourceNode& node : graph.nodes) {
    renameValue(node.inputs, name, inner);
    renameValue(node.outputs, name, inner);
  }
  const bool is_input = std::ranges::find(graph.inputs, name) != graph.inputs.end();
  graph.nodes.push_back({.op = "Cast",
                         .label = fmt::format("{} '{}'", is_input ? "input" : "output", name),
                         .inputs = {is_input ? name : inner},
                         .outputs = {is_input ? inner : name},
                         .attributes = {{"to", is_input ? type : signedTwinOf(type)}}});
}

std::optional<int64_t> typeOfUnsignedOp(const Node& node) {
  const std::optional<UnsignedRule> rule = unsignedRuleOf(node.source);
  if (!rule) return std::nullopt;
  if (rule == UnsignedRule::Casts && unsignedTargetOf(node) != 0) return unsignedTargetOf(node);
  const int64_t type = unsignedOperandType(node);
  if (type == 0) return std::nullopt;
  return rule == UnsignedRule::Casts || rule == UnsignedRule::Compares ? 0 : type;
}

std::vector<Value> translateUnsigned(
    const Node& node, const std::function<std::vector<Value>(const Node&)>& translate_signed) {
  const int64_t type = unsignedOperandType(node);
  const bool is_64_bits = type == TensorProto::UINT64;
  switch (unsignedRuleOf(node.source).value()) {
    case UnsignedRule::Wraps:
      return {node.source.op == "Abs" ? node[0] : wrappedTo(type, translate_signed(node)[0])};
    case UnsignedRule::Selects:
      // An empty reduction gives an end of the holder's range, whose low bits are those of ours.
      return {is_64_bits ? inSignedOrder(node, translate_signed)[0] ^ highest_bit
                         : wrappedTo(type, translate_signed(node)[0])};
    case UnsignedRule::Compares:
      return is_64_bits ? inSignedOrder(node, translate_signed) : translate_signed(node);
    case UnsignedRule::Divides:
      return {is_64_bits ? divided64(node) : wrappedTo(type, translate_signed(node)[0])};
    case UnsignedRule::Casts: break;
  }
  if (const int64_t target = unsignedTargetOf(node)) return {castToUnsigned(node[0], target)};
  const Value as_signed = translate_signed(node)[0];
  return {is_64_bits ? castFromUnsigned64(node[0], as_signed.dtype()) : as_signed};
}

}  // namespace fusewright::onnx
