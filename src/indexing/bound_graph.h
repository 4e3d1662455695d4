// A graph together with the shapes and memory layouts of a plan's calls.
#pragma once

#include <vector>

#include "indexing/quantity.h"
#include "ir/binding.h"
#include "ir/graph.h"
#include "support/access_width.h"

namespace fusewright {

using Quantities = llvm::SmallVector<Quantity, 4>;

/// Names a block of device memory. The first ids are those of the nodes that own theirs.
using BufferId = int32_t;

/// Where a value is kept if it is kept in memory.
struct Storage {
  BufferId buffer = 0;
  Quantities strides;
  int alignment = max_access_bytes;
  /// Several elements share a byte. Only the caller's tensors are packed like that.
  bool packed = false;
  /// The offset of its first element. Only a library's operand may start inside a buffer.
  Quantity offset;
};

struct BoundValue {
  Quantities shape;
  Quantity count;
  /// The number of elements in the typical call. If it is 0, it is 0 in all calls.
  int64_t numel = 0;
  Storage storage;
  /// The host computes it at each call, and passes it by value.
  bool on_host = false;
  /// Set if this is a copy that the plan leaves out. Its readers use the memory of that other
  /// value.
  std::optional<NodeId> shown;
};

class BoundGraph {
 public:
  /// Every value starts out row-major in a buffer of its own. With an algebra, the graph stands for
  /// all calls in the algebra's ranges, and `binding` is that of a typical one.
  BoundGraph(const Graph& graph, const Binding& binding, SizeAlgebra* algebra = nullptr);

  const Graph& graph() const { return *graph_; }
  const Sizes& sizes() const { return sizes_; }
  const BoundValue& operator[](NodeId id) const { return values_[id]; }
  BoundValue& operator[](NodeId id) { return values_[id]; }

  Quantity evaluate(const Extent& extent) const;
  int64_t bytes(NodeId id) const;
  void setStrides(NodeId id, llvm::ArrayRef<int64_t> strides);

  /// Whether a kernel ever needs the value itself: it is neither empty nor known to the host.
  bool isOnDevice(NodeId id) const { return values_[id].numel > 0 && !values_[id].on_host; }

 private:
  const Graph* graph_;
  Sizes sizes_;
  SizeAlgebra* algebra_;
  std::vector<BoundValue> values_;
};

Quantity product(llvm::ArrayRef<Quantity> factors);

}  // namespace fusewright
