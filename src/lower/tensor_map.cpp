#include "lower/tensor_map.h"

#include <limits>
#include <numeric>

namespace fusewright {
namespace {

constexpr int alignment = 16;
// The swizzle repeats after this many rows, so a box must have a multiple of them.
constexpr int swizzled_rows = 8;

/// Whether the atom is the row, or the row's place in a page of constant length.
bool countsRows(const Atom& atom, const Loop& row) {
  return &atom == row.variable ||
         (atom.kind == Atom::Kind::Remainder && !atom.denominator.varies() &&
          atom.dividend == IndexExpr(*row.variable));
}

/// If the mask is just `page >= first`, returns `first`. A tensor map that starts at that page has
/// the same effect, since TMA fills in zeros for a negative coordinate.
std::optional<int64_t> firstPage(const Predicate& mask, const Atom& page) {
  if (mask.negatives().size() != 1) return std::nullopt;
  const IndexExpr last_masked = mask.negatives()[0] + IndexExpr(page);
  if (!last_masked.terms().empty() || last_masked.constant().varies()) return std::nullopt;
  return last_masked.constant().value + 1;
}

bool keepsRules(const TensorMap& map, const Buffer& buffer) {
  const auto is_stride = [](Quantity bytes) {
    return bytes.lowest() > 0 && alwaysDivides(alignment, bytes);
  };
  const auto is_extent = [](Quantity extent) {
    return extent.lowest() > 0 && extent.value <= std::numeric_limits<int32_t>::max();
  };
  return buffer.alignment >= alignment && alwaysDivides(alignment, map.offset) &&
         map.rows % swizzled_rows == 0 && llvm::all_of(map.strides, is_stride) &&
         llvm::all_of(map.extents, is_extent);
}

}  // namespace

std::optional<BoxSource> findBoxes(const Operation& load, const Buffer& buffer, const Loop& row,
                                   const IndexExpr& column, Quantity columns, int tile_rows) {
  const IndexExpr start = load.index - column;
  auto terms = llvm::to_vector<4>(start.terms());
  const auto* others = std::stable_partition(
      terms.begin(), terms.end(),
      [&](const IndexExpr::Term& term) { return countsRows(*term.atom, row); });
  if (others != terms.begin() + 1 || terms.size() > 4 ||
      (start.dependencies() & column.dependencies()) != 0)
    return std::nullopt;

  const int64_t bytes = bytesOf(buffer.dtype);
  const Atom& place = *terms[0].atom;
  BoxSource source{
      .map = {.buffer = load.buffer,
              .offset = start.constant() * bytes,
              .rows = &place == row.variable
                          ? tile_rows
                          : static_cast<int>(std::gcd(place.denominator.value, tile_rows)),
              .extents = {columns, 1, 1, 1, 1},
              .strides = {alignment, alignment, alignment, alignment}}};
  for (const auto& [axis, term] : llvm::enumerate(terms)) {
    const Atom& atom = *term.atom;
    const bool is_page = atom.source >= 0 && !source.is_paged;
    const std::optional<int64_t> first = is_page ? firstPage(load.mask, atom) : 0;
    const bool is_batch = !atom.indirect && (atom.dependencies & row.variable->dependencies) == 0 &&
                          atom.min.lowest() >= 0;
    if (!first || !(axis == 0 || is_page || is_batch)) return std::nullopt;
    source.is_paged |= is_page;
    source.coordinates.at(axis) = IndexExpr(atom) - *first;
    source.map.offset = source.map.offset + term.factor * (*first * bytes);
    source.map.extents.at(axis + 1) = atom.max + (1 - *first);
    source.map.strides.at(axis) = term.factor * bytes;
  }
  const bool is_whole = source.is_paged || (load.mask.always() && &place == row.variable);
  return is_whole && keepsRules(source.map, buffer) ? std::optional(source) : std::nullopt;
}

}  // namespace fusewright
