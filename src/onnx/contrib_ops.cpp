// The fused float ops of com.microsoft that ONNX Runtime's optimizers write, apart from attention.
// The compiler fuses by itself, so each is just spelled out again.
#include "onnx/node_writer.h"

namespace fusewright::onnx {
namespace {

constexpr double default_epsilon = 1e-12;

Value biasedGelu(const Node& node, GeluApproximation approximation) {
  const Value x = node.has(1) ? widened(node[0]) + widened(node[1]) : node[0];
  return cast(gelu(x, approximation), node[0].dtype());
}

Value fusedMatmul(const Node& node) {
  const auto operand = [&](size_t input, const std::string& letter) {
    Value x = node[input];
    if (x.rank() > 2 && node.flag("transBatch" + letter)) {
      // The first axis moves behind the other batch axes.
      Axes order = axesBetween(1, x.rank());
      order.insert(order.end() - 1, 0);
      x = permute(x, order);
    }
    return x.rank() > 1 && node.flag("trans" + letter) ? transpose(x, -2, -1) : x;
  };
  const double alpha = node.real("alpha", 1);
  if (alpha == 1) return matmul(operand(0, "A"), operand(1, "B"));
  return cast(matmul(widened(operand(0, "A")), widened(operand(1, "B"))) * alpha, node[0].dtype());
}

/// The name of the activation that a FusedConv or a FusedGemm ends with.
std::string activationOf(const Node& node) {
  static const std::set<std::string> known{"Clip",     "Elu",  "HardSigmoid",    "LeakyRelu",
                                           "Relu",     "Selu", "Sigmoid",        "Softplus",
                                           "Softsign", "Tanh", "ThresholdedRelu"};
  std::string name = node.text("activation", "Identity");
  if (name != "Identity" && !known.contains(name)) throwUnsupported("the activation " + name);
  return name;
}

std::optional<Nodes> expandFusedConvolution(const Node& node) {
  NodeWriter writer(node.source);
  std::string y = writer.op("Conv", {writer.input(0), writer.input(1), writer.input(2)},
                            node.source.attributes);
  if (node.has(3)) y = writer.op("Add", {y, writer.input(3)});
  const std::string activation = activationOf(node);
  const auto numbers =
      node.find<std::vector<double>>("activation_params").value_or(std::vector<double>());
  const Names names = activation == "Clip" ? Names{"min", "max"} : Names{"alpha", "beta"};
  Attributes attributes;
  for (size_t number = 0; number < std::min(numbers.size(), names.size()); ++number)
    attributes[names[number]] = numbers[number];
  return writer.finish({writer.op(activation, {y}, attributes)});
}

std::optional<Nodes> expandFusedGemm(const Node& node) {
  NodeWriter writer(node.source);
  const std::string y = writer.op("Gemm", node.source.inputs, node.source.attributes);
  Attributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const std::optional<double> number = node.find<double>("activation_" + name))
      attributes[name] = *number;
  }
  return writer.finish({writer.op(activationOf(node), {y}, attributes)});
}

/// SkipLayerNormalization, or without centring and a shift SkipSimplifiedLayerNormalization.
std::vector<Value> skipNormalization(const Node& node, bool is_centred) {
  const size_t bias_input = is_centred ? 4 : 3;
  node.allowOnly({"epsilon"}, bias_input + 1);
  Value x = widened(node[0]) + widened(node[1]);
  if (node.has(bias_input)) x = x + widened(node[bias_input]);
  const auto [variance, centre] = varMean(x, {-1}, /*keepdim=*/true, /*correction=*/0);
  const Value spread = is_centred ? variance : mean(x * x, {-1}, /*keepdim=*/true);
  const Value inverse = rsqrt(spread + node.real("epsilon", default_epsilon));
  Value y = (is_centred ? x - centre : x) * inverse * widened(node[2]);
  if (is_centred && node.has(3)) y = y + widened(node[3]);
  const DType dtype = node[0].dtype();
  const Value middle = is_centred ? centre : node.builder.full(centre.shape(), 0, centre.dtype());
  return {cast(y, dtype), middle, inverse, cast(x, dtype)};
}

/// EmbedLayerNormalization. Its second result is the number of tokens that each row's mask shows.
std::vector<Value> embedAndNormalize(const Node& node) {
  node.allowOnly({"epsilon", "mask_index_type"}, 9);
  require(node.rank(0) == 2, "its ids need 2 axes");
  const Shape tokens = node.shape(0);
  const Value positions = node.has(8) ? node[8] : node.builder.iota(tokens[1]);
  Value x = widened(embedding(node[0], node[2])) + widened(embedding(positions, node[3]));
  if (node.has(1)) x = x + widened(embedding(node[1], node[4]));
  const Value y =
      layerNorm(x, {-1}, widened(node[5]), widened(node[6]), node.real("epsilon", default_epsilon));
  const Value lengths = node.has(7) ? cast(sum(node[7] == 1, {1}), DType::I32)
                                    : node.builder.full({tokens[0]}, 0, DType::I32);
  return {cast(y, node[2].dtype()), lengths, cast(x, node[2].dtype())};
}

}  // namespace

void addContribOps(OpTables& tables) {
  OpTable& ops = tables.values;
  ops["com.microsoft.BiasGelu"] = ops["com.microsoft.Gelu"] = [](const Node& node) {
    return biasedGelu(node, GeluApproximation::None);
  };
  ops["com.microsoft.EmbedLayerNormalization"] = embedAndNormalize;
  ops["com.microsoft.FastGelu"] = [](const Node& node) {
    return biasedGelu(node, GeluApproximation::Tanh);
  };
  ops["com.microsoft.FusedMatMul"] = fusedMatmul;
  ops["com.microsoft.QuickGelu"] = [](const Node& node) {
    const Value x = widened(node[0]);
    return cast(x * sigmoid(x * node.real("alpha", 1.702)), node[0].dtype());
  };
  ops["com.microsoft.SkipLayerNormalization"] = [](const Node& node) {
    return skipNormalization(node, /*is_centred=*/true);
  };
  ops["com.microsoft.SkipSimplifiedLayerNormalization"] = [](const Node& node) {
    return skipNormalization(node, /*is_centred=*/false);
  };
  tables.expansions["com.microsoft.FusedConv"] = expandFusedConvolution;
  tables.expansions["com.microsoft.FusedGemm"] = expandFusedGemm;
}

}  // namespace fusewright::onnx
