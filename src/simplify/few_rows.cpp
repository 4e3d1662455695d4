#include "simplify/few_rows.h"

#include "ir/contraction.h"
#include "ir/type_rules.h"
#include "llvm/ADT/SetVector.h"
#include "ops/products.h"
#include "simplify/expansion.h"
#include "simplify/strided_part.h"
#include "support/dtype.h"

namespace fusewright {
namespace {

// With more rows, a library repays decoding the weights into memory.
constexpr int64_t max_cpu_rows = 4;
constexpr int64_t max_gpu_rows = 64;
// With more rows, cuBLAS is as fast on weights that need no decoding.
constexpr int64_t max_plain_gpu_rows = 16;
// Decoding a weight into memory, and reading it back, moves about so many times its bytes.
constexpr int64_t max_decoded_rows_per_group = 4;
// Smaller weights take less time than a launch.
constexpr int64_t min_layer_weights = 1 << 18;
// A GPU's blocks share only the columns, so with fewer of those most of the chip would be idle.
constexpr int64_t max_terms_per_column = 64;
// A word holds 16 weights of 2 bits.
constexpr int64_t max_stored_fields = 16;
// A dequantization has far fewer nodes than this.
constexpr size_t max_conversion_nodes = 64;

const Extent& rowCountOf(const Node& matmul) {
  return matmul.shape.rbegin()[1];
}

/// The rows of all the batches that a broadcast gives the same right operand.
Extent rowsPerMatrix(const Graph& graph, const Node& matmul) {
  Extent rows = rowCountOf(matmul);
  for (NodeId id = matmul.operands[1]; graph[id].isView(); id = graph[id].operands[0]) {
    if (graph[id].kind != NodeKind::Broadcast) continue;
    const Shape& before = graph[graph[id].operands[0]].shape;
    for (const auto& [place, extent] : llvm::enumerate(llvm::reverse(graph[id].shape))) {
      if (place >= before.size() || before.rbegin()[place] == 1) rows = rows * extent;
    }
  }
  return rows;
}

bool isComputedElementwise(const Node& node) {
  return llvm::is_contained({NodeKind::Elementwise, NodeKind::Gather, NodeKind::Cat}, node.kind);
}

/// The value, and the nodes from which it is made element by element.
llvm::SmallVector<NodeId, 16> elementwiseSourcesOf(const Graph& graph, NodeId value) {
  llvm::SmallSetVector<NodeId, 16> sources;
  sources.insert(value);
  for (size_t next = 0; next < std::min(sources.size(), max_conversion_nodes); ++next) {
    const Node& node = graph[sources[next]];
    // What is broadcast, such as a scale, is a small part of the bytes.
    if (node.kind != NodeKind::Broadcast && (node.isView() || isComputedElementwise(node)))
      sources.set_union(node.operands);
  }
  return sources.takeVector();
}

/// Whether the weights are made from integers or from floats of at most 8 bits. Quantized weights
/// are, and so are those that an index picks, such as an expert's.
bool isQuantizedOrPicked(const Graph& graph, NodeId weights) {
  return llvm::any_of(elementwiseSourcesOf(graph, viewedNode(graph, weights)), [&](NodeId id) {
    const Category category = categoryOf(graph[id].dtype);
    return category == Category::Integer ||
           (category == Category::Float && bitsOf(graph[id].dtype) <= 8);
  });
}

/// A CPU's library is as fast as a reduction, but only on a matrix of f32 that lies in memory.
bool isFasterOnCpu(const Graph& graph, const Node& matmul, SizeGuards& guards) {
  const NodeId matrix = viewedNode(graph, matmul.operands[1]);
  const Extent all_rows = rowsPerMatrix(graph, matmul);
  const std::optional<int64_t> rows = all_rows.constant();
  if (isQuantizedOrPicked(graph, matrix))
    return rows ? *rows <= max_cpu_rows : guards.isAtMost(all_rows, 1);
  return rows == 1 && (isNarrowFloat(graph[matrix].dtype) || isComputedElementwise(graph[matrix]));
}

/// Whether the matrices are stored as a linear layer stores its weights, with contiguous rows along
/// the summed axis. Strides are not known yet, but such a matrix is written with a transpose.
bool isTransposed(const Graph& graph, NodeId matrices) {
  while (graph[matrices].kind == NodeKind::Broadcast || graph[matrices].kind == NodeKind::Reshape)
    matrices = graph[matrices].operands[0];
  const Node& node = graph[matrices];
  return node.kind == NodeKind::Permute && node.axes.back() != node.rank() - 1;
}

/// How many neighbours along K come from one stored integer. Those are its *fields*, which a stack
/// or a broadcast along a last axis takes apart.
int64_t fieldsAlongDepth(const Graph& graph, NodeId weights) {
  if (!isTransposed(graph, weights)) return 1;
  const std::optional<int64_t> depth = graph[weights].shape.rbegin()[1].constant();
  for (const NodeId id : elementwiseSourcesOf(graph, viewedNode(graph, weights))) {
    const Node& node = graph[id];
    const bool is_stack = node.kind == NodeKind::Cat && node.axes[0] == node.rank() - 1;
    const bool repeats_integers = node.kind == NodeKind::Broadcast && node.rank() > 0 &&
                                  categoryOf(node.dtype) == Category::Integer;
    if (!is_stack && !repeats_integers) continue;
    const std::optional<int64_t> fields = node.shape.back().constant();
    if (depth && fields && *fields > 1 && *fields <= max_stored_fields && *depth % *fields == 0)
      return *fields;
  }
  return 1;
}

/// The matmul of one row, with a product for each field in each term of its sum. A vector of one
/// field's weights then meets contiguous activations, which are shuffled and widened only once.
Value writeOutFields(const Node& matmul, llvm::ArrayRef<Value> operands, int64_t fields) {
  const DType wide = computeTypeOf(operands[0].dtype());
  const Value by_field = transpose(unflatten(operands[0], -1, {-1, fields}), -2, -1);
  const Value row = unflatten(stored(cast(flatten(by_field, -2), wide)), -1, {fields, -1});
  OptionalValue terms;
  for (int64_t field = 0; field < fields; ++field) {
    const Value weights = stridedPart(operands[1], operands[1].rank() - 2, field, fields);
    const Value term = unsqueeze(select(row, -2, field), -1) * unsqueeze(cast(weights, wide), -3);
    terms = terms ? *terms + term : term;
  }
  const Value total = sum(terms.value(), {-2});
  return cast(operands.size() > 2 ? total + cast(operands[2], wide) : total, matmul.dtype);
}

/// schedule/thin_matmul.h runs such a reduction on tensor cores.
bool isFasterOnGpu(const Graph& graph, const Node& matmul, SizeGuards& guards) {
  const Node& left = graph[matmul.operands[0]];
  const Extent& depth = left.shape.back();
  if (rowCountOf(matmul) == 1 || depth == 1 || matmul.shape.back() == 1) return true;
  const Extent rows = rowsPerMatrix(graph, matmul);
  const std::optional<int64_t> terms = depth.constant();
  const std::optional<int64_t> columns = matmul.shape.back().constant();
  if (bitsOf(left.dtype) != 16 || matmul.dtype != left.dtype) return false;
  if (terms && columns && *terms > *columns * max_terms_per_column) return false;
  if (isQuantizedOrPicked(graph, matmul.operands[1])) return guards.isAtMost(rows, max_gpu_rows);
  const bool is_layer = terms && columns && *terms * *columns >= min_layer_weights &&
                        isTransposed(graph, matmul.operands[1]);
  return is_layer && rows.constant().value_or(INT64_MAX) <= max_plain_gpu_rows;
}

/// As a reduction, each row reads the matrix of its group for itself. A main loop reads it once for
/// all the rows, but only from memory. Any other way goes through the matrices of all groups.
bool isFasterRowByRow(const Graph& graph, const Node& matmul, RewriteContext& context) {
  const Extent& groups = graph[matmul.operands[2]].shape[0];
  if (isQuantizedOrPicked(graph, matmul.operands[1]))
    return context.guards.isAtMost(rowCountOf(matmul), groups * max_decoded_rows_per_group);
  if (!context.target.is_cpu && hasMainLoop(graph, matmul)) return false;
  return context.guards.isAtMost(rowCountOf(matmul), groups);
}

}  // namespace

bool isFasterAsReduction(const Graph& graph, const Node& node, RewriteContext& context) {
  if (node.kind == NodeKind::RowGroupedMatmul)
    return !context.target.batch_invariant && isFasterRowByRow(graph, node, context);
  if (node.kind != NodeKind::Matmul) return false;
  return (context.target.is_cpu ? isFasterOnCpu : isFasterOnGpu)(graph, node, context.guards);
}

Value writeOutRows(const Graph& graph, const Node& matmul, std::vector<Value> operands,
                   RewriteTarget target) {
  if (!target.is_cpu) return writeOutProduct(matmul, operands);
  const int64_t fields = fieldsAlongDepth(graph, matmul.operands[1]);
  const auto write_out = [&](const Node& product, llvm::ArrayRef<Value> factors) {
    return fields > 1 ? writeOutFields(product, factors, fields)
                      : writeOutProduct(product, factors);
  };
  const int64_t rows = rowCountOf(matmul).constant().value_or(1);
  if (rows <= 1) return write_out(matmul, operands);
  // A sum for each row lets one kernel convert each weight once for them all.
  Node of_row = matmul;
  of_row.shape.rbegin()[1] = 1;
  std::vector<Value> results;
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<Value> own = operands;
    own[0] = narrow(operands[0], -2, row, 1);
    results.push_back(write_out(of_row, own));
  }
  return cat(results, -2);
}

}  // namespace fusewright
