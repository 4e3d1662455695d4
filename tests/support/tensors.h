// Small tensors for tests, and a matcher for errors.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "fusewright/tensor.h"
#include "support/dtype.h"
#include "support/packing.h"
#include "support/shape.h"

namespace fusewright {

using Numbers = std::vector<int64_t>;
using Reals = std::vector<double>;

inline void* elementAt(const Tensor& dense, int64_t position) {
  return static_cast<std::byte*>(dense.data()) + position * bytesOf(dense.dtype());
}

/// A row-major tensor of the values, cast to the dtype.
inline Tensor tensorOf(DType dtype, const Numbers& shape, const Reals& values) {
  Tensor tensor = Tensor::empty(dtype, shape);
  for (int64_t i = 0; i < tensor.numel(); ++i)
    storeScalar(values.at(i), dtype, elementAt(tensor, i));
  return packed(tensor);
}

/// 0, 1, 2 and so on, in row-major order.
inline Tensor counting(DType dtype, const Numbers& shape) {
  Tensor tensor = Tensor::empty(dtype, shape);
  for (int64_t i = 0; i < tensor.numel(); ++i) storeScalar(i, dtype, elementAt(tensor, i));
  return packed(tensor);
}

/// The memory of a dense tensor under other strides, starting `offset` elements in.
inline Tensor restrided(const Tensor& dense, const Numbers& shape, const Numbers& strides,
                        int64_t offset = 0) {
  return {elementAt(dense, offset), dense.dtype(), shape, strides, dense.place(), dense.owner()};
}

/// In row-major order.
inline Reals valuesOf(const Tensor& tensor) {
  const Tensor dense = asRowMajor(unpacked(tensor));
  Reals values(dense.numel());
  for (int64_t i = 0; i < dense.numel(); ++i)
    storeScalar(loadScalar(elementAt(dense, i), dense.dtype()), DType::F64, &values[i]);
  return values;
}

/// The message of the exception that `action` must throw.
template <class Exception = UserError, class Action>
std::string errorOf(const Action& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace fusewright
