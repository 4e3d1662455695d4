#include "indexing/placement.h"

#include <deque>

#include "indexing/short_reductions.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"

namespace fusewright {
namespace {

// A *direction* is a set of axes that reductions run over. Four suffice for rows, groups within
// rows, columns and the whole tensor. Each further one could need another launch.
constexpr size_t max_directions = 4;

/// Some axes of the space, flattened into one.
struct Run {
  IndexExpr flat;
  Quantity count = 1;
};

Run runOver(llvm::ArrayRef<Axis> axes, Dependencies along) {
  Run run;
  for (const Axis& axis : axes) {
    if ((axis.variable->dependencies & along) == 0) continue;
    run.flat = run.flat * axis.extent + IndexExpr(*axis.variable);
    run.count = run.count * axis.extent;
  }
  return run;
}

/// Runs `flat` through the axes `along` of `shape`, and leaves the other indices as they are.
Position spread(Position position, const IndexExpr& flat, llvm::ArrayRef<int> along,
                llvm::ArrayRef<Quantity> shape) {
  Quantities extents;
  for (const int axis : along) extents.push_back(shape[axis]);
  for (const auto& [axis, index] : llvm::zip_equal(along, unflatten(flat, extents)))
    position[axis] = index;
  return position;
}

template <class List>
List withoutAxes(List list, llvm::ArrayRef<int> axes) {
  for (const int axis : llvm::reverse(axes)) list.erase(list.begin() + axis);
  return list;
}

/// Whether it is a sort whose result has only the start of each row.
bool isTruncatedSort(const BoundGraph& bound, NodeId id) {
  const Node& node = bound.graph()[id];
  return node.kind == NodeKind::Sort && bound[id].shape != bound[node.operands[0]].shape;
}

/// Whether each element of the result lies where one of the operand does.
bool runsAlongRow(const Node& node) {
  return node.kind == NodeKind::Scan || node.kind == NodeKind::Sort;
}

bool keepsPositions(const Node& node) {
  return node.kind == NodeKind::Elementwise || node.kind == NodeKind::Check || runsAlongRow(node);
}

/// Carries the anchor's position along the segment's edges in both directions, so that values which
/// are computed from each other meet at the same point. Any placement is valid: a poor one only
/// costs loads, or is refused when a reduction turns out to be needed away from its home.
class Placer {
 public:
  Placer(const BoundGraph& bound, const Segment& segment, llvm::ArrayRef<Axis> axes,
         ShortReductions short_reductions)
      : bound_(bound), graph_(bound.graph()), segment_(segment), axes_(axes) {
    placement_.short_reductions = short_reductions;
    for (const NodeId id : segment.nodes) {
      for (const NodeId operand : graph_[id].operands) users_[operand].push_back(id);
    }
  }

  OrRefusal<Placement> run(NodeId anchor) {
    const Position start = unflatten(runOver(axes_, ~Dependencies{0}).flat, bound_[anchor].shape);
    if (const NodeId first = segment_.results[0]; graph_[first].isWrite()) {
      placement_.homes[first] = start;
      return std::move(placement_);
    }
    offer(anchor, start);
    spreadHomes();
    for (const NodeId id : segment_.nodes) {
      if (isCollective(bound_, id) && !spellsOut(id) && !placeCollective(id)) {
        return Refusal{RefusalKind::DifferentReductionAxes,
                       fmt::format("{} does not run along the axes of {}", describe(graph_, id),
                                   describe(graph_, anchor))};
      }
    }
    if (directions_.size() > max_directions) {
      return Refusal{RefusalKind::DifferentReductionAxes,
                     fmt::format("a kernel may reduce in at most {} directions", max_directions)};
    }
    for (const NodeId id : segment_.results) {
      if (placeByCount(id)) continue;
      return Refusal{RefusalKind::NoCommonShape,
                     fmt::format("{} must be stored, but does not fit the shape of {}",
                                 describe(graph_, id), describe(graph_, anchor))};
    }
    return std::move(placement_);
  }

 private:
  bool spellsOut(NodeId id) const { return isSpelledOut(bound_, id, placement_.short_reductions); }

  /// Makes `position` the value's home, if it has none yet and the position qualifies. Any position
  /// that is offered reaches every element, so it reaches each just once if the counts agree.
  void offer(NodeId id, Position position) {
    if (placement_.homes.contains(id) || !bound_.isOnDevice(id)) return;
    const Dependencies used = dependenciesOf(position);
    if (runOver(axes_, used).count != bound_[id].count) return;
    const bool is_computed = llvm::binary_search(segment_.nodes, id) && !spellsOut(id);
    if (is_computed && isReduction(bound_, id)) {
      if (runOver(axes_, ~Dependencies{0}).count == bound_[graph_[id].operands[0]].count)
        offerReduction(id, readingAllOthers(id, position));
      return;
    }
    if (is_computed && runsAlongRow(graph_[id]) && isCollective(bound_, id)) {
      if (isTruncatedSort(bound_, id) || !followsRow(graph_[id], position)) return;
      directions_.insert(axesAlong(graph_[id], position));
    }
    settle(id, std::move(position));
  }

  /// Whether some axes of the space run through the rows of a scan or a sort in order.
  bool followsRow(const Node& node, const Position& position) const {
    return position[node.axes[0]] == runOver(axes_, axesAlong(node, position)).flat &&
           staysApart(node, position);
  }

  /// A truncated sort lies at the start of its operand's rows, and so does what is computed from it
  /// element by element. Their homes have a guard.
  bool placeTruncatedSort(NodeId id) {
    const Node& sort = graph_[id];
    if (!placeByCount(sort.operands[0])) return false;
    const Position position = placement_.homes[sort.operands[0]];
    if (!followsRow(sort, position)) return false;
    Predicate is_kept;
    is_kept.requireLess(position[sort.axes[0]], bound_[id].shape[sort.axes[0]]);
    placeWithGuard(id, position, is_kept);
    return true;
  }

  void placeWithGuard(NodeId id, const Position& position, const Predicate& guard) {
    if (!placement_.homes.try_emplace(id, position).second) return;
    placement_.guards[id] = guard;
    for (const NodeId user : users_.lookup(id)) {
      const Node& node = graph_[user];
      if (node.kind == NodeKind::Permute)
        placeWithGuard(user, intoView(bound_, user, position), guard);
      if (node.kind == NodeKind::Elementwise ||
          (node.kind == NodeKind::Gather && node.operands[1] == id))
        placeWithGuard(user, position, guard);
    }
  }

  void offerReduction(NodeId id, const Position& operand) {
    const Node& node = graph_[id];
    if (placement_.homes.contains(id) || !staysApart(node, operand)) return;
    if (runOver(axes_, dependenciesOf(operand)).count != bound_[node.operands[0]].count) return;
    directions_.insert(axesAlong(node, operand));
    placement_.operands[id] = operand;
    settle(id, withoutAxes(operand, node.axes));
  }

  void settle(NodeId id, Position position) {
    placement_.homes[id] = std::move(position);
    pending_.push_back(id);
  }

  /// Whether no axis of the space both tells the rows apart and runs along them.
  static bool staysApart(const Node& collective, const Position& operand) {
    return (axesAlong(collective, operand) &
            dependenciesOf(withoutAxes(operand, collective.axes))) == 0;
  }

  /// The operand's position, if a reduction or scan runs over all axes that `row` does not use.
  Position readingAllOthers(NodeId id, Position row) const {
    const Node& node = graph_[id];
    const IndexExpr flat = runOver(axes_, ~dependenciesOf(row)).flat;
    for (const int axis : node.axes) row.insert(row.begin() + axis, 0);
    return spread(std::move(row), flat, node.axes, bound_[node.operands[0]].shape);
  }

  /// The row-major positions of a shape that has as many elements as the whole space, or as the
  /// result of a reduction in some direction.
  llvm::SmallVector<Position, 2> positionsByCount(const Quantities& shape) const {
    llvm::SmallVector<Position, 2> positions;
    llvm::SmallVector<Dependencies, 4> choices{0};
    choices.append(directions_.begin(), directions_.end());
    for (const Dependencies left_out : choices) {
      const Run run = runOver(axes_, ~left_out);
      if (run.count == product(shape)) positions.push_back(unflatten(run.flat, shape));
    }
    return positions;
  }

  /// Places a value that no edge reaches, such as a sibling that reads another slice of an input.
  bool placeByCount(NodeId id) {
    for (const Position& position : positionsByCount(bound_[id].shape)) offer(id, position);
    spreadHomes();
    return placement_.homes.contains(id);
  }

  bool placeCollective(NodeId id) {
    const Node& node = graph_[id];
    // All of a row takes part in a reduction, a scan or a sort.
    if (placement_.guards.contains(node.operands[0])) return false;
    if (isTruncatedSort(bound_, id)) return placeTruncatedSort(id);
    for (const Position& row :
         positionsByCount(withoutAxes(bound_[node.operands[0]].shape, node.axes))) {
      if (runOver(axes_, ~Dependencies{0}).count != bound_[node.operands[0]].count) break;
      offer(id, runsAlongRow(node) ? readingAllOthers(id, row) : row);
    }
    spreadHomes();
    if (!placement_.homes.contains(id)) placeByCount(node.operands[0]);
    return placement_.homes.contains(id);
  }

  void spreadHomes() {
    while (!pending_.empty() || !broadcasts_.empty()) {
      // A broadcast's new axes are a guess, so they wait until every certain step is taken.
      if (pending_.empty()) {
        guessBroadcast(broadcasts_.pop_back_val());
        continue;
      }
      const NodeId id = pending_.front();
      pending_.pop_front();
      const Position position = placement_.homes[id];
      if (llvm::binary_search(segment_.nodes, id)) offerToOperands(id, position);
      if (const auto users = users_.find(id); users != users_.end()) {
        for (const NodeId user : users->second) offerToUser(id, user, position);
      }
    }
  }

  void offerToOperands(NodeId id, const Position& position) {
    const Node& node = graph_[id];
    if (keepsPositions(node)) {
      for (const NodeId operand : node.operands) {
        if (graph_[operand].rank() == node.rank()) offer(operand, position);
      }
    } else if (node.kind == NodeKind::Gather) {
      offer(node.operands[1], position);
    } else if (isReduction(bound_, id) && !spellsOut(id)) {
      offer(node.operands[0], placement_.operands[id]);
    } else if (node.kind == NodeKind::Broadcast || showsEachOnce(id)) {
      offer(node.operands[0], throughView(bound_, id, position));
    }
  }

  void offerToUser(NodeId operand, NodeId user, const Position& position) {
    if (placement_.homes.contains(user)) return;
    const Node& node = graph_[user];
    const bool is_index = node.kind == NodeKind::Gather && operand == node.operands[1];
    if (is_index || (keepsPositions(node) && graph_[operand].rank() == node.rank())) {
      offer(user, position);
    } else if (spellsOut(user)) {
      offer(user, withoutAxes(position, node.axes));
    } else if (node.kind == NodeKind::Reduce) {
      offerReduction(user, position);
    } else if (showsEachOnce(user)) {
      offer(user, intoView(bound_, user, position));
    } else if (node.kind == NodeKind::Broadcast) {
      broadcasts_.push_back(user);
    }
  }

  bool showsEachOnce(NodeId id) const {
    const Node& node = graph_[id];
    return node.isView() && node.kind != NodeKind::Window &&
           bound_[id].count == bound_[node.operands[0]].count;
  }

  /// Gives the broadcast's new axes all the axes that its operand does not use.
  void guessBroadcast(NodeId id) {
    const NodeId operand = graph_[id].operands[0];
    const Quantities& shape = bound_[id].shape;
    Position position = placement_.homes[operand];
    const Run unused = runOver(axes_, ~dependenciesOf(position));
    if (unused.count * bound_[operand].count != bound_[id].count) return;

    Quantities old_shape = bound_[operand].shape;
    old_shape.insert(old_shape.begin(), shape.size() - old_shape.size(), 1);
    position.insert(position.begin(), shape.size() - position.size(), 0);
    llvm::SmallVector<int, 4> new_axes;
    for (int axis = 0; axis < graph_[id].rank(); ++axis) {
      if (old_shape[axis] != shape[axis]) new_axes.push_back(axis);
    }
    offer(id, spread(std::move(position), unused.flat, new_axes, shape));
  }

  const BoundGraph& bound_;
  const Graph& graph_;
  const Segment& segment_;
  llvm::ArrayRef<Axis> axes_;
  llvm::DenseMap<NodeId, llvm::SmallVector<NodeId, 2>> users_;
  std::deque<NodeId> pending_;
  llvm::SmallVector<NodeId, 8> broadcasts_;
  /// The distinct sets of axes that reductions and scans run over.
  llvm::SmallSetVector<Dependencies, 4> directions_;
  Placement placement_;
};

}  // namespace

bool isReduction(const BoundGraph& bound, NodeId id) {
  const Node& node = bound.graph()[id];
  return node.kind == NodeKind::Reduce && bound[node.operands[0]].numel > 0;
}

bool isCollective(const BoundGraph& bound, NodeId id) {
  const Node& node = bound.graph()[id];
  return isReduction(bound, id) || node.isContraction() || node.kind == NodeKind::SegmentReduce ||
         (runsAlongRow(node) && bound[node.operands[0]].shape[node.axes[0]].value > 1);
}

bool isSpelledOut(const BoundGraph& bound, NodeId id, ShortReductions short_reductions) {
  return short_reductions == ShortReductions::SpelledOut && isShortReduction(bound, id);
}

NodeId chooseAnchor(const BoundGraph& bound, const Segment& segment,
                    ShortReductions short_reductions) {
  if (const Node& first = bound.graph()[segment.results[0]]; first.isWrite())
    return first.operands[1];
  std::vector<NodeId> candidates;
  for (const NodeId id : segment.nodes) {
    if (isCollective(bound, id) && !isSpelledOut(bound, id, short_reductions))
      candidates.push_back(bound.graph()[id].operands[0]);
  }
  if (candidates.empty()) candidates = segment.results;
  return *llvm::max_element(candidates,
                            [&](NodeId a, NodeId b) { return bound[a].numel < bound[b].numel; });
}

OrRefusal<Placement> place(const BoundGraph& bound, const Segment& segment, NodeId anchor,
                           llvm::ArrayRef<Axis> axes, ShortReductions short_reductions) {
  return Placer(bound, segment, axes, short_reductions).run(anchor);
}

bool reducesInOrder(const BoundGraph& bound, const Placement& placement,
                    llvm::ArrayRef<Axis> axes) {
  return llvm::all_of(placement.operands, [&](const auto& placed) {
    const auto& [id, position] = placed;
    const Node& node = bound.graph()[id];
    const IndexExpr flat = runOver(axes, axesAlong(node, position)).flat;
    return position == spread(position, flat, node.axes, bound[node.operands[0]].shape);
  });
}

Dependencies axesAlong(const Node& collective, const Position& position) {
  Dependencies along = 0;
  for (const int axis : collective.axes) along |= position[axis].dependencies();
  return along;
}

}  // namespace fusewright
