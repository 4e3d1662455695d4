#include "device/product.h"

namespace fusewright {

std::pair<int64_t, int64_t> matrixStrides(const Product::Operand& matrices) {
  const int64_t rows = matrices.shape.rbegin()[1];
  const int64_t columns = matrices.shape.back();
  const int64_t column_stride = columns == 1 ? 1 : matrices.strides.back();
  if (rows == 1) return {column_stride == 1 ? columns : 1, column_stride};
  return {matrices.strides.rbegin()[1], column_stride};
}

int64_t batchStride(const Product::Operand& matrices) {
  for (size_t axis = matrices.shape.size() - 2; axis-- > 0;) {
    if (matrices.shape[axis] > 1) return matrices.strides[axis];
  }
  return 0;
}

}  // namespace fusewright
