#include "reference/reduce.h"

#include <span>
#include <unordered_map>
#include <utility>

#include "llvm/ADT/STLExtras.h"
#include "reference/arithmetic.h"
#include "reference/movement.h"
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

/// The state of a combiner that has one part.
template <class T>
class Running {
 public:
  explicit Running(Combiner combiner) : combiner_(combiner) {}

  T add(T x) {
    // A sum of nothing but -0 is +0, since it starts from that.
    total_ = std::exchange(is_empty_, false) && combiner_ != Combiner::Sum ? x : combined(x);
    return static_cast<T>(total_);
  }

 private:
  using Total = std::conditional_t<std::is_integral_v<T>, int64_t, Wide<T>>;

  Total combined(Total x) const {
    if (combiner_ == Combiner::Max) return maximumOf(total_, x);
    if (combiner_ == Combiner::Min) return minimumOf(total_, x);
    if constexpr (std::is_integral_v<T>) {
      return combiner_ == Combiner::Prod ? wrappingMul(total_, x) : wrappingAdd(total_, x);
    } else {
      if (combiner_ == Combiner::Prod) return total_ * x;
      if (combiner_ == Combiner::Sum) return total_ + x;
      const Total larger = maximumOf(total_, x);
      if (std::isinf(larger)) return larger;
      return larger + std::log(std::exp(total_ - larger) + std::exp(x - larger));
    }
  }

  Combiner combiner_;
  bool is_empty_ = true;
  Total total_ = 0;
};

/// A product, by the plain formula: std::complex's operator treats infinities specially, and
/// kernels do not.
template <class T>
class Running<std::complex<T>> {
 public:
  explicit Running(Combiner combiner) {
    FW_INVARIANT(combiner == Combiner::Prod, "complex numbers only multiply");
  }

  std::complex<T> add(std::complex<T> x) {
    const Wide<T> next_real = real_ * x.real() - imag_ * x.imag();
    imag_ = real_ * x.imag() + imag_ * x.real();
    real_ = next_real;
    return {static_cast<T>(real_), static_cast<T>(imag_)};
  }

 private:
  Wide<T> real_ = 1;
  Wide<T> imag_ = 0;
};

template <class T>
T totalOf(Row<T> row, Combiner combiner) {
  Running<T> running(combiner);
  T total{};
  for (const T x : row) total = running.add(x);
  return total;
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
    return totalOf(row, combiner);
  } else if constexpr (std::is_arithmetic_v<T>) {
    if (combiner == Combiner::Sum || combiner == Combiner::Prod) return totalOf(row, combiner);
    if (combiner == Combiner::Max) return extremeOf(row, /*largest=*/true);
    if (combiner == Combiner::Min) return extremeOf(row, /*largest=*/false);
    if (combiner == Combiner::ArgMax) return row[positionOfExtreme(row, /*largest=*/true)];
    if (combiner == Combiner::ArgMin) return row[positionOfExtreme(row, /*largest=*/false)];
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (combiner == Combiner::LogSumExp) return totalOf(row, combiner);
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

template <class T>
void scanRows(Combiner combiner, const Tensor& rows) {
  if constexpr (!is_narrow_float<T>) {
    const int64_t length = rows.shape().back();
    for (int64_t first = 0; first < rows.numel(); first += length) {
      Running<T> running(combiner);
      for (T& x : std::span(static_cast<T*>(rows.data()) + first, length)) x = running.add(x);
    }
  }
}

int64_t integerAt(const Tensor& dense, int64_t position) {
  if (dense.dtype() == DType::I64) return static_cast<const int64_t*>(dense.data())[position];
  return static_cast<const int32_t*>(dense.data())[position];
}

template <class T>
void reduceSegments(const Node& node, int64_t longest, llvm::ArrayRef<Tensor> operands,
                    const Tensor& result) {
  const int64_t rows = operands[0].shape()[1];
  const int64_t segments = result.shape()[1];
  const int64_t columns = result.shape()[2];
  for (int64_t i = 0; i < result.numel(); ++i) {
    T& total = static_cast<T*>(result.data())[i];
    storeScalar(identityOf(node.combiner, 0, node.dtype), node.dtype, &total);
    const int64_t batch = i / columns / segments;
    const int64_t bound = batch * operands[1].shape()[1] + i / columns % segments * node.step;
    const int64_t start = integerAt(operands[1], bound);
    const int64_t end = integerAt(operands[1], bound + 1);
    if (end - start > longest) continue;
    Running<T> running(node.combiner);
    for (int64_t at = start; at < end; ++at) {
      const int64_t row = operands.size() > 2 ? integerAt(operands[2], batch * rows + at) : at;
      total = running.add(
          static_cast<const T*>(operands[0].data())[(batch * rows + row) * columns + i % columns]);
    }
  }
}

template <class T>
bool accumulateInto(const Node& node, const Tensor& x, const Tensor& index, const Tensor& source) {
  std::unordered_map<void*, Running<T>> totals;
  return evaluateScatter(x, node.axes[0], index, source, [&](void* target, const void* term) {
    const auto [total, is_first] = totals.try_emplace(target, node.combiner);
    if (is_first) total->second.add(*static_cast<T*>(target));
    *static_cast<T*>(target) = total->second.add(*static_cast<const T*>(term));
  });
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

void evaluateScan(const Node& node, const Tensor& x, const Tensor& result) {
  const Tensor rows = copyOf(withReducedAxesLast(x, node.axes));
  visitDType(x.dtype(), [&]<class T>(T) { scanRows<T>(node.combiner, rows); });
  copyElements(rows, withReducedAxesLast(result, node.axes));
}

void evaluateSegmentReduce(const Node& node, int64_t longest, llvm::ArrayRef<Tensor> operands,
                           const Tensor& result) {
  std::vector<Tensor> dense;
  for (const Tensor& operand : operands) dense.push_back(asRowMajor(operand));
  visitDType(node.dtype, [&]<class T>(T) {
    if constexpr (std::is_arithmetic_v<T>) reduceSegments<T>(node, longest, dense, result);
  });
}

bool evaluateAccumulation(const Node& node, const Tensor& x, const Tensor& index,
                          const Tensor& source) {
  return visitDType(node.dtype, [&]<class T>(T) -> bool {
    if constexpr (std::is_arithmetic_v<T>) return accumulateInto<T>(node, x, index, source);
    FW_BUG("a scatter cannot accumulate {}", dtypeName(node.dtype));
  });
}

}  // namespace fusewright
