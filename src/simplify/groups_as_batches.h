// Grouped matmuls as ordinary batched ones, for the devices and dtypes that have no main loop.
//
// The operands are those of NodeKind::RowGroupedMatmul or DepthGroupedMatmul, and none is empty.
// The ends are valid, and of i32.
#pragma once

#include "fusewright/builder.h"

namespace fusewright {

/// Where each group starts.
Value startsOf(const Value& ends);

/// For groups of rows. Each row is a batch, whose matrix is gathered.
Value multiplyRowByRow(const Value& a, const Value& b, const Value& ends, bool widen);

/// For groups of rows. Each group is padded to whole blocks, and each block is a batch.
Value multiplyBlocksOfRows(const Value& a, const Value& b, const Value& ends, bool widen);

/// The same for groups along K. The result is in at least f32.
Value multiplyBlocksOfTerms(const Value& a, const Value& b, const Value& ends);

}  // namespace fusewright
