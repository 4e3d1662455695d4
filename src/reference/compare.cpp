#include "reference/compare.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/contraction.h"
#include "reference/products.h"
#include "support/dtype.h"
#include "support/element.h"
#include "support/packing.h"
#include "support/shape.h"

namespace fusewright {
namespace {

// With this many noisy evaluations, a right result almost surely lies within twice the largest
// change that one of them shows.
constexpr uint64_t max_noise_samples = 12;

struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// Narrow floats are computed in f32, so they differ only where a rounding goes the other way.
/// f32 and f64 also show the errors of functions and of long sums in another order.
/// The absolute part covers subnormals, which the fast ops flush to zero in f32.
Tolerance toleranceOf(DType dtype) {
  switch (dtype) {
    case DType::F8E5M2: return {0x1p-2, 0x1p-16};
    case DType::F8E4M3: return {0x1p-3, 0x1p-9};
    case DType::BF16: return {2 * 0x1p-7, 0x1p-126};
    case DType::F16: return {2 * 0x1p-10, 2 * 0x1p-24};
    case DType::F32:
    case DType::C64: return {128 * 0x1p-23, 0x1p-126};
    case DType::F64:
    case DType::C128: return {1024 * 0x1p-52, 0x1p-1022};
    default: return {};
  }
}

std::optional<DType> coarser(std::optional<DType> a, std::optional<DType> b) {
  if (!a || !b) return a ? a : b;
  return toleranceOf(*b).relative > toleranceOf(*a).relative ? b : a;
}

/// The root mean square of the finite elements.
template <class T>
double rootMeanSquare(llvm::ArrayRef<T> elements) {
  long double sum = 0;  // Wide enough for the square of any double.
  int64_t count = 0;
  for (const T element : elements) {
    const auto number = castElement<std::complex<double>>(element);
    const long double square = std::norm(std::complex<long double>(number));
    if (!std::isfinite(square)) continue;
    sum += square;
    ++count;
  }
  return count == 0 ? 0 : static_cast<double>(std::sqrt(sum / count));
}

/// With no `allowed` error, the bits must be the same.
bool realsMatch(double got, double want, std::optional<double> allowed) {
  if (std::isnan(got) || std::isnan(want)) return std::isnan(got) && std::isnan(want);
  if (!allowed || std::isinf(got) || std::isinf(want))
    return got == want && std::signbit(got) == std::signbit(want);
  return std::abs(got - want) <= *allowed;
}

template <class T>
bool elementsMatch(T got, T want, const std::optional<Tolerance>& tolerance) {
  if constexpr (std::is_integral_v<T>) {
    return got == want;
  } else {
    const auto a = castElement<std::complex<double>>(got);
    const auto b = castElement<std::complex<double>>(want);
    std::optional<double> allowed;
    if (tolerance) {
      const auto size = [](double part) { return std::isfinite(part) ? std::abs(part) : 0; };
      allowed =
          tolerance->absolute + tolerance->relative * std::max(size(b.real()), size(b.imag()));
    }
    return realsMatch(a.real(), b.real(), allowed) && realsMatch(a.imag(), b.imag(), allowed);
  }
}

struct Mismatches {
  int64_t count = 0;
  int64_t first = 0;
};

/// What other evaluations of the graph have shown about an output.
struct Variation {
  /// Another right result, in row-major order. An element may match it in place of the reference.
  std::optional<Tensor> alternative;
  /// For each element, the most that noise has moved it from `alternative`. It may be empty.
  std::vector<double> spread;
};

template <class T>
llvm::ArrayRef<T> elementsOf(const Tensor& dense) {
  return llvm::ArrayRef(static_cast<const T*>(dense.data()), dense.numel());
}

void widenSpread(Variation& variation, const Tensor& sample) {
  const Tensor dense = asRowMajor(unpacked(sample));
  variation.spread.resize(dense.numel());
  visitDType(dense.dtype(), [&]<class T>(T) {
    for (const auto& [spread, noisy, quiet] :
         llvm::zip_equal(variation.spread, elementsOf<T>(dense),
                         elementsOf<T>(variation.alternative.value()))) {
      const double change = std::abs(castElement<std::complex<double>>(noisy) -
                                     castElement<std::complex<double>>(quiet));
      if (std::isfinite(change)) spread = std::max(spread, change);
    }
  });
}

template <class T>
Mismatches findMismatches(const Tensor& got, const Tensor& want, std::optional<Tolerance> tolerance,
                          const Variation& variation) {
  const llvm::ArrayRef<T> got_elements = elementsOf<T>(got);
  const llvm::ArrayRef<T> want_elements = elementsOf<T>(want);
  const llvm::ArrayRef<T> alternatives = elementsOf<T>(variation.alternative.value_or(want));
  if (tolerance) tolerance->absolute += tolerance->relative * rootMeanSquare(alternatives);
  Mismatches mismatches;
  for (size_t i = 0; i < got_elements.size(); ++i) {
    std::optional<Tolerance> allowed = tolerance;
    if (allowed && !variation.spread.empty()) allowed->absolute += 2 * variation.spread[i];
    if (elementsMatch(got_elements[i], want_elements[i], allowed) ||
        elementsMatch(got_elements[i], alternatives[i], allowed))
      continue;
    if (mismatches.count++ == 0) mismatches.first = static_cast<int64_t>(i);
  }
  return mismatches;
}

std::string indexText(int64_t position, llvm::ArrayRef<int64_t> shape) {
  std::vector<int64_t> index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return listText(index);
}

std::string elementText(const Tensor& dense, DType dtype, int64_t position) {
  const auto* element = static_cast<const std::byte*>(dense.data()) + position * bytesOf(dtype);
  return scalarText(loadScalar(element, dtype));
}

/// Whether a kernel may rightly give other bits than the reference, for the same operands.
bool isInexact(const Node& node) {
  if (categoryOf(node.dtype) < Category::Float) return false;
  if (node.kind == NodeKind::Reduce || node.kind == NodeKind::Scan ||
      node.kind == NodeKind::SegmentReduce || node.accumulates) {
    return node.combiner == Combiner::Sum || node.combiner == Combiner::Prod ||
           node.combiner == Combiner::Welford || node.combiner == Combiner::MaxSumExp ||
           node.combiner == Combiner::LogSumExp;
  }
  if (node.kind != NodeKind::Elementwise) return node.isProduct() || node.isContraction();
  const Op op = node.op;
  if (op == Op::Div || op == Op::Sqrt || op == Op::Fma || op == Op::Copysign) return false;
  return op == Op::Pow || infoOf(op).rule == TypeRule::Float;
}

std::optional<std::string> differenceOf(const Tensor& got, const Tensor& want, Match match,
                                        const Leeway& leeway, const Variation& variation) {
  const DType dtype = want.dtype();
  if (got.dtype() != dtype || got.shape() != want.shape()) {
    return fmt::format("got {}, but expected {}", typeText(got.dtype(), got.shape()),
                       typeText(dtype, want.shape()));
  }
  if (want.numel() == 0) return std::nullopt;
  const Tensor a = asRowMajor(unpacked(got));
  const Tensor b = asRowMajor(unpacked(want));
  if (std::memcmp(a.data(), b.data(), b.numel() * bytesOf(dtype)) == 0) return std::nullopt;

  std::optional<Tolerance> tolerance;
  if (match == Match::Close)
    tolerance = toleranceOf(coarser(dtype, leeway.precision).value_or(dtype));
  // Bools are compared as bytes, so that one which is neither 0 nor 1 is found and shown.
  const DType read_as = dtype == DType::Bool ? DType::U8 : dtype;
  const Mismatches mismatches = visitDType(
      read_as, [&]<class T>(T) { return findMismatches<T>(a, b, tolerance, variation); });
  if (mismatches.count <= (leeway.has_ties ? b.numel() / 1000 : 0)) return std::nullopt;
  return fmt::format("at {} got {}, but expected {} ({} of {} elements differ)",
                     indexText(mismatches.first, b.shape()),
                     elementText(a, read_as, mismatches.first),
                     elementText(b, read_as, mismatches.first), mismatches.count, b.numel());
}

}  // namespace

std::optional<std::string> firstDifference(const Tensor& got, const Tensor& want, Match match,
                                           const Leeway& leeway) {
  return differenceOf(got, want, match, leeway, {});
}

std::vector<std::optional<std::string>> differencesOf(
    llvm::ArrayRef<Tensor> got, llvm::ArrayRef<Tensor> want, llvm::ArrayRef<Leeway> leeways,
    llvm::function_ref<std::vector<Tensor>(const ProductVariant&)> evaluate) {
  std::vector<std::optional<std::string>> differences;
  std::vector<size_t> doubtful;
  bool skips = false;
  for (const auto& [number, leeway] : llvm::enumerate(leeways)) {
    differences.push_back(firstDifference(got[number], want[number], leeway.match(), leeway));
    if (!differences.back() || !leeway.allows_product_noise) continue;
    doubtful.push_back(number);
    skips |= leeway.skips_masked_values;
  }
  // Sample 0 has no noise. Each later one can only widen the tolerance.
  std::vector<Variation> variations(leeways.size());
  for (uint64_t sample = 0; sample <= max_noise_samples && !doubtful.empty(); ++sample) {
    const std::vector<Tensor> outputs =
        sample == 0 && !skips ? want.vec() : evaluate({sample, skips});
    for (const size_t number : doubtful) {
      if (sample == 0)
        variations[number].alternative = asRowMajor(unpacked(outputs[number]));
      else
        widenSpread(variations[number], outputs[number]);
      differences[number] = differenceOf(got[number], want[number], leeways[number].match(),
                                         leeways[number], variations[number]);
    }
    std::erase_if(doubtful, [&](size_t number) { return !differences[number]; });
  }
  return differences;
}

std::vector<Leeway> leewayOf(const Graph& graph) {
  std::vector<Leeway> by_node(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    auto& [precision, has_ties, allows_product_noise, skips_masked_values] = by_node[id];
    for (const NodeId operand : node.operands) {
      precision = coarser(precision, by_node[operand].precision);
      has_ties |= by_node[operand].has_ties;
      allows_product_noise |= by_node[operand].allows_product_noise;
      skips_masked_values |= by_node[operand].skips_masked_values;
    }
    has_ties |= precision && node.jumps();
    if (precision || isInexact(node)) precision = coarser(precision, node.dtype);
    // The GPU's tanh instruction is good to 11 bits, as an f16 is.
    if (node.is(Op::FastTanh) && node.dtype == DType::F32)
      precision = coarser(precision, DType::F16);
    // TF32 rounds every operand as an f16 would. The errors add up to more than one such rounding.
    if (node.matmul.tf32) precision = coarser(precision, DType::BF16);
    // Within each run of 128 terms, tensor cores add 8-bit floats with only about 14 bits.
    if (node.isMatmul() && isFloat8(graph[node.operands[0]].dtype))
      precision = coarser(precision, DType::F16);
    // Tensor cores take the weights in the operands' type. In any type, the last bit of a logit
    // near 10,000 moves its weight as far as that of an f16.
    if (node.kind == NodeKind::Contract)
      precision = coarser(coarser(precision, DType::F16), node.multiplied_in);
    const bool ends_chain = node.isContraction() && node.kind != NodeKind::Contract;
    allows_product_noise |= ends_chain;
    skips_masked_values |= ends_chain && node.operands.size() > 2;
  }
  std::vector<Leeway> by_output;
  by_output.reserve(graph.outputs.size());
  for (const Output& output : graph.outputs) by_output.push_back(by_node[output.node]);
  return by_output;
}

}  // namespace fusewright
