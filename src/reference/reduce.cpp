#include "reference/reduce.h"

#include <span>

#include "llvm/ADT/STLExtras.h"
#include "reference/arithmetic.h"
#include "reference/views.h"
#include "support/dtype.h"
#include "support/element.h"
#include "support/shape.h"

namespace fusewright {
namespace {

/// The elements that give one result, in row-major order. There is at least one.
template <class T>
using Row = std::span<const T>;

/// What a real accumulates in, so that the order of a sum hardly matters.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, float>, double, long double>;

template <class T>
T sumOf(Row<T> row) {
  if constexpr (std::is_integral_v<T>) {
    int64_t sum = 0;
    for (const T x : row) sum = wrappingAdd(sum, x);
    return static_cast<T>(sum);
  } else {
    Wide<T> sum = 0;
    for (const T x : row) sum += x;
    return static_cast<T>(sum);
  }
}

template <class T>
T productOf(Row<T> row) {
  if constexpr (std::is_integral_v<T>) {
    int64_t product = 1;
    for (const T x : row) product = wrappingMul(product, x);
    return static_cast<T>(product);
  } else {
    Wide<T> product = 1;
    for (const T x : row) product *= x;
    return static_cast<T>(product);
  }
}

/// By the plain formula: std::complex's operator treats infinities specially, and kernels do not.
template <class T>
std::complex<T> complexProductOf(Row<std::complex<T>> row) {
  Wide<T> real = 1;
  Wide<T> imag = 0;
  for (const std::complex<T> x : row) {
    const Wide<T> next_real = real * x.real() - imag * x.imag();
    imag = real * x.imag() + imag * x.real();
    real = next_real;
  }
  return {static_cast<T>(real), static_cast<T>(imag)};
}

template <class T>
T extremeOf(Row<T> row, bool largest) {
  T extreme = row[0];
  for (const T x : row) extreme = largest ? maximumOf(extreme, x) : minimumOf(extreme, x);
  return extreme;
}

template <class T>
int64_t positionOfExtreme(Row<T> row, bool largest) {
  size_t best = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    if (std::isnan(row[i])) return static_cast<int64_t>(i);
    if (largest ? row[i] > row[best] : row[i] < row[best]) best = i;
  }
  return static_cast<int64_t>(best);
}

template <class T>
T welfordPart(Row<T> row, int part) {
  if (part == 2) return static_cast<T>(row.size());
  Wide<T> sum = 0;
  for (const T x : row) {
    if (!std::isfinite(x)) return std::numeric_limits<T>::quiet_NaN();
    sum += x;
  }
  const Wide<T> mean = sum / static_cast<Wide<T>>(row.size());
  if (part == 0) return static_cast<T>(mean);

  Wide<T> squares = 0;
  for (const T x : row) squares += (x - mean) * (x - mean);
  return static_cast<T>(squares);
}

template <class T>
T maxSumExpPart(Row<T> row, int part) {
  const T max = extremeOf(row, /*largest=*/true);
  if (part == 0) return max;
  Wide<T> sum = 0;
  for (const T x : row) {
    if (x != -std::numeric_limits<T>::infinity()) sum += std::exp(static_cast<double>(x) - max);
  }
  return static_cast<T>(sum);
}

/// Every part that has the operand's dtype.
template <class T>
T reduceRow(Row<T> row, Combiner combiner, int part) {
  if constexpr (is_complex<T>) {
    if (combiner == Combiner::Prod) return complexProductOf(row);
  } else if constexpr (std::is_arithmetic_v<T>) {
    if (combiner == Combiner::Sum) return sumOf(row);
    if (combiner == Combiner::Prod) return productOf(row);
    if (combiner == Combiner::Max) return extremeOf(row, /*largest=*/true);
    if (combiner == Combiner::Min) return extremeOf(row, /*largest=*/false);
    if (combiner == Combiner::ArgMax) return row[positionOfExtreme(row, /*largest=*/true)];
    if (combiner == Combiner::ArgMin) return row[positionOfExtreme(row, /*largest=*/false)];
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (combiner == Combiner::Welford) return welfordPart(row, part);
    if (combiner == Combiner::MaxSumExp) return maxSumExpPart(row, part);
  }
  FW_BUG("{} does not reduce this dtype", combinerName(combiner));
}

template <class T>
void reduceRows(const Node& node, const Tensor& rows, const Tensor& result) {
  const int64_t row_count = result.numel();
  const int64_t length = rows.numel() / row_count;
  const bool gives_position =
      (node.combiner == Combiner::ArgMax || node.combiner == Combiner::ArgMin) && node.part == 1;
  for (int64_t i = 0; i < row_count; ++i) {
    const Row<T> row(static_cast<const T*>(rows.data()) + i * length, length);
    if (!gives_position) {
      static_cast<T*>(result.data())[i] = reduceRow(row, node.combiner, node.part);
    } else if constexpr (std::is_arithmetic_v<T>) {
      static_cast<int64_t*>(result.data())[i] =
          positionOfExtreme(row, node.combiner == Combiner::ArgMax);
    }
  }
}

Tensor withReducedAxesLast(const Tensor& x, llvm::ArrayRef<int> reduced) {
  llvm::SmallVector<int, 8> axes;
  for (int axis = 0; axis < static_cast<int>(x.shape().size()); ++axis) {
    if (!llvm::is_contained(reduced, axis)) axes.push_back(axis);
  }
  axes.append(reduced.begin(), reduced.end());
  return permutedView(x, axes);
}

}  // namespace

void evaluateReduce(const Node& node, const Tensor& x, const Tensor& result) {
  if (x.numel() == 0) {
    const Tensor identity = Tensor::empty(node.dtype, {});
    storeScalar(identityOf(node.combiner, node.part, node.dtype), node.dtype, identity.data());
    copyElements(broadcastView(identity, result.shape()), result);
    return;
  }
  const Tensor rows = asRowMajor(withReducedAxesLast(x, node.axes));
  visitDType(x.dtype(), [&]<class T>(T) { reduceRows<T>(node, rows, result); });
}

}  // namespace fusewright
