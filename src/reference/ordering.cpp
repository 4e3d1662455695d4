#include "reference/ordering.h"

#include <span>

#include "support/element.h"
#include "support/shape.h"

namespace fusewright {
namespace {

/// It probes the elements that PyTorch does, which decides the result if some are NaN.
template <class T>
int64_t placeOf(T value, std::span<const T> sorted, bool after_ties) {
  int64_t start = 0;
  int64_t end = std::ssize(sorted);
  while (start < end) {
    const int64_t middle = start + (end - start) / 2;
    if (after_ties ? sorted[middle] > value : sorted[middle] >= value)
      end = middle;
    else
      start = middle + 1;
  }
  return start;
}

}  // namespace

void evaluateSearch(const Node& node, const Tensor& sorted, const Tensor& values,
                    const Tensor& result) {
  const Tensor rows = asRowMajor(sorted);
  const Tensor wanted = asRowMajor(values);
  const int64_t length = rows.shape().back();
  visitDType(rows.dtype(), [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) {
      for (int64_t i = 0; i < result.numel(); ++i) {
        const T* row = static_cast<const T*>(rows.data()) + i / result.shape().back() * length;
        static_cast<int64_t*>(result.data())[i] =
            placeOf<T>(static_cast<const T*>(wanted.data())[i], std::span(row, length),
                       node.ordering.after_ties);
      }
    }
  });
}

}  // namespace fusewright
