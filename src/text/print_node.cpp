#include "text/print_node.h"

#include <charconv>
#include <cmath>

#include "ir/contraction.h"
#include "ir/faults.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "sizes/extent_algebra.h"
#include "support/dtype.h"
#include "support/error.h"
#include "text/literals.h"
#include "text/operators.h"

namespace fusewright::text {
namespace {

/// An expression, and the precedence of its outermost operator.
struct Phrase {
  std::string text;
  Precedence precedence = Precedence::Atom;

  /// The text, in parentheses if it binds more loosely than `needed`.
  std::string within(Precedence needed) const {
    return precedence < needed ? fmt::format("({})", text) : text;
  }
};

std::string axesLiteral(llvm::ArrayRef<int> axes) {
  std::vector<std::string> items;
  for (const int axis : axes) items.push_back(std::to_string(axis));
  return fmt::format("[{}]", llvm::join(items, ", "));
}

/// A short number that `dtype` rounds to the same value: 0.1 in place of 0.10000000149011612.
Scalar shortestFor(const Scalar& value, DType dtype) {
  const auto* real = std::get_if<double>(&value);
  if (!real || !std::isfinite(*real) || dtype == DType::F64) return value;
  const std::string digits = fmt::format("{}", static_cast<float>(*real));
  double shortest = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), shortest);
  return sameBits(castScalar(shortest, dtype), value) ? shortest : value;
}

Phrase numberPhrase(const Node& node) {
  if (node.kind == NodeKind::Size) {
    const std::string text = node.extent.str();
    return {text, llvm::all_of(text, isNameCharacter) ? Precedence::Atom : Precedence::Comparison};
  }
  const std::string text = literalText(shortestFor(node.value, node.dtype));
  return {text, text.starts_with('-') ? Precedence::Unary : Precedence::Atom};
}

class NodePrinter {
 public:
  NodePrinter(const Graph& graph, const PrintPlan& plan) : graph_(graph), plan_(plan) {}

  Phrase definition(const Node& node) const {
    if (node.kind == NodeKind::Elementwise) return elementwise(node);
    if (isLiteral(node)) {
      const std::string_view maker = node.host_scalar ? "scalar" : dtypeName(node.dtype);
      return {fmt::format("{}({})", maker, numberPhrase(node).text)};
    }
    if (node.kind == NodeKind::Iota) return {fmt::format("iota({})", node.shape[0].str())};
    if (node.kind == NodeKind::RandomBits) {
      return {fmt::format("random_bits({}, {}, stream={})", extentsText(node.shape),
                          dtypeName(node.dtype), node.stream)};
    }
    if (node.kind == NodeKind::Opaque)
      return {fmt::format("opaque({}, [{}])", escape(node.name), operandList(node))};
    if (node.kind == NodeKind::BlockScaledMatmul)
      return {fmt::format("{}({})", opName(node), operandList(node))};
    if (node.isMatmul()) return {matmulText(node)};
    if (node.kind == NodeKind::Convolution) return {convolutionText(node)};
    if (node.kind == NodeKind::Cat)
      return {fmt::format("cat([{}], axis={})", operandList(node), node.axes[0])};
    return {callOnTensor(node, operand(node, 0).text)};
  }

 private:
  std::string callOnTensor(const Node& node, const std::string& x) const {
    switch (node.kind) {
      case NodeKind::Broadcast: return fmt::format("broadcast({}, {})", x, extentsText(node.shape));
      case NodeKind::Permute: return fmt::format("permute({}, {})", x, axesLiteral(node.axes));
      case NodeKind::Reshape: return fmt::format("reshape({}, {})", x, extentsText(node.shape));
      case NodeKind::Slice: return narrowText(node, x);
      case NodeKind::Flip: return fmt::format("flip({}, {})", x, axesLiteral(node.axes));
      case NodeKind::Window:
        return fmt::format("unfold({}, axis={}, size={}, step={})", x, node.axes[0],
                           node.shape.back().str(), node.step);
      case NodeKind::Pad: return padText(node, x);
      case NodeKind::Gather:
        return fmt::format("gather({}, {}, {})", x, node.axes[0], operand(node, 1).text);
      case NodeKind::Scatter: return scatterText(node, x);
      case NodeKind::Overwrite: return fmt::format("overwrite({})", operandList(node));
      case NodeKind::Check:
        return fmt::format(R"(with_check({}, {}, error="{}"))", operandList(node),
                           escape(node.message), fault_names[static_cast<size_t>(node.fault)]);
      case NodeKind::OpaqueResult:
        return fmt::format("opaque_result({}, {}, {}, {})", x, node.part, dtypeName(node.dtype),
                           extentsText(node.shape));
      case NodeKind::Scan: return scanText(node, x);
      case NodeKind::Sort: return sortText(node, x);
      case NodeKind::Search:
        return fmt::format("searchsorted({}{})", operandList(node),
                           node.ordering.after_ties ? ", right=true" : "");
      case NodeKind::Reduce:
        return fmt::format(R"(reduce({}, "{}"{}, axes={}))", x, combinerName(node.combiner),
                           node.part == 0 ? "" : fmt::format(", part={}", node.part),
                           axesLiteral(node.axes));
      default: FW_BUG("{} has no definition to print", opName(node));
    }
  }

  static std::string scanText(const Node& node, const std::string& x) {
    if (node.combiner == Combiner::Sum || node.combiner == Combiner::Prod)
      return fmt::format("{}({}, axis={})", opName(node), x, node.axes[0]);
    return fmt::format(R"(scan({}, "{}", axis={}))", x, combinerName(node.combiner), node.axes[0]);
  }

  static std::string sortText(const Node& node, const std::string& x) {
    return fmt::format("sort_part({}, {}, axis={}{}{}{})", x, node.shape[node.axes[0]].str(),
                       node.axes[0], node.part == 1 ? ", part=1" : "",
                       node.ordering.descending ? ", descending=true" : "",
                       node.ordering.splits_zeros ? ", stable=false" : "");
  }

  std::string scatterText(const Node& node, const std::string& x) const {
    const auto into = [&](const std::string& target) {
      const std::string arguments = fmt::format("{}, {}, {}, {}", target, node.axes[0],
                                                operand(node, 1).text, operand(node, 2).text);
      if (!node.accumulates) return fmt::format("scatter({})", arguments);
      const bool selects = node.combiner == Combiner::Max || node.combiner == Combiner::Min;
      return fmt::format(R"(scatter_reduce({}, "{}{}"))", arguments, selects ? "a" : "",
                         combinerName(node.combiner));
    };
    if (node.operands.size() == 3) return into(x);
    const std::string view = operand(node, 3).text;
    return fmt::format("overwrite({}, {}, {})", x, view, into(view));
  }

  std::string matmulText(const Node& node) const {
    const MatmulOptions options = node.matmul;
    const bool is_wider =
        graph_[node.operands[0]].dtype == DType::I8 || isWideningMatmul(graph_, node);
    return fmt::format("{}({}{}{}{})", opName(node), operandList(node),
                       options.tf32 ? ", tf32=true" : "", options.pad ? "" : ", pad=false",
                       is_wider ? ", widen=true" : "");
  }

  std::string convolutionText(const Node& node) const {
    const auto list = [&](int Slide::* member) {
      return axesLiteral(llvm::map_to_vector(node.slides, std::mem_fn(member)));
    };
    return fmt::format("convolution({}, stride={}, padding={}, dilation={}, groups={})",
                       operandList(node), list(&Slide::stride), list(&Slide::padding),
                       list(&Slide::dilation), node.groups);
  }

  static std::string narrowText(const Node& node, const std::string& x) {
    const int axis = node.axes[0];
    return fmt::format("narrow({}, axis={}, start={}, length={}{})", x, axis, node.extent.str(),
                       node.shape[axis].str(),
                       node.step == 1 ? "" : fmt::format(", step={}", node.step));
  }

  std::string padText(const Node& node, const std::string& x) const {
    const int axis = node.axes[0];
    const Extent after = node.shape[axis] - node.extent - graph_[node.operands[0]].shape[axis];
    return fmt::format("pad_axis({}, axis={}, before={}, after={}, value={})", x, axis,
                       node.extent.str(), after.str(), operand(node, 1).text);
  }

  Phrase elementwise(const Node& node) const {
    if (node.op == Op::Bitcast)
      return {fmt::format("bitcast({}, {})", operandList(node), dtypeName(node.dtype))};
    if (node.op == Op::Cast && node.host_scalar)
      return {fmt::format("host_cast({}, {})", operandList(node), dtypeName(node.dtype))};
    const Operator* row = findOperator(node.op);
    if (!row) {
      const auto name = node.op == Op::Cast ? dtypeName(node.dtype) : infoOf(node.op).name;
      return {fmt::format("{}({})", name, operandList(node))};
    }
    const Precedence level = row->precedence;
    if (level == Precedence::Unary)
      return {fmt::format("{}{}", row->symbol, operand(node, 0).within(tighter(level))), level};
    const bool groups_from_left = level != Precedence::Comparison && level != Precedence::Power;
    return {
        fmt::format("{} {} {}", operand(node, 0).within(groups_from_left ? level : tighter(level)),
                    row->symbol, operand(node, 1).within(tighter(level))),
        level};
  }

  std::string operandList(const Node& user) const {
    std::vector<std::string> items;
    for (size_t i = 0; i < user.operands.size(); ++i) items.push_back(operand(user, i).text);
    return llvm::join(items, ", ");
  }

  Phrase operand(const Node& user, size_t position) const {
    const NodeId id = user.operands[position];
    if (!plan_.isInlined(id)) return {plan_.names[id]};
    const Node& node = graph_[id];
    return isLiteral(node) && bareNumberRebuilds(user, node) ? numberPhrase(node)
                                                             : definition(node);
  }

  /// Whether promotion turns the plain number into this very node, as in `x * 0.5`.
  bool bareNumberRebuilds(const Node& user, const Node& literal) const {
    if (user.kind != NodeKind::Elementwise || !findOperator(user.op)) return false;
    // The builder expands `x ** 2.0` into a product, but not `x ** f32(2.0)`.
    if (user.op == Op::Pow && !literal.host_scalar) return false;
    // Without another operand that is a node, the parser would fold the operator away.
    const bool has_like_operand = llvm::any_of(user.operands, [&](NodeId other) {
      return !isLiteral(graph_[other]) && graph_[other].host_scalar == user.host_scalar;
    });
    const bool keeps_its_dtype = dtypeOf(castScalar(false, literal.dtype)) == literal.dtype;
    return has_like_operand && literal.host_scalar == keeps_its_dtype;
  }

  const Graph& graph_;
  const PrintPlan& plan_;
};

}  // namespace

std::string definitionText(const Graph& graph, const PrintPlan& plan, NodeId id) {
  return NodePrinter(graph, plan).definition(graph[id]).text;
}

}  // namespace fusewright::text
