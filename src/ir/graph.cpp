#include "ir/graph.h"

#include "llvm/ADT/STLExtras.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusewright {

bool Node::jumps() const {
  const bool rounds =
      kind == NodeKind::Elementwise &&
      (infoOf(op).rule == TypeRule::Rounding || op == Op::Copysign || op == Op::Bitcast ||
       llvm::is_contained({Op::FloorDivide, Op::TruncDivide, Op::Remainder, Op::Fmod}, op));
  return rounds || isQuantized(dtype) || categoryOf(dtype) < Category::Float;
}

bool Node::isView() const {
  switch (kind) {
    case NodeKind::Broadcast:
    case NodeKind::Permute:
    case NodeKind::Reshape:
    case NodeKind::Slice:
    case NodeKind::Flip:
    case NodeKind::Window: return true;
    default: return false;
  }
}

NodeId viewedNode(const Graph& graph, NodeId id) {
  while (graph[id].isView()) id = graph[id].operands[0];
  return id;
}

Extent slidExtent(const Extent& length, const Extent& size, Slide slide) {
  const Extent reach = (size - 1) * slide.dilation + 1;
  return (length + int64_t{2} * slide.padding - reach) / slide.stride + 1;
}

std::string opName(const Node& node) {
  switch (node.kind) {
    case NodeKind::Input: return "input";
    case NodeKind::Constant: return "constant";
    case NodeKind::Size: return "size";
    case NodeKind::Iota: return "iota";
    case NodeKind::RandomBits: return "random_bits";
    case NodeKind::Elementwise: return std::string(infoOf(node.op).name);
    case NodeKind::Broadcast: return "broadcast";
    case NodeKind::Permute: return "permute";
    case NodeKind::Reshape: return "reshape";
    case NodeKind::Slice: return "slice";
    case NodeKind::Flip: return "flip";
    case NodeKind::Window: return "unfold";
    case NodeKind::Pad: return "pad";
    case NodeKind::Cat: return "cat";
    case NodeKind::Gather: return "gather";
    case NodeKind::Scatter: return "scatter";
    case NodeKind::Overwrite: return "overwrite";
    case NodeKind::Check: return "with_check";
    case NodeKind::Reduce: return std::string(combinerName(node.combiner));
    case NodeKind::Opaque: return "opaque";
    case NodeKind::OpaqueResult: return "opaque_result";
    case NodeKind::Matmul: return "matmul";
    case NodeKind::RowGroupedMatmul:
    case NodeKind::DepthGroupedMatmul: return "grouped_matmul";
    case NodeKind::BlockScaledMatmul: return "block_scaled_matmul";
    case NodeKind::Convolution: return "convolution";
    case NodeKind::Contract: return "contract";
    case NodeKind::SoftmaxContract: return "softmax_contract";
    case NodeKind::StreamContract: return "stream_contract";
    case NodeKind::Scan: return "cum" + std::string(combinerName(node.combiner));
    case NodeKind::SegmentReduce: return "segment_" + std::string(combinerName(node.combiner));
    case NodeKind::Sort: return "sort";
    case NodeKind::Search: return "searchsorted";
  }
  FW_BUG("unknown node kind {}", static_cast<int>(node.kind));
}

std::string describe(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (!node.name.empty()) return fmt::format("'{}'", node.name);
  if (node.location.line == 0) return fmt::format("{} (node {})", opName(node), id);
  return fmt::format("{} (line {})", opName(node), node.location.line);
}

std::string describe(const Requirement& requirement) {
  const char* relation = "equal";
  if (requirement.relation == Requirement::Relation::AtMost) relation = "be at most";
  if (requirement.relation == Requirement::Relation::OneOrEqual) relation = "be 1 or equal";
  return fmt::format("{}: {} must {} {}", requirement.reason, requirement.left.str(), relation,
                     requirement.right.str());
}

std::string locationPrefix(const Graph& graph, SourceLocation location) {
  if (location.line == 0) return "";
  const std::string& file = graph.files.at(location.file);
  // A bundle of a model has lines, but of a text that its user has never seen.
  if (file.empty()) return "";
  if (location.column == 0) return fmt::format("{}:{}: ", file, location.line);
  return fmt::format("{}:{}:{}: ", file, location.line, location.column);
}

}  // namespace fusewright
