// Finds the loads that TMA can do.
#pragma once

#include "lower/kernel.h"

namespace fusewright {

/// A *box* is what one TMA instruction copies. Its rows have this many columns, which are 128
/// bytes.
constexpr int box_columns = 64;

struct BoxSource {
  TensorMap map;
  /// The coordinates of a row, along those of the map's axes that follow the columns.
  std::array<IndexExpr, 4> coordinates;
  /// One coordinate is a page that is read from memory. A box can then be used only if all its rows
  /// are in the same page.
  bool is_paged = false;
};

/// Describes a load of 16-bit elements at `row` and `column` to TMA. Gives nothing unless the load
/// keeps TMA's rules: contiguous rows, a start and at most four positive strides that are
/// multiples of 16 bytes, and no mask but that of a page out of range.
std::optional<BoxSource> findBoxes(const Operation& load, const Buffer& buffer, const Loop& row,
                                   const IndexExpr& column, Quantity columns, int tile_rows);

}  // namespace fusewright
