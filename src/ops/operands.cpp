#include "ops/operands.h"

#include <numeric>

#include "ir/type_rules.h"
#include "llvm/ADT/STLExtras.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"

namespace fusewright {
namespace {

template <class T>
T entryForAxis(std::string_view what, llvm::ArrayRef<T> list, int axis, int axes) {
  if (list.size() != 1 && std::ssize(list) != axes)
    throwUserError("the {} has {} numbers; give one, or one for each of the {} spatial axes", what,
                   list.size(), axes);
  return list[list.size() == 1 ? 0 : axis];
}

}  // namespace

std::string labelOf(const Value& value) {
  const Node* node = GraphBuilder::nodeOf(value);
  if (node && !node->name.empty()) return fmt::format("'{}'", node->name);
  if (isHostScalar(value)) return fmt::format("the {} number", dtypeName(value.dtype()));
  return fmt::format("the {} value", symbolicTypeText(node->dtype, node->shape));
}

int checkedAxis(const Value& x, int axis) {
  const int rank = x.rank();
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  const std::string fix =
      rank == 0 ? "add one with unsqueeze" : fmt::format("use an axis from 0 to {}", rank - 1);
  throwUserError("{} has rank {}, so no axis {}; {}", labelOf(x), rank, axis, fix);
}

int checkedNewAxis(const Value& x, int axis) {
  const int rank = x.rank();
  if (axis >= -rank - 1 && axis <= rank) return axis < 0 ? axis + rank + 1 : axis;
  throwUserError("{} has rank {}, so a new axis cannot be axis {}; use one from 0 to {}",
                 labelOf(x), rank, axis, rank);
}

Axes checkedAxes(const Value& x, const Axes& axes) {
  Axes checked;
  for (const int given : axes) {
    const int axis = checkedAxis(x, given);
    if (llvm::is_contained(checked, axis))
      throwUserError("axis {} of {} is listed twice; list it once", axis, labelOf(x));
    checked.push_back(axis);
  }
  return checked;
}

Axes reducedAxes(const Value& x, const Axes& axes) {
  // As in PyTorch, a value of rank 0 can be reduced over axis 0 or -1.
  if (x.rank() == 0 && (axes == Axes{0} || axes == Axes{-1})) return {};
  Axes reduced = checkedAxes(x, axes);
  llvm::sort(reduced);
  if (axes.empty()) {
    reduced.resize(x.rank());
    std::iota(reduced.begin(), reduced.end(), 0);
  }
  return reduced;
}

void throwNotForComplex(std::string_view op) {
  throwUserError("{} does not take complex numbers; apply it to real(x), imag(x) or abs(x)", op);
}

void checkNotComplex(std::string_view op, const Value& x) {
  if (isComplex(x.dtype())) throwNotForComplex(op);
}

void checkFloat(std::string_view op, const Value& x) {
  checkNotComplex(op, x);
  if (!isFloat(x.dtype()))
    throwUserError("{} needs floats, but {} is {}; cast it first, as in f32(x)", op, labelOf(x),
                   dtypeName(x.dtype()));
}

void checkRankZero(std::string_view what, const Value& value) {
  if (value.rank() != 0)
    throwUserError("{} must be one number, but {} has rank {}; use a number or a tensor of rank 0",
                   what, labelOf(value), value.rank());
}

int numberForAxis(std::string_view what, llvm::ArrayRef<int> list, int axis, int axes, int least) {
  const int number = entryForAxis(what, list, axis, axes);
  if (number < least) throwUserError("the {} is {}, but must be at least {}", what, number, least);
  return number;
}

Extent extentForAxis(std::string_view what, const Shape& list, int axis, int axes) {
  return entryForAxis<Extent>(what, list, axis, axes);
}

Node nodeFrom(NodeKind kind, const Value& x, Shape shape) {
  return {.kind = kind,
          .dtype = x.dtype(),
          .shape = std::move(shape),
          .operands = {GraphBuilder::of(x).idOf(x)}};
}

Shape extentsAlong(const Value& x, const Axes& axes) {
  const Shape shape = x.shape();
  Shape extents;
  for (const int axis : axes) extents.push_back(shape[axis]);
  return extents;
}

Value restoreAxes(const Value& reduced, const Axes& axes) {
  Shape shape = reduced.shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(reduced, shape);
}

Value withTrailingAxes(const Value& x, int count) {
  Shape shape = x.shape();
  shape.insert(shape.end(), count, 1);
  return reshape(x, shape);
}

}  // namespace fusewright
