// A matrix product or a convolution, as a device's library runs it.
#pragma once

#include "device/device.h"

namespace fusewright {

/// For the sizes of one call. No operand is empty, and `libraryReads` holds for each.
struct Product {
  struct Operand {
    std::vector<int64_t> shape;
    /// That of an axis with one element means nothing.
    std::vector<int64_t> strides;
  };

  const Node& node;
  Operand a;
  Operand b;
  Operand result;
  /// Set if b lies in a weight, from this element on. On a CPU the product must then take b from
  /// the weight, whose floats may be narrower than those of the node.
  const Weight* weight = nullptr;
  int64_t weight_offset = 0;

  bool hasBias() const { return node.operands.size() > 2; }
};

struct ProductMemory {
  void* a = nullptr;
  void* b = nullptr;
  void* bias = nullptr;
  void* result = nullptr;
  void* workspace = nullptr;
};

/// It may run on many threads at once.
class LoadedProduct {
 public:
  virtual ~LoadedProduct() = default;
  virtual int64_t workspaceBytes() const { return 0; }
  virtual void run(const ProductMemory& memory, Stream stream) = 0;
};

/// The strides of rows and columns, with one of them 1 and the other at least the extent inside it.
std::pair<int64_t, int64_t> matrixStrides(const Product::Operand& matrices);
/// For batch axes that step as one.
int64_t batchStride(const Product::Operand& matrices);

}  // namespace fusewright
