#include "indexing/specialize.h"

#include <unordered_map>

#include "indexing/axis_renumbering.h"
#include "indexing/collisions.h"
#include "indexing/exact_widening.h"
#include "indexing/fold_indices.h"
#include "llvm/ADT/BitVector.h"

namespace fusewright {
namespace {

/// Copies the operations that the stores need.
IterationSpace withoutDeadOperations(IterationSpace space) {
  llvm::BitVector live(space.operations.size());
  for (int id = static_cast<int>(live.size()) - 1; id >= 0; --id) {
    if (space.operations[id].kind == Operation::Kind::Store) live.set(id);
    if (!live[id]) continue;
    for (const int input : inputsOf(space.operations[id])) live.set(input);
  }
  if (live.all()) return space;

  std::vector<Operation> operations = std::exchange(space.operations, {});
  std::vector<int> ids(operations.size());
  Substitution renaming;
  for (const unsigned id : live.set_bits()) {
    for (int& operand : operations[id].operands) operand = ids[operand];
    ids[id] = space.adopt(std::move(operations[id]), renaming);
  }
  return space;
}

/// The remainder that steps through neighbouring elements and starts again at most once, or null.
/// Along a short axis it is left for unrolling.
const Atom* findWrapAround(const IndexExpr& offset) {
  for (const auto& [atom, factor] : offset.terms()) {
    if (atom->kind != Atom::Kind::Remainder || factor != 1 || atom->indirect) continue;
    if (!isShortExtent(atom->denominator) &&
        isAlwaysLess(atom->dividend.most(), atom->denominator * 2))
      return atom;
  }
  return nullptr;
}

class Specializer {
 public:
  /// The axis `changed`, unless it is -1, gets the extent `length`. If that is 1, it is dropped.
  Specializer(const BoundGraph& bound, const IterationSpace& source, int changed, Quantity length)
      : bound_(bound),
        source_(source),
        changed_(changed),
        space_{.pool = source.pool, .buffers = source.buffers},
        scatters_(
            llvm::any_of(source.operations,
                         [](const Operation& operation) { return collidingAxes(operation) != 0; })),
        ids_(source.operations.size(), -1) {
    for (const auto& [number, axis] : llvm::enumerate(source.axes)) {
      if (std::cmp_not_equal(number, changed))
        substitution_.set(*axis.variable, renumbering_.add(space_, axis, axis.extent));
      else if (length != 1)
        place_ = renumbering_.add(space_, axis, length);
    }
  }

  /// Copies the operations for the part of the changed axis that begins at `start`.
  void copyFrom(Quantity start) {
    Dependencies moved = 0;
    if (changed_ >= 0) {
      substitution_.set(*source_.axes[changed_].variable, place_ + start);
      moved = bit(changed_);
    }
    llvm::BitVector is_new(ids_.size());
    for (const auto& [id, operation] : llvm::enumerate(source_.operations)) {
      is_new[id] = ids_[id] < 0 ||
                   ((operation.axes | operation.branch.dependencies()) & moved) != 0 ||
                   llvm::any_of(inputsOf(operation), [&](int input) { return is_new[input]; });
      if (is_new[id]) ids_[id] = copy(operation);
    }
  }

  IterationSpace finish() && { return withoutDeadOperations(std::move(space_)); }

 private:
  using Kind = Operation::Kind;

  int copy(Operation operation) {
    for (int& operand : operation.operands) operand = ids_[operand];
    operation.index = substitution_(operation.index);
    operation.mask = operation.mask.substituted(substitution_);
    operation.branch = operation.branch.substituted(substitution_);
    operation.along = renumbering_(operation.along);

    switch (operation.kind) {
      case Kind::CheckIndex: return copyCheck(std::move(operation));
      case Kind::Select:
        if (operation.mask.always()) return operation.operands[0];
        // The check of an index into an empty axis always fails, and must still run.
        if (operation.mask.never() && !operation.mask.isIndirect()) return operation.operands[1];
        break;
      case Kind::Load: return copyLoad(std::move(operation));
      case Kind::Store: return space_.add(std::move(operation));
      case Kind::Elementwise:
        if (std::optional<Operation> folded = foldElementwise(bound_, space_, operation))
          return intern(std::move(*folded));
        if (const std::optional<int> wide = widenedOperand(operation)) return *wide;
        break;
      default: break;
    }
    return intern(std::move(operation));
  }

  std::optional<int> widenedOperand(const Operation& cast) {
    if (cast.op != Op::Cast || cast.dtype != DType::F32) return std::nullopt;
    return widenWithoutRounding(space_, cast.operands[0],
                                [&](Operation wide) { return intern(std::move(wide)); });
  }

  /// A load that wraps around once, as that of a roll does, becomes two contiguous ones.
  int copyLoad(Operation load) {
    if (load.mask.never() && !load.isIndirect())
      return intern(
          {.dtype = load.dtype, .value = castScalar(false, load.dtype), .node = load.node});
    const Atom* remainder = findWrapAround(load.index);
    if (remainder == nullptr) return intern(std::move(load));

    Operation early = load;
    early.index += remainder->dividend - IndexExpr(*remainder);
    Predicate is_early;
    is_early.requireLess(remainder->dividend, remainder->denominator);
    early.mask.require(is_early);
    Operation late = load;
    late.index = early.index - remainder->denominator;
    late.mask.requireLess(remainder->denominator - 1, remainder->dividend);
    return intern({.kind = Kind::Select,
                   .dtype = load.dtype,
                   .operands = {intern(std::move(early)), intern(std::move(late))},
                   .mask = is_early,
                   .branch = load.branch,
                   .node = load.node});
  }

  int copyCheck(Operation check) {
    const Atom& loaded = *check.variable;
    const int operand = check.operands[0];
    const std::optional<IndexExpr> index = asIndex(bound_, space_.operations[operand]);
    const bool is_inside =
        index && index->min() >= 0 && isAlwaysLess(index->most(), check.index.constant());
    if (index && (is_inside || check.is_proven) && !scatters_) {
      substitution_.set(loaded, *index);
      return operand;
    }
    const int id = intern(std::move(check));
    substitution_.set(loaded, IndexExpr(*space_.operations[id].variable));
    return id;
  }

  /// Adds the operation, unless an earlier one has its value.
  int intern(Operation operation) {
    const llvm::ArrayRef<int> operands = operation.operands;
    const size_t hash = llvm::hash_combine(operation.kind, operation.op, operands, operation.index);
    for (const auto& [key, id] : llvm::make_range(by_hash_.equal_range(hash))) {
      if (haveOneValue(space_.operations[id], operation)) return id;
    }
    const int id = space_.add(std::move(operation));
    by_hash_.emplace(hash, id);
    return id;
  }

  const BoundGraph& bound_;
  const IterationSpace& source_;
  int changed_;
  IterationSpace space_;
  AxisRenumbering renumbering_;
  /// The index along the changed axis of the new space.
  IndexExpr place_;
  Substitution substitution_;
  /// Only an index that stays checked shows that a scatter's writes may collide.
  bool scatters_;
  /// For each of the source's operations, its latest copy.
  std::vector<int> ids_;
  std::unordered_multimap<size_t, int> by_hash_;
};

}  // namespace

IterationSpace simplifySpace(const BoundGraph& bound, const IterationSpace& space) {
  Specializer specializer(bound, space, -1, 0);
  specializer.copyFrom(0);
  return std::move(specializer).finish();
}

IterationSpace unrollAxis(const BoundGraph& bound, const IterationSpace& space, int axis) {
  Specializer specializer(bound, space, axis, 1);
  for (int64_t place = 0; place < space.axes[axis].extent.fixed(); ++place)
    specializer.copyFrom(place);
  return std::move(specializer).finish();
}

IterationSpace narrowAxis(const BoundGraph& bound, const IterationSpace& space, int axis,
                          Quantity start, Quantity length) {
  Specializer specializer(bound, space, axis, length);
  specializer.copyFrom(start);
  return std::move(specializer).finish();
}

}  // namespace fusewright
