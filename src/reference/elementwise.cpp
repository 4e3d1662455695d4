#include "reference/elementwise.h"

#include <array>
#include <cstring>

#include "reference/arithmetic.h"
#include "reference/evaluate.h"
#include "support/dtype.h"
#include "support/element.h"
#include "support/runs.h"

namespace fusewright {
namespace {

constexpr size_t max_arity = 3;

/// One op on `length` elements.
struct Batch {
  Op op;
  DType operand_dtype;
  DType result_dtype;
  int64_t length;
  Run result;
  /// The operands. If the op has fewer than three, its last one is repeated.
  Run a;
  Run b;
  Run c;
};

/// `runs` holds the result, then the operands.
Batch batchOf(Op op, DType operand_dtype, DType result_dtype, llvm::ArrayRef<Run> runs,
              int64_t length) {
  const Run b = runs.size() > 2 ? runs[2] : runs[1];
  return {op, operand_dtype, result_dtype, length, runs[0], runs[1], b, runs.back()};
}

void copyBytes(Run from, int from_offset, Run to, int to_offset, int bytes, int64_t length) {
  for (int64_t i = 0; i < length; ++i)
    std::memcpy(to.address(i) + to_offset, from.address(i) + from_offset, bytes);
}

void select(const Batch& batch) {
  const int bytes = bytesOf(batch.result_dtype);
  for (int64_t i = 0; i < batch.length; ++i) {
    const Run& chosen = batch.a.at<bool>(i) ? batch.b : batch.c;
    std::memcpy(batch.result.address(i), chosen.address(i), bytes);
  }
}

/// The casts that TypeRule::Cast allows.
template <class A, class B>
constexpr bool is_primitive_cast = (std::is_arithmetic_v<A> && std::is_arithmetic_v<B>) ||
                                   (is_narrow_float<A> && std::is_same_v<B, float>) ||
                                   (is_narrow_float<B> && std::is_same_v<A, float>);

template <class From>
void castFrom(const Batch& batch) {
  visitDType(batch.result_dtype, [&]<class To>(To) {
    if constexpr (is_primitive_cast<From, To>) {
      for (int64_t i = 0; i < batch.length; ++i)
        batch.result.at<To>(i) = castElement<To>(batch.a.at<From>(i));
    } else {
      FW_BUG("no primitive casts {} to {}", dtypeName(batch.operand_dtype),
             dtypeName(batch.result_dtype));
    }
  });
}

template <class T>
bool compare(Op op, T a, T b) {
  switch (op) {
    case Op::Eq: return a == b;
    case Op::Ne: return a != b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::Gt: return a > b;
    case Op::Ge: return a >= b;
    default: FW_BUG("{} is no primitive comparison", infoOf(op).name);
  }
}

template <class T>
T calculate(Op op, T a, T b, T c) {
  if constexpr (std::is_floating_point_v<T>) {
    return applyToReals(op, a, b, c);
  } else {
    // Any nonzero result is true, which makes a sum of bools their `or`.
    constexpr int bits = std::is_same_v<T, bool> ? 1 : 8 * sizeof(T);
    return static_cast<T>(applyToIntegers(op, a, b, bits));
  }
}

template <class T>
void computeOn(const Batch& batch) {
  const Op op = batch.op;
  if constexpr (!std::is_arithmetic_v<T>) {
    FW_BUG("{} is no primitive op on {}", infoOf(op).name, dtypeName(batch.operand_dtype));
  } else if (infoOf(op).rule == TypeRule::Compare) {
    for (int64_t i = 0; i < batch.length; ++i)
      batch.result.at<bool>(i) = compare(op, batch.a.at<T>(i), batch.b.at<T>(i));
  } else {
    for (int64_t i = 0; i < batch.length; ++i)
      batch.result.at<T>(i) = calculate(op, batch.a.at<T>(i), batch.b.at<T>(i), batch.c.at<T>(i));
  }
}

void evaluateBatch(const Batch& batch) {
  const int bytes = bytesOf(batch.result_dtype);
  switch (batch.op) {
    case Op::Where: return select(batch);
    case Op::Bitcast:
    case Op::Clone:
    case Op::Real: return copyBytes(batch.a, 0, batch.result, 0, bytes, batch.length);
    case Op::Imag: return copyBytes(batch.a, bytes, batch.result, 0, bytes, batch.length);
    case Op::Complex:
      copyBytes(batch.a, 0, batch.result, 0, bytes / 2, batch.length);
      return copyBytes(batch.b, 0, batch.result, bytes / 2, bytes / 2, batch.length);
    case Op::Cast: return visitDType(batch.operand_dtype, [&]<class T>(T) { castFrom<T>(batch); });
    default: return visitDType(batch.operand_dtype, [&]<class T>(T) { computeOn<T>(batch); });
  }
}

}  // namespace

void evaluateElementwise(Op op, llvm::ArrayRef<Tensor> operands, const Tensor& result) {
  std::vector<Tensor> tensors = {result};
  tensors.insert(tensors.end(), operands.begin(), operands.end());
  forEachRun(tensors, [&](llvm::ArrayRef<Run> runs, int64_t length) {
    evaluateBatch(batchOf(op, operands.front().dtype(), result.dtype(), runs, length));
  });
}

Scalar evaluateElement(const Graph& graph, const Node& node, llvm::ArrayRef<Scalar> operands) {
  FW_INVARIANT(node.kind == NodeKind::Elementwise && operands.size() == node.operands.size(),
               "evaluateElement needs an elementwise node and a value for each operand");
  struct alignas(std::complex<double>) Element {
    std::array<std::byte, sizeof(std::complex<double>)> bytes = {};
  };
  std::array<Element, 1 + max_arity> elements;
  llvm::SmallVector<Run, 1 + max_arity> runs = {Run{elements[0].bytes.data()}};
  for (size_t i = 0; i < operands.size(); ++i) {
    runs.push_back(Run{elements.at(1 + i).bytes.data()});
    storeScalar(operands[i], graph[node.operands[i]].dtype, runs.back().data);
  }
  evaluateBatch(batchOf(node.op, graph[node.operands[0]].dtype, node.dtype, runs, 1));
  return loadScalar(runs[0].data, node.dtype);
}

}  // namespace fusewright
