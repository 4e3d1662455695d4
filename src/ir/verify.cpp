// Checks the rules of graph.h and op_table.h. Where extents have named sizes, it rejects only what
// is wrong for all of them; the graph's requirements answer for the rest.
#include "ir/contraction.h"
#include "ir/graph.h"
#include "ir/type_rules.h"
#include "ir/weight.h"
#include "ir/writes.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright {
namespace {

bool mayBeEqual(const Extent& a, const Extent& b) {
  return a == b || !provablyDifferent(a, b);
}

bool mayBeAtMost(const Extent& a, const Extent& b) {
  return !provablyAtMost(b + 1, a);
}

class NodeVerifier {
 public:
  NodeVerifier(const Graph& graph, NodeId id) : graph_(graph), id_(id), node_(graph[id]) {}

  void run() const {
    checkCommonRules();
    switch (node_.kind) {
      case NodeKind::Input: return checkOperandCount(0);
      case NodeKind::Constant: return checkConstant();
      case NodeKind::Size: return checkIndexSource(0);
      case NodeKind::Iota: return checkIndexSource(1);
      case NodeKind::RandomBits: return checkRandomBits();
      case NodeKind::Elementwise: return checkElementwise();
      case NodeKind::Broadcast: return checkBroadcast();
      case NodeKind::Permute: return checkPermute();
      case NodeKind::Reshape: return checkReshape();
      case NodeKind::Slice: return checkSlice();
      case NodeKind::Flip: return checkFlip();
      case NodeKind::Window: return checkWindow();
      case NodeKind::Pad: return checkPad();
      case NodeKind::Cat: return checkCat();
      case NodeKind::Gather: return checkGather();
      case NodeKind::Scatter: return checkScatter();
      case NodeKind::Overwrite: return checkWrite(3);
      case NodeKind::Check: return checkCondition();
      case NodeKind::Reduce: return checkReduce();
      case NodeKind::Scan: return checkScan();
      case NodeKind::SegmentReduce: return checkSegmentReduce();
      case NodeKind::Sort: return checkSort();
      case NodeKind::Search: return checkSearch();
      case NodeKind::Contract:
      case NodeKind::Matmul: return checkMatmul();
      case NodeKind::RowGroupedMatmul:
      case NodeKind::DepthGroupedMatmul: return checkGroupedMatmul();
      case NodeKind::SoftmaxContract:
      case NodeKind::StreamContract: return checkLastContraction();
      case NodeKind::BlockScaledMatmul: return checkBlockScaledMatmul();
      case NodeKind::Convolution: return checkConvolution();
      case NodeKind::Opaque: return checkOpaque();
      case NodeKind::OpaqueResult:
        checkOperandCount(1);
        return check(operand(0).kind == NodeKind::Opaque, "belongs to no call");
    }
  }

 private:
  void check(bool condition, const char* problem) const {
    FW_INVARIANT(condition, "node {}, {}, {}", id_, describe(graph_, id_), problem);
  }

  const Node& operand(size_t position) const { return graph_[node_.operands[position]]; }

  void checkOperandCount(size_t count) const {
    check(node_.operands.size() == count, "has the wrong number of operands");
  }

  /// Checks a node that only moves the elements of its first operand, and returns that operand.
  const Node& source(size_t operand_count = 1) const {
    checkOperandCount(operand_count);
    check(operand(0).dtype == node_.dtype, "changes the dtype");
    return operand(0);
  }

  void checkAxesOf(const Node& x) const {
    uint32_t seen = 0;
    for (const int axis : node_.axes) {
      check(axis >= 0 && axis < x.rank(), "has an axis out of range");
      check((seen >> axis & 1) == 0, "repeats an axis");
      seen |= 1U << axis;
    }
  }

  /// The one axis of a node that has `added_axes` more than `x`.
  int onlyAxisOf(const Node& x, int added_axes = 0) const {
    check(node_.axes.size() == 1, "needs exactly one axis");
    check(node_.rank() == x.rank() + added_axes, "has the wrong rank");
    checkAxesOf(x);
    return node_.axes[0];
  }

  void checkOtherExtentsKept(const Node& x, int axis) const {
    for (int d = 0; d < x.rank(); ++d)
      check(d == axis || node_.shape[d] == x.shape[d], "changes another axis");
  }

  void checkCommonRules() const {
    for (const NodeId used : node_.operands)
      check(used >= 0 && used < id_, "uses a node that does not come before it");
    check(node_.rank() <= max_rank, "has too many axes");
    for (const Extent& extent : node_.shape)
      check(extent.constant().value_or(0) >= 0, "has a negative extent");
    if (!node_.host_scalar) return;
    check(node_.rank() == 0 && isHostDType(node_.dtype), "has no host scalar's type");
    check(node_.kind != NodeKind::RandomBits, "cannot be a host scalar");
    for (const NodeId used : node_.operands)
      check(node_.kind == NodeKind::Elementwise && graph_[used].host_scalar,
            "is a host scalar that is made from a tensor");
  }

  void checkConstant() const {
    checkOperandCount(0);
    check(node_.rank() == 0, "has axes");
    check(sameBits(castScalar(node_.value, node_.dtype), node_.value),
          "has a value that its dtype does not hold");
  }

  void checkIndexSource(int rank) const {
    checkOperandCount(0);
    check(node_.rank() == rank, "has the wrong rank");
    check(node_.dtype == DType::I64, "is no i64");
  }

  void checkRandomBits() const {
    checkOperandCount(0);
    check(llvm::is_contained({DType::I16, DType::I32, DType::I64}, node_.dtype),
          "is no i16, i32 or i64");
    check(node_.stream >= 0 && node_.stream < graph_.random_streams, "has an unknown stream");
  }

  void checkElementwise() const {
    const OpInfo& info = infoOf(node_.op);
    check(info.primitive, "is a derived op");
    checkOperandCount(info.arity);
    for (const NodeId used : node_.operands)
      check(graph_[used].rank() == 0 || graph_[used].shape == node_.shape,
            "has an operand of another shape");
    if (info.rule == TypeRule::Cast)
      return check(isPrimitiveCast(operand(0).dtype, node_.dtype), "is no primitive cast");
    if (info.rule == TypeRule::Bitcast)
      return check(isPrimitiveBitcast(operand(0).dtype, node_.dtype), "is no primitive bitcast");

    const size_t first = info.rule == TypeRule::Select ? 1 : 0;
    if (first == 1) check(operand(0).dtype == DType::Bool, "has a condition that is no bool");
    const DType dtype = operand(first).dtype;
    for (const NodeId used : llvm::drop_begin(node_.operands, first))
      check(graph_[used].dtype == dtype, "has operands of two dtypes");
    check(ruleAccepts(info.rule, dtype), "does not take its operands' dtype");
    check(node_.dtype == resultOfRule(info.rule, dtype), "has the wrong dtype");
  }

  void checkBroadcast() const {
    const Node& x = source();
    check(x.rank() <= node_.rank(), "drops axes");
    for (const auto& [from, to] : llvm::zip(llvm::reverse(x.shape), llvm::reverse(node_.shape)))
      check(mayBeEqual(from, to) || mayBeEqual(from, 1), "repeats an axis whose extent is not 1");
  }

  void checkPermute() const {
    const Node& x = source();
    check(node_.rank() == x.rank() && node_.axes.size() == x.shape.size(), "has the wrong rank");
    checkAxesOf(x);
    for (int d = 0; d < x.rank(); ++d)
      check(node_.shape[d] == x.shape[node_.axes[d]], "has the wrong shape");
  }

  void checkReshape() const {
    check(mayBeEqual(productOf(source().shape), productOf(node_.shape)),
          "changes the number of elements");
  }

  void checkSlice() const {
    const Node& x = source();
    const int axis = onlyAxisOf(x);
    checkOtherExtentsKept(x, axis);
    check(node_.step > 0, "has a step that is not positive");
    const Extent end = node_.extent + (node_.shape[axis] - 1) * node_.step + 1;
    check(mayBeAtMost(0, node_.extent) && mayBeAtMost(end, x.shape[axis]),
          "reaches outside its operand");
  }

  void checkFlip() const {
    check(source().shape == node_.shape, "changes the shape");
    checkAxesOf(node_);
  }

  void checkWindow() const {
    const Node& x = source();
    const int axis = onlyAxisOf(x, 1);
    checkOtherExtentsKept(x, axis);
    check(node_.step > 0, "has a step that is not positive");
    const Extent end = (node_.shape[axis] - 1) * node_.step + node_.shape.back();
    check(mayBeAtMost(end, x.shape[axis]), "reaches outside its operand");
  }

  void checkPad() const {
    const Node& x = source(2);
    const int axis = onlyAxisOf(x);
    checkOtherExtentsKept(x, axis);
    check(operand(1).rank() == 0 && operand(1).dtype == x.dtype, "has a filler of the wrong type");
    check(mayBeAtMost(0, node_.extent) &&
              mayBeAtMost(node_.extent + x.shape[axis], node_.shape[axis]),
          "pads by a negative amount");
  }

  void checkCat() const {
    check(!node_.operands.empty() && node_.operands.size() <= max_cat_operands,
          "has the wrong number of operands");
    const int axis = onlyAxisOf(node_);
    Extent total = 0;
    for (const NodeId used : node_.operands) {
      const Node& piece = graph_[used];
      check(piece.dtype == node_.dtype && piece.rank() == node_.rank(),
            "has a piece of another dtype or rank");
      for (int d = 0; d < piece.rank(); ++d)
        check(d == axis || mayBeEqual(piece.shape[d], node_.shape[d]),
              "has a piece of another shape");
      total = total + piece.shape[axis];
    }
    check(total == node_.shape[axis], "is not as long as its pieces");
  }

  void checkIndexInto(const Node& x) const {
    const Node& index = operand(1);
    check(node_.axes.size() == 1, "needs exactly one axis");
    checkAxesOf(x);
    const int axis = node_.axes[0];
    check(index.dtype == DType::I32 || index.dtype == DType::I64, "has no i32 or i64 index");
    check(index.rank() == x.rank(), "has an index of another rank");
    for (int d = 0; d < x.rank(); ++d)
      check(d == axis || mayBeAtMost(index.shape[d], x.shape[d]), "reaches outside its operand");
  }

  void checkGather() const {
    checkIndexInto(source(2));
    check(operand(1).shape == node_.shape, "lacks its index's shape");
  }

  void checkWrite(size_t operand_count) const {
    check(source(operand_count).shape == node_.shape, "changes the shape");
    check(viewsBetween(graph_, node_.operands[0], writtenView(node_)).has_value(),
          "writes through something that is no view of its operand");
    check(operand(2).shape == operand(1).shape && operand(2).dtype == node_.dtype,
          "has a source that does not fit");
  }

  void checkScatter() const {
    checkWrite(node_.operands.size() == 4 ? 4 : 3);
    checkIndexInto(graph_[writtenView(node_)]);
    if (!node_.accumulates) return;
    check(llvm::is_contained({DType::F32, DType::F64, DType::I32, DType::I64}, node_.dtype),
          "cannot accumulate its dtype");
    check(llvm::is_contained({Combiner::Sum, Combiner::Prod, Combiner::Max, Combiner::Min},
                             node_.combiner),
          "cannot accumulate by its combiner");
  }

  void checkCondition() const {
    check(source(2).shape == node_.shape, "changes the shape");
    check(operand(1).dtype == DType::Bool && operand(1).shape == node_.shape,
          "has a condition that does not fit");
  }

  void checkReduce() const {
    checkOperandCount(1);
    const Node& x = operand(0);
    checkAxesOf(x);
    check(llvm::is_sorted(node_.axes), "has axes that do not ascend");
    check(node_.part >= 0 && node_.part < partCount(node_.combiner), "has no such part");
    check(combinerAccepts(node_.combiner, x.dtype), "does not take its operand's dtype");
    check(node_.dtype == (isPosition(node_.combiner, node_.part) ? DType::I64 : x.dtype),
          "has the wrong dtype");
    std::vector<Extent> kept;
    for (int d = 0; d < x.rank(); ++d) {
      if (!llvm::is_contained(node_.axes, d)) kept.push_back(x.shape[d]);
    }
    check(kept == node_.shape, "has the wrong shape");
  }

  void checkScan() const {
    checkOperandCount(1);
    const Node& x = operand(0);
    checkAxesOf(x);
    check(node_.axes.size() == 1, "must have one axis");
    check(partCount(node_.combiner) == 1, "cannot scan");
    check(combinerAccepts(node_.combiner, x.dtype), "does not take its operand's dtype");
    check(node_.dtype == x.dtype && node_.shape == x.shape, "differs in type from its operand");
  }

  void checkSegmentReduce() const {
    const Node& x = source(node_.operands.size() == 3 ? 3 : 2);
    checkOtherExtentsKept(x, onlyAxisOf(x));
    check(node_.rank() == 3 && node_.axes[0] == 1, "does not reduce the rows of [B, E, D]");
    check(partCount(node_.combiner) == 1 && combinerAccepts(node_.combiner, x.dtype),
          "has a combiner that does not fit");
    for (size_t position = 1; position < node_.operands.size(); ++position) {
      const Node& rows = operand(position);
      const Extent bounds = (node_.shape[1] - 1) * node_.step + 2;
      const std::vector<Extent> shape{x.shape[0], position == 1 ? bounds : x.shape[1]};
      check(categoryOf(rows.dtype) == Category::Integer && rows.shape == shape,
            "has bounds or an order that does not fit");
    }
  }

  void checkSort() const {
    checkOperandCount(1);
    const Node& x = operand(0);
    checkOtherExtentsKept(x, onlyAxisOf(x));
    check(node_.part == 0 || node_.part == 1, "has no such part");
    check(combinerAccepts(Combiner::ArgMax, x.dtype) || x.dtype == DType::F16 ||
              x.dtype == DType::BF16,
          "does not take its operand's dtype");
    check(node_.dtype == (node_.part == 0 ? x.dtype : DType::I64), "has the wrong dtype");
  }

  void checkSearch() const {
    checkOperandCount(2);
    const Node& sorted = operand(0);
    check(onlyAxisOf(sorted) == node_.rank() - 1, "does not run along the last axis");
    checkOtherExtentsKept(sorted, node_.axes[0]);
    check(combinerAccepts(Combiner::ArgMax, sorted.dtype) && operand(1).dtype == sorted.dtype,
          "does not take its operands' dtypes");
    check(node_.dtype == DType::I64 && node_.shape == operand(1).shape, "has the wrong type");
  }

  void checkOpaque() const {
    for (const NodeId id : node_.operands) {
      check(graph_[id].hasOwnMemory() || graph_[id].isMatmul(),
            "takes more than clones and writes, and the results of matmuls");
    }
  }

  /// Checks the dtypes of a product's result and of its two factors.
  void checkFactorTypes() const {
    const DType left = operand(0).dtype;
    const DType right = operand(1).dtype;
    if (isByteProduct(node_)) {
      const bool is_signed_matmul = left == DType::I8 && node_.kind == NodeKind::Matmul;
      return check((left == DType::U8 || is_signed_matmul) && right == DType::I8,
                   "is i32, and is no product of bytes");
    }
    check(llvm::is_contained({DType::F16, DType::BF16, DType::F32, DType::F64}, node_.dtype),
          "is no f16, bf16, f32 or f64");
    check(isFloat8(left) ? isFloat8(right) : right == left, "has operands of two dtypes");
    const bool is_narrow = isFloat8(left) || left == DType::F16 || left == DType::BF16;
    check(left == node_.dtype || (is_narrow && isWideningMatmul(graph_, node_)),
          "has operands of another dtype");
  }

  /// Checks what matmuls and convolutions share. A bias runs along `axis` of the result.
  void checkProduct(int axis) const {
    check(node_.operands.size() == 2 || node_.operands.size() == 3,
          "has the wrong number of operands");
    checkFactorTypes();
    check(node_.operands.size() == 2 ||
              (operand(0).dtype == node_.dtype && operand(2).dtype == node_.dtype),
          "has a bias, and more than one dtype");
    check(
        node_.rank() >= 2 && operand(0).rank() == node_.rank() && operand(1).rank() == node_.rank(),
        "has the wrong rank");
    check(node_.operands.size() == 2 ||
              (operand(2).rank() == 1 && mayBeEqual(operand(2).shape[0], node_.shape[axis])),
          "has a bias that does not fit");
  }

  void checkMatmul() const {
    const int rows = node_.rank() - 2;
    const int columns = node_.rank() - 1;
    checkProduct(columns);
    checkOtherExtentsKept(operand(0), columns);
    checkOtherExtentsKept(operand(1), rows);
    check(mayBeEqual(operand(0).shape[columns], operand(1).shape[rows]), "has two depths");
  }

  void checkGroupedMatmul() const {
    check(node_.operands.size() == 3 || node_.operands.size() == 4,
          "has the wrong number of operands");
    checkFactorTypes();
    for (const NodeId list : llvm::drop_begin(node_.operands, 2)) {
      check(graph_[list].rank() == 1 && categoryOf(graph_[list].dtype) == Category::Integer,
            "has an operand that is no list of integers");
    }
    const bool groups_rows = node_.kind == NodeKind::RowGroupedMatmul;
    const std::vector<Extent>& left = operand(0).shape;
    const std::vector<Extent>& right = operand(1).shape;
    check(left.size() == 2 && right.size() == (groups_rows ? 3 : 2), "has the wrong rank");
    check(mayBeEqual(left[1], right.rbegin()[1]), "has two depths");
    const Extent& groups = operand(2).shape[0];
    check(!groups_rows || mayBeEqual(right[0], groups), "has no matrix for each group");
    const bool gathers_rows = groups_rows && node_.operands.size() > 3;
    std::vector<Extent> shape{gathers_rows ? operand(3).shape[0] : left[0], right.back()};
    if (!groups_rows) shape.insert(shape.begin(), groups);
    check(shape == node_.shape, "has the wrong shape");
  }

  void checkBlockScaledMatmul() const {
    check(node_.operands.size() == 4 && node_.rank() == 2, "has the wrong operands or rank");
    checkFactorTypes();
    check(isFloat8(operand(0).dtype) && operand(2).dtype == DType::F32 &&
              operand(3).dtype == DType::F32,
          "has no 8-bit floats with f32 scales");
    const auto check_shape = [&](int number, const Extent& rows, const Extent& columns) {
      const std::vector<Extent>& shape = operand(number).shape;
      check(shape.size() == 2 && mayBeEqual(shape[0], rows) && mayBeEqual(shape[1], columns),
            "has an operand of the wrong shape");
    };
    check(operand(0).rank() == 2, "has the wrong rank");
    const Extent& depth = operand(0).shape[1];
    check_shape(0, node_.shape[0], depth);
    check_shape(1, depth, node_.shape[1]);
    check_shape(2, node_.shape[0], scaleBlocksOf(depth));
    check_shape(3, scaleBlocksOf(depth), scaleBlocksOf(node_.shape[1]));
  }

  void checkLastContraction() const {
    check(node_.operands.size() >= 2 && node_.operands.size() <= 4,
          "has the wrong number of operands");
    const Node& logits = operand(0);
    const Node& values = operand(1);
    check(node_.dtype == DType::F32 && logits.dtype == DType::F32 && values.dtype == DType::F32,
          "is no f32");
    check(logits.rank() >= 2 && values.rank() == logits.rank(), "has the wrong rank");
    std::vector<Extent> shape(logits.shape.begin(), logits.shape.end() - 1);
    if (node_.isContractionResult()) shape.push_back(values.shape.back());
    check(shape == node_.shape, "has the wrong shape");
  }

  void checkConvolution() const {
    checkProduct(1);
    const std::vector<Extent>& x = operand(0).shape;
    const std::vector<Extent>& filters = operand(1).shape;
    check(node_.groups > 0 && mayBeEqual(x[1], filters[1] * node_.groups),
          "has the wrong channels");
    check(!node_.slides.empty() && node_.slides.size() + 2 == x.size(), "has the wrong slides");
    std::vector<Extent> shape{x[0], filters[0]};
    for (const Slide slide : node_.slides) {
      check(slide.stride > 0 && slide.dilation > 0 && slide.padding >= 0, "has a wrong slide");
      shape.push_back(slidExtent(x[shape.size()], filters[shape.size()], slide));
    }
    check(shape == node_.shape, "has the wrong shape");
  }

  const Graph& graph_;
  NodeId id_;
  const Node& node_;
};

bool hasNode(const Graph& graph, NodeId id) {
  return id >= 0 && id < graph.size();
}

void verifyInputs(const Graph& graph) {
  llvm::DenseSet<NodeId> listed;
  for (const Input& input : graph.inputs) {
    FW_INVARIANT(hasNode(graph, input.node) && graph[input.node].kind == NodeKind::Input,
                 "node {} is listed as an input, but is none", input.node);
    FW_INVARIANT(listed.insert(input.node).second, "input node {} is listed twice", input.node);
    const Node& node = graph[input.node];
    FW_INVARIANT(
        !input.default_value || (node.host_scalar && dtypeOf(*input.default_value) == node.dtype),
        "input '{}' has a default that does not fit it", node.name);
  }
  for (const auto& [id, weight] : graph.weights) {
    FW_INVARIANT(
        hasNode(graph, id) && graph[id].kind == NodeKind::Input && listed.insert(id).second,
        "node {} is listed as a weight, but is none", id);
    FW_INVARIANT(
        graph[id].dtype == weight->dtype() && llvm::equal(graph[id].shape, weight->shape()),
        "the weight '{}' has another type than its elements", graph[id].name);
  }
  for (NodeId id = 0; id < graph.size(); ++id)
    FW_INVARIANT(graph[id].kind != NodeKind::Input || listed.contains(id),
                 "input node {} is not listed", id);
}

void verifyAlias(const Graph& graph, const Output& output) {
  FW_INVARIANT(output.input >= 0 && output.input < std::ssize(graph.inputs),
               "output '{}' names no input", output.name);
  const NodeId target = graph.inputs[output.input].node;
  FW_INVARIANT(!graph[target].host_scalar, "output '{}' aliases a host scalar", output.name);
  if (output.kind == Output::Kind::View) {
    FW_INVARIANT(viewedNode(graph, output.node) == target, "output '{}' is no view of its input",
                 output.name);
    return;
  }
  const Node& value = graph[output.node];
  FW_INVARIANT(value.dtype == graph[target].dtype && value.shape == graph[target].shape,
               "output '{}' lacks the type of the input that it is written into", output.name);
}

void verifyOutputs(const Graph& graph) {
  llvm::StringSet<> names;
  llvm::DenseSet<int> written;
  for (const Output& output : graph.outputs) {
    FW_INVARIANT(hasNode(graph, output.node), "output '{}' names no node", output.name);
    FW_INVARIANT(names.insert(output.name).second, "two outputs are called '{}'", output.name);
    if (output.kind != Output::Kind::Fresh) verifyAlias(graph, output);
    FW_INVARIANT(output.kind != Output::Kind::InPlace || written.insert(output.input).second,
                 "input {} is written twice", output.input);
  }
}

}  // namespace

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) NodeVerifier(graph, id).run();
  verifyInputs(graph);
  verifyOutputs(graph);
}

}  // namespace fusewright
