#include "indexing/short_reductions.h"

namespace fusewright {
namespace {

/// ir/op_table.h says what each combiner gives for infinities and NaNs.
class ReductionSpeller {
 public:
  ReductionSpeller(const Graph& graph, NodeId id, llvm::ArrayRef<int> elements,
                   const Predicate& branch, IterationSpace& space)
      : node_(graph[id]),
        id_(id),
        dtype_(graph[node_.operands[0]].dtype),
        elements_(elements),
        branch_(branch),
        space_(space) {}

  int run() {
    switch (node_.combiner) {
      case Combiner::Sum: return fold(Op::Add, constant(false));
      case Combiner::Prod: return fold(Op::Mul);
      case Combiner::Max: return fold(Op::Maximum);
      case Combiner::Min: return fold(Op::Minimum);
      case Combiner::ArgMax: return extreme(Op::Le);
      case Combiner::ArgMin: return extreme(Op::Ge);
      case Combiner::Welford: return welford();
      case Combiner::MaxSumExp: return node_.part == 0 ? fold(Op::Maximum) : sumOfExponentials();
      case Combiner::LogSumExp: break;
    }
    FW_BUG("{} cannot be spelled out", combinerName(node_.combiner));
  }

 private:
  int constant(const Scalar& value, DType dtype) {
    return space_.add({.dtype = dtype, .value = castScalar(value, dtype), .node = id_});
  }
  int constant(const Scalar& value) { return constant(value, dtype_); }

  int apply(Op op, llvm::ArrayRef<int> operands, DType dtype) {
    return space_.add({.kind = Operation::Kind::Elementwise,
                       .dtype = dtype,
                       .operands = {operands.begin(), operands.end()},
                       .branch = branch_,
                       .op = op,
                       .node = id_});
  }
  int apply(Op op, llvm::ArrayRef<int> operands) { return apply(op, operands, dtype_); }

  int fold(Op op, std::optional<int> total = std::nullopt) {
    for (const int element : elements_) total = total ? apply(op, {*total, element}) : element;
    return total.value();
  }

  /// The first NaN wins, or else the first element than which no other is better.
  int extreme(Op is_no_better) {
    int best = elements_[0];
    int position = constant(false, DType::I32);
    for (int64_t number = 1; number < std::ssize(elements_); ++number) {
      const int element = elements_[number];
      const int loses = apply(is_no_better, {element, best}, DType::Bool);
      const int has_nan = apply(Op::Ne, {best, best}, DType::Bool);
      const int stays = apply(Op::BitwiseOr, {loses, has_nan}, DType::Bool);
      best = apply(Op::Where, {stays, best, element});
      if (node_.part == 1)
        position = apply(Op::Where, {stays, position, constant(number, DType::I32)}, DType::I32);
    }
    return node_.part == 0 ? best : apply(Op::Cast, {position}, node_.dtype);
  }

  int welford() {
    const auto count = static_cast<double>(elements_.size());
    if (node_.part == 2) return constant(count);
    // Distances from the first element lose nothing to a large mean.
    int distances = constant(false);
    for (const int element : elements_)
      distances = apply(Op::Add, {distances, apply(Op::Sub, {element, elements_[0]})});
    const int nan_unless_finite = apply(Op::Sub, {distances, distances});
    const int shift = apply(Op::Fma, {distances, constant(1 / count), nan_unless_finite});
    const int mean = apply(Op::Add, {elements_[0], shift});
    if (node_.part == 0) return mean;

    int squares = constant(false);
    for (const int element : elements_) {
      const int deviation = apply(Op::Sub, {element, mean});
      squares = apply(Op::Fma, {deviation, deviation, squares});
    }
    return squares;
  }

  /// The terms are a softmax's numerators, so it computes them only once.
  int sumOfExponentials() {
    const int largest = fold(Op::Maximum);
    const int zero = constant(false);
    int total = zero;
    for (const int element : elements_)
      total = apply(Op::Add, {total, apply(Op::Exp, {apply(Op::Sub, {element, largest})})});
    const int lowest = constant(identityOf(Combiner::Max, 0, dtype_));
    return apply(Op::Where, {apply(Op::Eq, {largest, lowest}, DType::Bool), zero, total});
  }

  const Node& node_;
  NodeId id_;
  /// That of the elements.
  DType dtype_;
  llvm::ArrayRef<int> elements_;
  const Predicate& branch_;
  IterationSpace& space_;
};

}  // namespace

bool isShortReduction(const BoundGraph& bound, NodeId id) {
  const Node& node = bound.graph()[id];
  if (node.kind != NodeKind::Reduce || bound[node.operands[0]].numel == 0) return false;
  Quantity length = 1;
  for (const int axis : node.axes) length = length * bound[node.operands[0]].shape[axis];
  return isShortExtent(length) && node.combiner != Combiner::LogSumExp &&
         categoryOf(node.dtype) != Category::Complex;
}

int spellOutReduction(const Graph& graph, NodeId id, llvm::ArrayRef<int> elements,
                      const Predicate& branch, IterationSpace& space) {
  return ReductionSpeller(graph, id, elements, branch, space).run();
}

}  // namespace fusewright
