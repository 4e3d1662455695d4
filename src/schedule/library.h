// The scheduler entry for products: which operands a library can read where they are.
#pragma once

#include "indexing/bound_graph.h"
#include "schedule/device_info.h"

namespace fusewright {

/// What the libraries are fastest with, for the product's result or one of its operands.
Quantities libraryStrides(const Node& product, llvm::ArrayRef<Quantity> shape);

/// Whether the product can read its operand number `operand` from `storage`.
bool libraryReads(const BoundGraph& bound, const Node& product, size_t operand,
                  const Storage& storage, const DeviceInfo& device);

const char* libraryName(const Node& product, const DeviceInfo& device);

}  // namespace fusewright
