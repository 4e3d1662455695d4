// The scheduler entry that leaves a product to the device's library, and what that library can
// read.
#pragma once

#include "indexing/bound_graph.h"
#include "schedule/device_info.h"
#include "schedule/runtime_info.h"

namespace fusewright {

/// The library chooses its own kernel, so there is nothing more to say about it.
struct LibraryCall {
  /// Such as "cuBLASLt".
  std::string_view library;

  bool operator==(const LibraryCall&) const = default;
};

/// The strides that the libraries are fastest with, for the product's result or one of its
/// operands.
Quantities libraryStrides(const Node& product, llvm::ArrayRef<Quantity> shape);

/// Whether a main loop computes the matmul whatever its sizes, since no library may. An operand
/// that a main loop cannot read is then copied.
bool isAlwaysGenerated(const Graph& graph, const Node& product, const DeviceInfo& device);

/// Whether the product can read its operand number `operand` from `storage`.
bool libraryReads(const BoundGraph& bound, const Node& product, size_t operand,
                  const Storage& storage, const DeviceInfo& device);

ProductInfo describeProduct(const BoundGraph& bound, NodeId product, const DeviceInfo& device);

std::optional<std::string> whyInvalid(const LibraryCall& call, const RuntimeInfo& runtime,
                                      const DeviceInfo& device);

std::string describe(const LibraryCall& call, const RuntimeInfo& runtime);

}  // namespace fusewright
