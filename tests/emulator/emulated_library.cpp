#include "emulator/emulated_library.h"

#include <cstring>

#include "emulator/recording.h"
#include "reference/products.h"
#include "support/error.h"
#include "support/shape.h"

namespace fusewright::emulator {
namespace {

constexpr int64_t workspace_bytes = 1000;

Product::Operand asRead(Product::Operand operand, NodeKind kind) {
  auto& [shape, strides] = operand;
  if (kind == NodeKind::Convolution)
    return {shape,
            stridesOf(std::array{Layout::NWC, Layout::NHWC, Layout::NDHWC}.at(shape.size() - 3),
                      shape)};
  const auto [row_stride, column_stride] = matrixStrides(operand);
  FW_INVARIANT(column_stride == 1 ? row_stride >= shape.back()
                                  : row_stride == 1 && column_stride >= shape.rbegin()[1],
               "a matrix has the strides {}", listText(strides));
  int64_t stride = batchStride(operand);
  for (size_t axis = shape.size() - 2; axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return operand;
}

class EmulatedProduct final : public LoadedProduct {
 public:
  explicit EmulatedProduct(const Product& product)
      : node_(product.node),
        a_(asRead(product.a, node_.kind)),
        b_(asRead(product.b, node_.kind)),
        result_(asRead(product.result, node_.kind)) {}

  int64_t workspaceBytes() const override { return workspace_bytes; }

  void run(const ProductMemory& memory, Stream stream) override {
    enqueue(stream, [this, memory] { compute(memory); });
  }

 private:
  void compute(const ProductMemory& memory) const {
    FW_INVARIANT(reinterpret_cast<uintptr_t>(memory.workspace) % 256 == 0,
                 "a workspace is misaligned");
    std::memset(memory.workspace, -1, workspace_bytes);
    std::vector operands{tensorAt(memory.a, a_), tensorAt(memory.b, b_)};
    if (memory.bias != nullptr)
      operands.push_back(tensorAt(memory.bias, {{result_.shape.back()}, {1}}));
    const Tensor result = Tensor::empty(node_.dtype, result_.shape);
    evaluateProduct(node_, operands, result);
    copyElements(result, tensorAt(memory.result, result_));
  }

  Tensor tensorAt(void* data, const Product::Operand& operand) const {
    FW_INVARIANT(reinterpret_cast<uintptr_t>(data) % max_access_bytes == 0,
                 "an operand is misaligned");
    return {data, node_.dtype, operand.shape, operand.strides};
  }

  Node node_;
  Product::Operand a_;
  Product::Operand b_;
  Product::Operand result_;
};

}  // namespace

std::unique_ptr<LoadedProduct> emulateProduct(const Product& product) {
  return std::make_unique<EmulatedProduct>(product);
}

}  // namespace fusewright::emulator
