#include "reference/ordering.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "llvm/ADT/STLExtras.h"
#include "reference/views.h"
#include "support/element.h"
#include "support/shape.h"

namespace fusewright {
namespace {

template <class T>
bool isBelow(T a, T b, bool splits_zeros) {
  if constexpr (std::is_integral_v<T>) {
    return a < b;
  } else if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) || std::isnan(b)) return !std::isnan(a);
    return a < b || (splits_zeros && std::signbit(a) && !std::signbit(b));
  } else if constexpr (is_narrow_float<T>) {
    return isBelow(static_cast<float>(a), static_cast<float>(b), splits_zeros);
  }
  FW_BUG("complex numbers have no order");
}

/// Both tensors are dense, and have the sorted axis last.
template <class T>
void sortRows(const Node& node, const Tensor& rows, const Tensor& result) {
  const int64_t length = rows.shape().back();
  const int64_t kept = result.shape().back();
  std::vector<int64_t> order(length);
  for (int64_t number = 0; number < result.numel() / kept; ++number) {
    const T* row = static_cast<const T*>(rows.data()) + number * length;
    std::iota(order.begin(), order.end(), 0);
    llvm::stable_sort(order, [&](int64_t a, int64_t b) {
      if (node.ordering.descending) std::swap(a, b);
      return isBelow(row[a], row[b], node.ordering.splits_zeros);
    });
    for (int64_t i = 0; i < kept; ++i) {
      if (node.part == 0)
        static_cast<T*>(result.data())[number * kept + i] = row[order[i]];
      else
        static_cast<int64_t*>(result.data())[number * kept + i] = order[i];
    }
  }
}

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

void evaluateSort(const Node& node, const Tensor& x, const Tensor& result) {
  if (result.numel() == 0) return;
  std::vector<int> axes(node.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[node.axes[0]], axes.back());
  const Tensor target = permutedView(result, axes);
  const Tensor sorted = Tensor::empty(node.dtype, target.shape());
  visitDType(x.dtype(),
             [&]<class T>(T) { sortRows<T>(node, asRowMajor(permutedView(x, axes)), sorted); });
  copyElements(sorted, target);
}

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
