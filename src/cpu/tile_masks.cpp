#include "cpu/tile_masks.h"

#include "cpu/scratch_matrix.h"

namespace fusewright::cpu {

TileMasking::TileMasking(TilePieces& pieces, const Span& tile)
    : pieces_(pieces),
      code_(pieces.code()),
      program_(pieces.program()),
      tile_(tile),
      is_sorted_(isSorted()) {}

VisibleSpan TileMasking::visibleSpan(const Vector& rows) const {
  if (!program_.mask) return {tile_, code_.constant(boolean, 1)};
  const TileMask& mask = *program_.mask;
  const Vector length = code_.choose(
      endsProve(mask.hides_all, mask.sorted.hides_all, rows), Code::Odds::Even,
      [&] { return code_.constant(i64, 0); }, [&] { return lengthWithoutHiddenEnd(rows); });
  return {{tile_.first, length}, endsProve(mask.shows_all, mask.sorted.shows_all, rows)};
}

Vector TileMasking::isSorted() const {
  if (!program_.mask || !program_.mask->sorted.is_in_order) return code_.constant(boolean, 1);
  const Piece& is_in_order = *program_.mask->sorted.is_in_order;
  const Slot is_sorted = code_.local(boolean, 1);
  is_sorted.set(1);
  forRange(tile_.first + 1, tile_.first + tile_.length, [&](const Vector& position) {
    pieces_.set(program_.position, position - 1);
    pieces_.set(program_.last_position, position);
    is_sorted.set(is_sorted.get() & pieces_.compute(is_in_order).lane(0));
  });
  return is_sorted.get();
}

Vector TileMasking::holdsForAll(const Vector& test, const Vector& rows) const {
  return ~anyLane(~test & pieces_.firstLanes(rows));
}

Vector TileMasking::endsProve(const std::optional<Piece>& test,
                              const std::optional<Piece>& test_if_sorted,
                              const Vector& rows) const {
  pieces_.set(program_.position, tile_.first);
  pieces_.set(program_.last_position, tile_.first + tile_.length - 1);
  Vector is_proven = code_.constant(boolean, 0);
  if (test) is_proven = holdsForAll(pieces_.compute(*test), rows);
  if (test_if_sorted)
    is_proven = is_proven | (is_sorted_ & holdsForAll(pieces_.compute(*test_if_sorted), rows));
  return is_proven;
}

Vector TileMasking::lengthWithoutHiddenEnd(const Vector& rows) const {
  const TileMask& mask = program_.mask.value();
  const Slot length = code_.local(i64, 1);
  length.set(tile_.length + 1);
  const Slot is_skipped = code_.local(boolean, 1);
  code_.repeat([&] {
    length.set(length.get() - 1);
    pieces_.set(program_.position, tile_.first + length.get() - 1);
    Vector is_hidden = pieces_.compute(mask.hidden);
    if (mask.may_skip) is_hidden = is_hidden & pieces_.compute(*mask.may_skip);
    is_skipped.set(holdsForAll(is_hidden, rows));
    return is_skipped.get() & (length.get() > 1);
  });
  return select(is_skipped.get(), 0, length.get());
}

}  // namespace fusewright::cpu
