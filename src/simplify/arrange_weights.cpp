#include "simplify/arrange_weights.h"

#include <cstring>
#include <map>

#include "ir/contraction.h"
#include "ir/uses.h"
#include "ir/weight.h"
#include "simplify/graph_copier.h"
#include "simplify/pad_matmuls.h"
#include "simplify/simplify.h"
#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// Their results are all alive at once, where a decoder would use one for each of its layers.
constexpr size_t max_joined_layers = 3;
// Each result's rows then start where a vector load can.
constexpr int64_t joined_column_multiple = 8;

/// A matmul whose second operand is a weight or its transpose. If it has a bias, that is a weight.
struct LinearLayer {
  NodeId matmul = 0;
  /// The node of the weight itself.
  NodeId matrix = 0;
  bool is_transposed = false;
  /// It is -1 if there is none.
  NodeId bias = -1;
  int64_t depth = 0;
  int64_t columns = 0;
};
using LayerGroup = llvm::SmallVector<LinearLayer, max_joined_layers>;

std::optional<LinearLayer> linearLayerAt(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.kind != NodeKind::Matmul || node.rank() != 2 || isWideningMatmul(graph, node))
    return std::nullopt;
  const Node& b = graph[node.operands[1]];
  const bool is_transposed = b.kind == NodeKind::Permute && b.axes[0] == 1;
  const NodeId matrix = is_transposed ? b.operands[0] : node.operands[1];
  const NodeId bias = node.operands.size() > 2 ? node.operands[2] : -1;
  const Weight* weight = weightAt(graph, matrix);
  if (weight == nullptr || weight->numel() == 0) return std::nullopt;
  if (bias >= 0 && weightAt(graph, bias) == nullptr) return std::nullopt;
  return LinearLayer{
      id, matrix, is_transposed, bias, b.shape[0].evaluate({}), b.shape[1].evaluate({})};
}

/// Every linear layer that has not been arranged before is in one group. Most are alone in theirs.
std::vector<LayerGroup> groupLayers(const Graph& graph) {
  const Uses uses(graph);
  const auto is_slice = [&](NodeId id) { return graph[id].kind == NodeKind::Slice; };
  std::vector<LayerGroup> groups;
  // The latest group of the layers that have this input, this depth and this choice of TF32.
  std::map<std::tuple<NodeId, int64_t, bool>, size_t> latest_groups;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<LinearLayer> layer = linearLayerAt(graph, id);
    if (!layer || (!uses.is_output[id] && llvm::all_of(uses.users[id], is_slice))) continue;
    if (layer->is_transposed || layer->columns % joined_column_multiple != 0) {
      groups.push_back({*layer});
      continue;
    }
    // Each matmul has a reshape of its own, which merges the batch axes of its input.
    NodeId input = graph[id].operands[0];
    if (graph[input].kind == NodeKind::Reshape) input = graph[input].operands[0];
    const auto [latest, is_first] =
        latest_groups.try_emplace({input, layer->depth, graph[id].matmul.tf32});
    if (is_first || groups[latest->second].size() == max_joined_layers) {
      latest->second = groups.size();
      groups.emplace_back();
    }
    groups[latest->second].push_back(*layer);
  }
  return groups;
}

/// A weight or its transpose, and the column of a wider weight at which it starts.
struct Placement {
  NodeId weight = 0;
  bool is_transposed = false;
  int64_t first_column = 0;

  auto operator<=>(const Placement&) const = default;
};

/// The columns of a row-major vector or matrix that hold a part of this shape.
Tensor placedPart(const Tensor& whole, const std::vector<int64_t>& shape,
                  const Placement& placement) {
  std::vector<int64_t> strides = whole.strides();
  if (placement.is_transposed) std::ranges::reverse(strides);
  auto* first =
      static_cast<std::byte*>(whole.data()) + placement.first_column * bytesOf(whole.dtype());
  return {first, whole.dtype(), shape, strides, Place::cpu(), whole.owner()};
}

/// A weight with the parts in their places and zeros elsewhere, which replaces them. All graphs
/// that join the same weights in the same way get the same one.
WeightRef joinWeights(const Graph& graph, const std::vector<Placement>& parts,
                      const std::vector<int64_t>& shape) {
  std::string key = "joined into " + listText(shape);
  for (const Placement& part : parts) {
    key += fmt::format(", {} {} at {}", weightAt(graph, part.weight)->serialNumber(),
                       part.is_transposed, part.first_column);
  }
  const Weight& first = *weightAt(graph, parts[0].weight);
  WeightRef joined = first.derive(key, [&] {
    Tensor whole = Tensor::empty(first.dtype(), shape);
    std::memset(whole.data(), 0, whole.numel() * bytesOf(whole.dtype()));
    for (const Placement& part : parts) {
      const Tensor elements = weightAt(graph, part.weight)->elements();
      copyElements(elements, placedPart(whole, elements.shape(), part));
    }
    return whole;
  });
  for (const Placement& part : parts) {
    const Weight& weight = *weightAt(graph, part.weight);
    weight.replaceBy([joined, part, part_shape = weight.shape()] {
      return copyOf(placedPart(joined->elements(), part_shape, part));
    });
  }
  return joined;
}

class WeightArranger {
 public:
  explicit WeightArranger(const Graph& graph) : graph_(graph), copier_(graph) {}

  Graph run() && {
    const std::vector<LayerGroup> groups = groupLayers(graph_);
    std::map<NodeId, const LayerGroup*> by_first_matmul;
    for (const LayerGroup& group : groups) {
      if (group.size() > 1 || paddingOf(group[0]) > 0) by_first_matmul[group[0].matmul] = &group;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const auto found = by_first_matmul.find(id); found != by_first_matmul.end())
        addWideLayer(*found->second);
      else if (copier_.newId(id) < 0)
        copier_.keep(id, copier_.translated(id));
    }
    Graph result = std::move(copier_).finish();
    llvm::append_range(result.weights, new_weights_);
    return removeDeadCode(result);
  }

 private:
  int64_t paddingOf(const LinearLayer& layer) const {
    const Node& matmul = graph_[layer.matmul];
    if (!matmul.matmul.pad || isByteProduct(matmul)) return 0;
    // A call copies no operand, so padding pays for any number of rows.
    constexpr int64_t many_rows = std::numeric_limits<int64_t>::max();
    const MatmulSides sides{many_rows, layer.depth, layer.columns};
    return matmulPadding(bytesOf(matmul.dtype), sides, false, layer.is_transposed).back();
  }

  /// Adds one matmul for the group, and a slice of its columns for each layer.
  void addWideLayer(const LayerGroup& group) {
    std::vector<Placement> matrices;
    std::vector<Placement> biases;
    int64_t columns = 0;
    for (const LinearLayer& layer : group) {
      matrices.push_back({layer.matrix, layer.is_transposed, columns});
      if (layer.bias >= 0) biases.push_back({layer.bias, false, columns});
      columns += layer.columns + paddingOf(layer);
    }
    const NodeId first = group[0].matmul;
    Node wide = copier_.translated(first);
    wide.shape[1] = columns;
    wide.operands = {wide.operands[0], wideWeight(first, matrices, {group[0].depth, columns})};
    if (!biases.empty()) wide.operands.push_back(wideWeight(first, biases, {columns}));
    const NodeId product = copier_.keep(first, std::move(wide));

    for (const auto& [layer, placement] : llvm::zip_equal(group, matrices)) {
      const Node& narrow = graph_[layer.matmul];
      copier_.keep(layer.matmul, {.kind = NodeKind::Slice,
                                  .dtype = narrow.dtype,
                                  .shape = {graph_[first].shape[0], layer.columns},
                                  .operands = {product},
                                  .axes = {1},
                                  .extent = placement.first_column,
                                  .name = narrow.name,
                                  .location = narrow.location});
    }
  }

  /// The node of the joined weight. Layers that share their weights share this one too.
  NodeId wideWeight(NodeId user, const std::vector<Placement>& parts,
                    const std::vector<int64_t>& shape) {
    const auto [known, is_new] = known_weights_.try_emplace({parts, shape});
    if (!is_new) return known->second;
    const WeightRef joined = joinWeights(graph_, parts, shape);
    std::string name;
    for (const Placement& part : parts)
      name += (name.empty() ? "" : "+") + graph_[part.weight].name;
    known->second = copier_.keep(
        user, {.dtype = joined->dtype(), .shape = {shape.begin(), shape.end()}, .name = name});
    new_weights_.push_back({known->second, joined});
    return known->second;
  }

  const Graph& graph_;
  GraphCopier copier_;
  std::vector<WeightInput> new_weights_;
  std::map<std::pair<std::vector<Placement>, std::vector<int64_t>>, NodeId> known_weights_;
};

}  // namespace

Graph arrangeWeights(const Graph& graph) {
  if (graph.weights.empty()) return graph;
  // A layer that nothing uses must not widen the others.
  const Graph live = removeDeadCode(graph);
  return WeightArranger(live).run();
}

}  // namespace fusewright
