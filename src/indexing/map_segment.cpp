// Finds the axes of a segment's iteration space.
#include "indexing/contraction_placement.h"
#include "indexing/halves_placement.h"
#include "indexing/mapper.h"
#include "indexing/short_axes.h"
#include "indexing/slice_placement.h"
#include "indexing/specialize.h"
#include "indexing/tile_roles.h"

namespace fusewright {
namespace {

/// A space with these axes, and no operations.
IterationSpace emptySpace(llvm::ArrayRef<Quantity> extents) {
  IterationSpace space{.pool = std::make_shared<AtomPool>()};
  for (const auto& [number, extent] : llvm::enumerate(extents))
    space.axes.push_back(
        {extent, &space.pool->variable("axis", extent, bit(static_cast<int>(number)))});
  return space;
}

/// Splits an axis that some reshape divides evenly, so that the division goes away. `extents` are
/// those of `axes`. Returns false if there is no such axis.
bool splitAnAxis(const AtomPool& pool, llvm::ArrayRef<Axis> axes, Quantities& extents) {
  for (const Atom& atom : pool.atoms()) {
    for (const auto& [number, axis] : llvm::enumerate(axes)) {
      const Quantity factor = withoutSign(atom.dividend.factorOf(*axis.variable));
      if (factor.value == 0 || atom.kind == Atom::Kind::Variable ||
          !alwaysDivides(factor, atom.denominator))
        continue;
      const Quantity inner = atom.denominator / factor;
      if (inner.value == 1 || inner.value == axis.extent.value ||
          !alwaysDivides(inner, axis.extent))
        continue;
      extents[number] = inner;
      extents.insert(extents.begin() + number, axis.extent / inner);
      return true;
    }
  }
  return false;
}

using PlaceOnAxes = llvm::function_ref<OrRefusal<Placement>(llvm::ArrayRef<Axis>)>;

/// Maps the segment onto the axes `outer` and then `inner`. It starts again each time that it finds
/// one of the former to split.
OrRefusal<IterationSpace> mapOnto(const BoundGraph& bound, const Segment& segment, Quantities outer,
                                  const Quantities& inner, PlaceOnAxes place_on) {
  while (true) {
    Quantities extents = outer;
    llvm::append_range(extents, inner);
    IterationSpace space = emptySpace(extents);
    OrRefusal<Placement> placement = place_on(space.axes);
    auto* placed = std::get_if<Placement>(&placement);
    const std::optional<Refusal> refusal =
        placed != nullptr ? Mapper(bound, segment, std::move(*placed), space).run()
                          : std::get<Refusal>(placement);
    if (splitAnAxis(*space.pool, llvm::ArrayRef(space.axes).take_front(outer.size()), outer))
      continue;
    if (refusal) return *refusal;
    return space;
  }
}

/// Each last contraction has an epilogue of its own.
bool mixesLastContractions(const IterationSpace& space) {
  const TileRoles roles(space);
  if (roles.lasts().size() < 2) return false;
  const auto first_stores = storesOf(space, roles.lasts()[0]);
  return llvm::any_of(storesOf(space, roles.lasts()[1]),
                      [&](int store) { return llvm::is_contained(first_stores, store); });
}

/// Its axes are not merged, since each has its role. Splitting the rows' axes is what tells the
/// heads of a group, which share their keys, from the groups.
OrRefusal<IterationSpace> mapChain(const BoundGraph& bound, const Segment& segment,
                                   const ContractionChain& chain) {
  const auto map = [&](const SharedRights& shared) {
    return mapOnto(bound, segment, rowExtentsOf(bound, chain), innerExtentsOf(bound, chain),
                   [&](llvm::ArrayRef<Axis> axes) {
                     return placeContractions(bound, segment, chain, axes, shared);
                   });
  };
  SharedRights shared(chain.lasts.size());
  std::optional<IterationSpace> best;
  const auto shares = [&](size_t first, size_t last) {
    if (!mayShareRightOperand(bound, chain.firsts[first], chain.lasts[last])) return false;
    SharedRights tried = shared;
    tried[last] = first;
    OrRefusal<IterationSpace> answer = map(tried);
    auto* space = std::get_if<IterationSpace>(&answer);
    if (space == nullptr) return false;
    const TileRoles roles(*space);
    if (roles.lasts()[last].right != roles.firsts()[first].right) return false;
    shared = tried;
    best = std::move(*space);
    return true;
  };
  for (size_t last = 0; last < chain.lasts.size(); ++last) {
    for (size_t first = 0; first < chain.firsts.size(); ++first) {
      if (shares(first, last)) break;
    }
  }
  OrRefusal<IterationSpace> answer = best ? std::move(*best) : map(shared);
  const auto* space = std::get_if<IterationSpace>(&answer);
  if (space != nullptr && mixesLastContractions(*space))
    return Refusal{RefusalKind::OtherProduct, "one result is made from two products"};
  return answer;
}

Quantities withoutOnes(Quantities extents) {
  llvm::erase(extents, Quantity(1));
  return extents;
}

Quantities longExtentsOf(const BoundGraph& bound, NodeId id) {
  return withoutOnes(bound[id].shape);
}

OrRefusal<IterationSpace> mapOntoAnchor(
    const BoundGraph& bound, const Segment& segment, bool keeps_order,
    ShortReductions short_reductions = ShortReductions::Collective) {
  const NodeId anchor = chooseAnchor(bound, segment, short_reductions);
  const auto place_on = [&](llvm::ArrayRef<Axis> axes) -> OrRefusal<Placement> {
    OrRefusal<Placement> answer = place(bound, segment, anchor, axes, short_reductions);
    const auto* placement = std::get_if<Placement>(&answer);
    if (placement != nullptr && keeps_order && !reducesInOrder(bound, *placement, axes))
      return Refusal{RefusalKind::DifferentReductionAxes,
                     "a batch-invariant kernel adds the elements of each row in their own order"};
    return answer;
  };
  return mapOnto(bound, segment, longExtentsOf(bound, anchor), {}, place_on);
}

std::optional<NodeId> findSegmentReduce(const Graph& graph, const Segment& segment) {
  const auto found = llvm::find_if(
      segment.nodes, [&](NodeId id) { return graph[id].kind == NodeKind::SegmentReduce; });
  return found != segment.nodes.end() ? std::optional(*found) : std::nullopt;
}

/// The space has the axes of a SegmentReduce's result, and then one along its longest run.
OrRefusal<IterationSpace> mapRuns(const BoundGraph& bound, const Segment& segment, NodeId id) {
  const Node& node = bound.graph()[id];
  const auto is_another = [&](NodeId other) { return other != id && isCollective(bound, other); };
  if (llvm::any_of(segment.nodes, is_another))
    return Refusal{
        RefusalKind::DifferentReductionAxes,
        fmt::format("{} shares a kernel with no other reduction", describe(bound.graph(), id))};
  return mapOnto(bound, segment, longExtentsOf(bound, id), {bound.evaluate(node.extent)},
                 [&](llvm::ArrayRef<Axis> axes) {
                   return place(bound, segment, id, axes.drop_back(), ShortReductions::Collective);
                 });
}

std::optional<Refusal> whyNotGenerated(const BoundGraph& bound, const Segment& segment,
                                       NodeId product) {
  if (const char* why = whyNoMainLoop(bound, product))
    return Refusal{RefusalKind::OtherProduct, why};
  for (const NodeId operand : bound.graph()[product].operands) {
    if (llvm::binary_search(segment.nodes, bound[operand].shown.value_or(operand)))
      return Refusal{RefusalKind::Cycle, "a matmul's operands must be in memory before it starts"};
  }
  return std::nullopt;
}

/// Its axes are not merged either, so that the rows stay apart from the columns.
OrRefusal<IterationSpace> mapEpilogue(const BoundGraph& bound, const Segment& segment,
                                      llvm::ArrayRef<NodeId> products) {
  for (const NodeId id : products) {
    if (std::optional<Refusal> refusal = whyNotGenerated(bound, segment, id)) return *refusal;
  }
  OrRefusal<IterationSpace> answer = mapOntoAnchor(bound, segment, false);
  if (std::holds_alternative<IterationSpace>(answer)) return answer;
  if (const std::optional<Quantities> half = shapeOfHalf(bound, segment, products[0])) {
    OrRefusal<IterationSpace> halved = mapOnto(
        bound, segment, withoutOnes(*half), {},
        [&](llvm::ArrayRef<Axis> axes) { return placeHalves(bound, segment, *half, axes); });
    if (std::holds_alternative<IterationSpace>(halved)) return halved;
  }
  OrRefusal<IterationSpace> sliced = mapOnto(
      bound, segment, longExtentsOf(bound, products[0]), {},
      [&](llvm::ArrayRef<Axis> axes) { return placeSlices(bound, segment, products[0], axes); });
  return std::holds_alternative<IterationSpace>(sliced) ? std::move(sliced) : std::move(answer);
}

}  // namespace

OrRefusal<IterationSpace> mapSegment(const BoundGraph& bound, const Segment& segment,
                                     bool keeps_order) {
  if (const ContractionChain chain = chainOf(bound.graph(), segment); !chain.lasts.empty())
    return mapChain(bound, segment, chain);
  const std::optional<NodeId> runs = findSegmentReduce(bound.graph(), segment);
  if (const std::vector<NodeId> products = segment.products(bound.graph()); !products.empty()) {
    if (runs) return Refusal{RefusalKind::OtherProduct, "an epilogue cannot reduce runs"};
    return mapEpilogue(bound, segment, products);
  }

  OrRefusal<IterationSpace> answer =
      runs ? mapRuns(bound, segment, *runs) : mapOntoAnchor(bound, segment, keeps_order);
  auto* space = std::get_if<IterationSpace>(&answer);
  if (space == nullptr) return answer;
  // The mapper leaves nothing to simplify but indices, and roundings before a pad or a cat.
  const auto invites_simplifying = [](const Operation& operation) {
    const bool selects_narrow =
        operation.kind == Operation::Kind::Select && bitsOf(operation.dtype) == 16;
    return operation.kind == Operation::Kind::Index || operation.is_proven || selects_narrow;
  };
  if (llvm::any_of(space->operations, invites_simplifying)) *space = simplifySpace(bound, *space);
  return mergeAxes(std::move(*space), keeps_order);
}

std::optional<IterationSpace> mapUnrolled(const BoundGraph& bound, const Segment& segment,
                                          bool keeps_vector_axes) {
  if (findSegmentReduce(bound.graph(), segment)) return std::nullopt;
  const OrRefusal<IterationSpace> answer =
      mapOntoAnchor(bound, segment, false, ShortReductions::SpelledOut);
  const auto* space = std::get_if<IterationSpace>(&answer);
  if (space == nullptr) return std::nullopt;
  return unrollShortAxes(bound, mergeAxes(simplifySpace(bound, *space)), keeps_vector_axes);
}

}  // namespace fusewright
