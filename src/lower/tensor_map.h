// Finds the loads that TMA can do.
#pragma once

#include "lower/kernel.h"

namespace fusewright {

/// The columns of a box, which are 128 bytes.
constexpr int box_columns = 64;

struct BoxSource {
  TensorMap map;
  /// Of a row, along the map's axes after the columns.
  std::array<IndexExpr, 4> coordinates;
  /// One of them is read from memory. A box then serves only if all its rows have the same.
  bool is_paged = false;
};

/// For a load of 16-bit elements at `row` and `column`, of which a row has `columns`. Nothing
/// unless it keeps TMA's rules: contiguous rows, a start and at most four positive strides that are
/// multiples of 16 bytes, and no mask but that of a page out of range.
std::optional<BoxSource> findBoxes(const Operation& load, const Buffer& buffer, const Loop& row,
                                   const IndexExpr& column, Quantity columns, int tile_rows);

}  // namespace fusewright
