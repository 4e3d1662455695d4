// Reductions, scans and matrix products.
#include <cmath>

#include "fusewright/einsum.h"
#include "fusewright/sorting.h"
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

using Reducer = Value (*)(const Value&, const Axes&, bool);

Value reduce(const Node& node, Reducer reducer) {
  const Value x = widened(node[0]);
  const Axes axes = axesOf(node.list("axes", 1).value_or(Integers()), x.rank());
  // An op that reduces nothing still squares, or takes the logarithm.
  const bool reduces_nothing = axes.empty() && node.flag("noop_with_empty_axes");
  return cast(reduces_nothing ? reducer(unsqueeze(x, 0), {0}, false)
                              : reducer(x, axes, node.flag("keepdims", true)),
              node[0].dtype());
}

/// ReduceMax or ReduceMin. Over no elements, ONNX gives the end of the type's range and the builder
/// refuses, so an empty axis is padded with that value.
template <bool Greatest>
Value extreme(const Value& x, const Axes& axes, bool keepdim) {
  if (x.dtype() == DType::Bool) return Greatest ? any(x, axes, keepdim) : all(x, axes, keepdim);
  const Value end = endOfRange(x.dtype(), /*is_smallest=*/Greatest);
  Value filled = x;
  for (const int axis : axes.empty() ? axesBetween(0, x.rank()) : axes) {
    if (x.shape()[axis] == 0) filled = pad(filled, axis, 0, 1, end);
  }
  return Greatest ? amax(filled, axes, keepdim) : amin(filled, axes, keepdim);
}

void addReducers(OpTable& ops) {
  const std::map<std::string, Reducer> reducers{
      {"ReduceL1",
       [](const Value& x, const Axes& axes, bool keep) { return sum(abs(x), axes, keep); }},
      {"ReduceL2", [](const Value& x, const Axes& axes,
                      bool keep) { return sqrt(sum(square(asFloat(x)), axes, keep)); }},
      {"ReduceLogSum", [](const Value& x, const Axes& axes,
                          bool keep) { return log(sum(asFloat(x), axes, keep)); }},
      {"ReduceLogSumExp", [](const Value& x, const Axes& axes,
                             bool keep) { return logsumexp(asFloat(x), axes, keep); }},
      {"ReduceMax", extreme<true>},
      {"ReduceMean",
       [](const Value& x, const Axes& axes, bool keep) { return mean(asFloat(x), axes, keep); }},
      {"ReduceMin", extreme<false>},
      {"ReduceProd", prod},
      {"ReduceSum", sum},
      {"ReduceSumSquare",
       [](const Value& x, const Axes& axes, bool keep) { return sum(square(x), axes, keep); }}};
  for (const auto& [name, reducer] : reducers)
    ops[name] = [reducer](const Node& node) { return reduce(node, reducer); };
}

Value position(const Node& node, Value (*find)(const Value&, std::optional<int>, bool)) {
  const int axis = node.axis(0);
  const bool keepdim = node.flag("keepdims", true);
  if (!node.flag("select_last_index")) return find(node[0], axis, keepdim);
  return Value(node[0].shape()[axis] - 1) - find(flip(node[0], {axis}), axis, keepdim);
}

Value scan(const Node& node, Value (*scanner)(const Value&, int), int identity) {
  const Value x = node[0];
  const Integers given = node.integers(1);
  require(given.size() == 1, "it takes one axis");
  const int axis = axisOf(given[0], x.rank());
  const auto in_scan_order = [&](const Value& y) {
    return node.flag("reverse") ? flip(y, {axis}) : y;
  };
  Value terms = in_scan_order(x);
  // An exclusive scan is the inclusive one of the terms shifted by one position.
  if (node.flag("exclusive"))
    terms = narrow(pad(terms, axis, 1, 0, identity), axis, 0, x.shape()[axis]);
  return in_scan_order(cast(scanner(terms, axis), x.dtype()));
}

/// The results are always sorted, which a node that does not ask for that allows too.
std::vector<Value> topK(const Node& node) {
  const Shape k = node.opset < 10 ? Shape{node.required<int64_t>("k")} : node.extents(1);
  require(k.size() == 1, "it takes one K");
  const auto [values, positions] = topk(node[0], k[0], node.axis(-1), node.flag("largest", true));
  return {values, positions};
}

/// Whether x varies only along its last axis.
bool isOneRow(const Value& x) {
  return x.rank() == 0 || productOf(extentsBetween(x, 0, x.rank() - 1)) == 1;
}

Value gemm(const Node& node) {
  const auto operand = [&](size_t input, const char* flag) {
    return node.flag(flag) && node[input].rank() > 1 ? transpose(node[input], -2, -1) : node[input];
  };
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const Value a = operand(0, "transA");
  const OptionalValue c = beta != 0 ? node.optional(2) : std::nullopt;
  require(!c || c->dtype() == a.dtype(), "its inputs differ in their type");
  const bool is_unscaled = alpha == 1 && (!c || beta == 1);
  if (is_unscaled && (!c || isOneRow(*c))) {
    // A library adds such a bias before it rounds.
    const OptionalValue row = c ? OptionalValue(flatten(*c)) : std::nullopt;
    const Value b = operand(1, "transB");
    require(b.rank() == 2, "its second input needs 2 axes");
    return matmul(a, b, row ? OptionalValue(broadcast(*row, {b.shape()[1]})) : std::nullopt);
  }
  const Value y = matmul(widened(a), widened(operand(1, "transB")));
  if (is_unscaled) return cast(y + broadcast(widened(*c), y.shape()), a.dtype());
  const Value scaled = asFloat(y) * alpha;
  return cast(c ? scaled + broadcast(asFloat(*c), y.shape()) * beta : scaled, a.dtype());
}

/// Each row of the first input meets the weights of the groups that it selects.
Value groupedProduct(const Node& node) {
  require(node.rank(0) == 2 && node.rank(1) == 3 && node.rank(2) == 2,
          "its rows and its indices need 2 axes, and its weights 3");
  const Value groups = flatten(node[2]);
  const auto of_each_choice = [&](const Value& table) {
    return unflatten(widened(indexSelect(table, 0, groups)), 0, node.shape(2));
  };
  // These are [rows, choices, depth, columns].
  const Value weights = of_each_choice(node.flag("transB") ? transpose(node[1], 1, 2) : node[1]);
  const Value rows = unsqueeze(unsqueeze(widened(node[0]), 1), 3);
  const Value y = sum(rows * weights, {2});
  return cast(node.has(3) ? y + of_each_choice(node[3]) : y, node[0].dtype());
}

}  // namespace

void addReductionOps(OpTable& ops) {
  addReducers(ops);
  ops["ArgMax"] = [](const Node& node) { return position(node, argmax); };
  ops["ArgMin"] = [](const Node& node) { return position(node, argmin); };
  ops["CumProd"] = [](const Node& node) { return scan(node, cumprod, 1); };
  ops["CumSum"] = [](const Node& node) { return scan(node, cumsum, 0); };
  ops["Einsum"] = [](const Node& node) {
    return einsum(node.required<std::string>("equation"), node.all());
  };
  ops["Gemm"] = gemm;
  ops["GroupedMatMul"] = groupedProduct;
  ops["LogCumSumExp"] = [](const Node& node) { return logcumsumexp(node[0], node.axis(0)); };
  ops["MatMul"] = [](const Node& node) { return matmul(node[0], node[1]); };
  ops["TopK"] = topK;
}

}  // namespace fusewright::onnx
