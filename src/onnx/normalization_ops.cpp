// Softmaxes, norms and losses.
#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

Value hardmax(const Node& node, const Value& x, int axis) {
  if (x.shape()[axis] == 0) return x;
  return cast(along(node.builder.iota(x.shape()[axis]), axis, x.rank()) == argmax(x, axis, true),
              x.dtype());
}

/// A log-softmax with full relative precision near 0, which ONNX's tests ask for. The largest
/// element's term of 1 would swamp the others in the sum, so it is left out, and log1p adds it
/// back.
Value exactLogSoftmax(const Value& x, int axis) {
  if (x.shape()[axis] == 0) return x;
  const Value shifted = widened(x) - amax(widened(x), {axis}, true);
  const Value is_top = shifted == 0;
  const Value others = sum(where(is_top, 0.0, exp(shifted)), {axis}, true);
  return cast(shifted - log1p(others + (sum(is_top, {axis}, true) - 1)), x.dtype());
}

/// Applies a softmax-like function along the node's axis. Before opset 13, that axis and all later
/// ones count as one.
Value overRows(const Node& node, const std::function<Value(const Value&, int)>& function) {
  if (node.opset >= 13) return function(node[0], node.axis(-1));
  const int axis = node.axis(1);
  return reshape(function(flatten(node[0], axis), axis), node[0].shape());
}

double epsilonOf(const Node& node) {
  return node.real("epsilon", 1e-5);
}

std::vector<Value> layerNormalization(const Node& node) {
  const Value x = widened(node[0]);
  const auto [variance, centre] = varMean(x, axesBetween(node.axis(-1), x.rank()), true, 0);
  const Value inverse = rsqrt(variance + epsilonOf(node));
  const Value y = (x - centre) * inverse * widened(node[1]);
  const DType stash = dtypeFor(node.integer("stash_type", 1));
  return {cast(node.has(2) ? y + widened(node[2]) : y, node[0].dtype()), cast(centre, stash),
          cast(inverse, stash)};
}

Value rmsNormalization(const Node& node) {
  const Value x = widened(node[0]);
  return cast(
      rmsNorm(x, axesBetween(node.axis(-1), x.rank()), {}, epsilonOf(node)) * widened(node[1]),
      node[1].dtype());
}

std::vector<Value> batchNormalization(const Node& node) {
  if (!node.flag("spatial", true)) throwUnsupported("a statistic for each position");
  if (!node.flag("training_mode"))
    return {batchNorm(node[0], node[3], node[4], node[1], node[2], epsilonOf(node))};
  Axes axes = axesBetween(2, node[0].rank());
  axes.insert(axes.begin(), 0);
  const auto [variance, centre] = varMean(widened(node[0]), axes, false, 0);
  const double momentum = node.real("momentum", 0.9);
  const auto moved = [&](const Value& running, const Value& now) {
    return cast(widened(running) * momentum + now * (1 - momentum), running.dtype());
  };
  return {batchNorm(node[0], {}, {}, node[1], node[2], epsilonOf(node)), moved(node[3], centre),
          moved(node[4], variance)};
}

Value groupNormalization(const Node& node) {
  if (node.opset < 21) throwUnsupported("its form before opset 21, which ONNX withdrew,");
  return groupNorm(node[0], node.required<int64_t>("num_groups"), node[1], node[2],
                   epsilonOf(node));
}

Value lpNormalization(const Node& node) {
  const Value x = widened(node[0]);
  const Axes axes{node.axis(-1)};
  const Value norm =
      node.integer("p", 2) == 1 ? sum(abs(x), axes, true) : sqrt(sum(x * x, axes, true));
  return cast(where(norm == 0, 0.0, x / norm), node[0].dtype());
}

Value meanVarianceNormalization(const Node& node) {
  const Value x = widened(node[0]);
  const auto [variance, centre] = varMean(
      x, axesOf(node.find<Integers>("axes").value_or(Integers{0, 2, 3}), x.rank()), true, 0);
  return cast((x - centre) / (sqrt(variance) + node.real("epsilon", 1e-9)), node[0].dtype());
}

Value localResponse(const Node& node) {
  const Value x = widened(node[0]);
  const Extent size = node.required<int64_t>("size");
  const Value squares = mean(unfold(pad(x * x, 1, (size - 1) / 2, size / 2), 1, size, 1), {-1});
  return cast(
      x / pow(node.real("bias", 1) + node.real("alpha", 1e-4) * squares, node.real("beta", 0.75)),
      node[0].dtype());
}

Value likelihoodLoss(const Node& node, const Value& log_probabilities) {
  const std::optional<int64_t> ignored = node.find<int64_t>("ignore_index");
  const Value is_counted = ignored ? cast(node[1], DType::I64) != *ignored
                                   : node.builder.full(node[1].shape(), true, DType::Bool);
  const Value target = where(is_counted, node[1], 0);
  const Value weights =
      node.has(2)
          ? where(is_counted,
                  reshape(indexSelect(widened(node[2]), 0, flatten(target)), target.shape()), 0.0)
          : cast(is_counted, log_probabilities.dtype());
  const Value losses = where(
      is_counted, -select(gather(log_probabilities, 1, unsqueeze(target, 1)), 1, 0) * weights, 0.0);
  const std::string reduction = node.text("reduction", "mean");
  if (reduction == "none") return cast(losses, node[0].dtype());
  const Value total = sum(losses);
  return cast(reduction == "sum" ? total : total / sum(weights), node[0].dtype());
}

std::vector<Value> crossEntropyLoss(const Node& node) {
  const Value log_probabilities = exactLogSoftmax(widened(node[0]), 1);
  return {likelihoodLoss(node, log_probabilities), cast(log_probabilities, node[0].dtype())};
}

}  // namespace

void addNormalizationOps(OpTable& ops) {
  ops["BatchNormalization"] = batchNormalization;
  ops["GroupNormalization"] = groupNormalization;
  ops["Hardmax"] = [](const Node& node) {
    return overRows(node, [&](const Value& x, int axis) { return hardmax(node, x, axis); });
  };
  ops["InstanceNormalization"] = [](const Node& node) {
    return groupNorm(node[0], extentsBetween(node[0], 1, 2)[0], node[1], node[2], epsilonOf(node));
  };
  ops["LayerNormalization"] = layerNormalization;
  ops["LogSoftmax"] = [](const Node& node) { return overRows(node, exactLogSoftmax); };
  ops["LpNormalization"] = lpNormalization;
  ops["LRN"] = localResponse;
  ops["MeanVarianceNormalization"] = meanVarianceNormalization;
  ops["NegativeLogLikelihoodLoss"] = [](const Node& node) {
    return likelihoodLoss(node, widened(node[0]));
  };
  ops["RMSNormalization"] = rmsNormalization;
  // ONNX Runtime writes it in the standard domain, although ONNX has no such op.
  ops["SimplifiedLayerNormalization"] = rmsNormalization;
  ops["Softmax"] = [](const Node& node) { return overRows(node, softmax); };
  ops["SoftmaxCrossEntropyLoss"] = crossEntropyLoss;
}

}  // namespace fusewright::onnx
