// The scans that a CPU runs one element after another.
#pragma once

#include "ir/op_table.h"
#include "support/dtype.h"

namespace fusewright {

/// A running product of floats is one, since the product of a later part of a row may overflow
/// where no prefix of the row does.
inline bool isSequentialScan(Combiner combiner, DType dtype) {
  return combiner == Combiner::Prod && categoryOf(dtype) >= Category::Float;
}

}  // namespace fusewright
