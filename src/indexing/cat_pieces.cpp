#include "indexing/cat_pieces.h"

#include "indexing/specialize.h"

namespace fusewright {
namespace {

bool mayCut(const IterationSpace& space) {
  return !space.matmul && llvm::none_of(space.operations, [&](const Operation& operation) {
    if (operation.along != 0) return true;
    if (operation.kind != Operation::Kind::Store) return false;
    return operation.isIndirect() || operation.axes != space.allAxes() ||
           space.buffers[operation.buffer].packed;
  });
}

/// The positions along the axis at which some operand of a cat starts or ends.
Quantities edgesAlong(const IterationSpace& space, const Axis& axis) {
  Quantities edges{0, axis.extent};
  for (const Operation& operation : space.operations) {
    for (const IndexExpr& condition : operation.branch.negatives()) {
      const Quantity factor = condition.factorOf(*axis.variable);
      if (condition.terms().size() != 1 || withoutSign(factor) != 1) continue;
      const Quantity edge = factor == 1 ? condition.constant() * -1 : condition.constant() + 1;
      const bool is_inside = edge.value > 0 && edge.value < axis.extent.value;
      if (is_inside && !llvm::is_contained(edges, edge)) edges.push_back(edge);
    }
  }
  std::ranges::sort(edges, {}, &Quantity::value);
  return edges;
}

/// An extent that varies must never be 0, and its typical value must not be 1.
bool areAllExtents(llvm::ArrayRef<Quantity> edges) {
  return llvm::all_of(llvm::zip(edges, edges.drop_front()), [](const auto& ends) {
    const Quantity length = std::get<1>(ends) - std::get<0>(ends);
    return length.lowest() >= 1 && (!length.varies() || length.value > 1);
  });
}

}  // namespace

std::optional<CatAxis> findCatAxis(const IterationSpace& space) {
  std::optional<CatAxis> best;
  if (!mayCut(space)) return best;
  for (const auto& [number, axis] : llvm::enumerate(space.axes)) {
    CatAxis cat{static_cast<int>(number), edgesAlong(space, axis)};
    if (cat.pieces() > (best ? best->pieces() : 1) && areAllExtents(cat.edges))
      best = std::move(cat);
  }
  return best;
}

std::vector<IterationSpace> cutIntoPieces(const BoundGraph& bound, const IterationSpace& space,
                                          const CatAxis& cat) {
  std::vector<IterationSpace> pieces;
  for (const auto& [start, end] : llvm::zip(cat.edges, llvm::drop_begin(cat.edges))) {
    // With the start as a parameter, pieces of equal length share a binary.
    pieces.push_back(
        mergeAxes(narrowAxis(bound, space, cat.axis, start.spelled(true), end - start)));
  }
  return pieces;
}

}  // namespace fusewright
