// Ops that make an axis longer: pad, cat and stack.
#include "ir/type_rules.h"
#include "ops/casts.h"
#include "ops/operands.h"
#include "sizes/extent_algebra.h"
#include "support/error.h"

namespace fusewright {
namespace {

using Relation = Requirement::Relation;

/// The shape that the pieces have in common, with their total length along `axis`.
Shape joinedShape(llvm::ArrayRef<Value> pieces, int axis) {
  GraphBuilder& builder = GraphBuilder::of(pieces);
  Shape joined = pieces[0].shape();
  for (const Value& piece : pieces.drop_front()) {
    const Shape shape = piece.shape();
    for (int d = 0; d < piece.rank(); ++d) {
      if (d == axis) {
        joined[d] = joined[d] + shape[d];
      } else if (shape[d] != joined[d]) {
        builder.require(
            shape[d], Relation::Equal, joined[d],
            fmt::format("{} differs from the other pieces along axis {}", labelOf(piece), d));
        if (shape[d].constant()) joined[d] = shape[d];
      }
    }
  }
  return joined;
}

/// Concatenates pieces of one dtype and rank. Too many for one node become a tree of nodes.
Value join(llvm::ArrayRef<Value> pieces, int axis) {
  if (pieces.size() == 1) return pieces[0];
  if (pieces.size() > max_cat_operands) {
    std::vector<Value> groups;
    for (size_t i = 0; i < pieces.size(); i += max_cat_operands)
      groups.push_back(join(pieces.drop_front(i).take_front(max_cat_operands), axis));
    return join(groups, axis);
  }
  GraphBuilder& builder = GraphBuilder::of(pieces);
  Node node = nodeFrom(NodeKind::Cat, pieces[0], joinedShape(pieces, axis));
  node.axes = {axis};
  for (const Value& piece : pieces.drop_front()) node.operands.push_back(builder.idOf(piece));
  return builder.add(std::move(node));
}

void checkPieces(std::string_view op, const std::vector<Value>& pieces) {
  if (pieces.empty()) throwUserError("{} has no pieces; give it at least one", op);
  for (const Value& piece : pieces) {
    if (piece.rank() != pieces[0].rank())
      throwUserError("{} needs pieces of one rank, but {} has rank {} and {} has {}; reshape one",
                     op, labelOf(pieces[0]), pieces[0].rank(), labelOf(piece), piece.rank());
  }
}

}  // namespace

Value pad(const Value& x, int axis, const Extent& before, const Extent& after, const Value& value) {
  axis = checkedAxis(x, axis);
  checkRankZero("the value of pad", value);
  GraphBuilder& builder = GraphBuilder::of({x, value});
  Shape shape = x.shape();
  const Extent cut_before = max(0 - before, 0);
  const Extent kept_length = shape[axis] - cut_before - max(0 - after, 0);
  if (kept_length != shape[axis])
    builder.require(0, Relation::AtMost, kept_length,
                    fmt::format("pad removes more than all of axis {} of {}", axis, labelOf(x)));
  Value kept = narrow(x, axis, cut_before, kept_length);

  const Extent added_before = max(before, 0);
  const Extent added_after = max(after, 0);
  if (added_before == 0 && added_after == 0) return kept;
  shape[axis] = added_before + kept_length + added_after;
  Node node = nodeFrom(NodeKind::Pad, kept, shape);
  node.operands.push_back(builder.idOf(convert(builder, value, x.dtype())));
  node.axes = {axis};
  node.extent = added_before;
  return builder.add(std::move(node));
}

Value pad(const Value& x, const Shape& amounts, const Value& value) {
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.rank())
    throwUserError("cannot pad {} by {}; list a pair of amounts for each of up to {} axes",
                   labelOf(x), extentsText(amounts), x.rank());
  Value padded = x;
  int axis = x.rank() - 1;
  for (size_t i = 0; i < amounts.size(); i += 2, --axis)
    padded = pad(padded, axis, amounts[i], amounts[i + 1], value);
  return padded;
}

Value cat(const std::vector<Value>& pieces, int axis) {
  checkPieces("cat", pieces);
  axis = checkedAxis(pieces[0], axis);
  DType dtype = pieces[0].dtype();
  for (const Value& piece : pieces) dtype = promoteTypes(dtype, piece.dtype());
  std::vector<Value> promoted;
  promoted.reserve(pieces.size());
  for (const Value& piece : pieces) promoted.push_back(cast(piece, dtype));
  return join(promoted, axis);
}

Value stack(const std::vector<Value>& pieces, int axis) {
  checkPieces("stack", pieces);
  GraphBuilder& builder = GraphBuilder::of(pieces);
  std::vector<Value> slabs;
  slabs.reserve(pieces.size());
  for (const Value& piece : pieces) slabs.push_back(unsqueeze(builder.adopt(piece), axis));
  return cat(slabs, axis);
}

}  // namespace fusewright
