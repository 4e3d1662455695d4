#include "reference/products.h"

#include <cmath>
#include <numeric>
#include <random>

#include "ir/contraction.h"
#include "llvm/ADT/STLExtras.h"
#include "support/dtype.h"
#include "support/shape.h"

namespace fusewright {
namespace {

using Reals = std::vector<double>;
using Lengths = llvm::ArrayRef<int64_t>;

/// The tensor's elements as doubles, in row-major order.
Reals numbersOf(const Tensor& tensor) {
  const Tensor dense = asRowMajor(tensor);
  const auto* element = static_cast<const std::byte*>(dense.data());
  Reals numbers(dense.numel());
  for (double& number : numbers) {
    number = std::get<double>(castScalar(loadScalar(element, dense.dtype()), DType::F64));
    element += bytesOf(dense.dtype());
  }
  return numbers;
}

double machineEpsilonOf(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 0x1p-7;
    case DType::F16: return 0x1p-10;
    case DType::F32: return 0x1p-23;
    default: return 0x1p-52;
  }
}

/// The rounding errors of a ProductVariant.
class Noise {
 public:
  explicit Noise(uint64_t seed) {
    if (seed != 0) generator_.emplace(seed);
  }

  Reals addedTo(Reals numbers, DType dtype) {
    if (!generator_) return numbers;
    const double epsilon = machineEpsilonOf(dtype);
    std::uniform_real_distribution<double> error(-epsilon, epsilon);
    for (double& number : numbers) number *= 1 + error(*generator_);
    return numbers;
  }

 private:
  std::optional<std::mt19937_64> generator_;
};

void addMatmul(const Tensor& left, const Tensor& right, bool skips_zeros, Noise& noise,
               Reals& sums) {
  const Reals a = noise.addedTo(numbersOf(left), left.dtype());
  const Reals b = noise.addedTo(numbersOf(right), right.dtype());
  const int64_t rows = left.shape().rbegin()[1];
  const int64_t depth = left.shape().back();
  const int64_t columns = right.shape().back();
  for (int64_t row = 0; row < std::ssize(sums) / columns; ++row) {
    for (int64_t step = 0; step < depth; ++step) {
      const double factor = a[row * depth + step];
      if (skips_zeros && factor == 0) continue;
      const double* others = &b[(row / rows * depth + step) * columns];
      for (int64_t column = 0; column < columns; ++column)
        sums[row * columns + column] += factor * others[column];
    }
  }
}

/// The row-major position in an image that an element of a window shows, or -1 in the padding.
int64_t positionInImage(const Node& node, Lengths image, Lengths windows, Lengths filter,
                        int64_t window, int64_t element) {
  int64_t position = 0;
  int64_t stride = 1;
  for (size_t axis = image.size(); axis-- > 0;) {
    const Slide slide = node.slides[axis];
    const int64_t index = window % windows[axis] * slide.stride +
                          element % filter[axis] * slide.dilation - slide.padding;
    if (index < 0 || index >= image[axis]) return -1;
    position += index * stride;
    stride *= image[axis];
    window /= windows[axis];
    element /= filter[axis];
  }
  return position;
}

void addConvolution(const Node& node, const Tensor& input, const Tensor& weight, Lengths shape,
                    Reals& sums) {
  const Reals x = numbersOf(input);
  const Reals w = numbersOf(weight);
  const Lengths image = Lengths(input.shape()).drop_front(2);
  const Lengths filter = Lengths(weight.shape()).drop_front(2);
  const int64_t pixels = numelOf(image);
  const int64_t elements = numelOf(filter);
  const int64_t windows = numelOf(shape.drop_front(2));
  const int64_t channels = weight.shape()[1];
  const int64_t filters = shape[1] / node.groups;
  Reals patch(channels * elements);
  // Groups are counted through the whole batch.
  for (int64_t group = 0; group < shape[0] * node.groups; ++group) {
    for (int64_t window = 0; window < windows; ++window) {
      for (int64_t element = 0; element < elements; ++element) {
        const int64_t at =
            positionInImage(node, image, shape.drop_front(2), filter, window, element);
        for (int64_t channel = 0; channel < channels; ++channel)
          patch[channel * elements + element] =
              at < 0 ? 0 : x[(group * channels + channel) * pixels + at];
      }
      for (int64_t output = group * filters; output < (group + 1) * filters; ++output) {
        // `output` counts the result's channels through the whole batch.
        const auto coefficients = w.begin() + output % shape[1] * std::ssize(patch);
        sums[output * windows + window] +=
            std::inner_product(patch.begin(), patch.end(), coefficients, 0.0);
      }
    }
  }
}

}  // namespace

void evaluateProduct(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result,
                     const ProductVariant& variant) {
  if (result.numel() == 0) return;
  const bool is_exact = isByteProduct(node);
  Noise noise(is_exact ? 0 : variant.noise_seed);
  Reals sums(result.numel());
  if (node.kind != NodeKind::Convolution)
    addMatmul(operands[0], operands[1], variant.skips_zero_weights, noise, sums);
  else
    addConvolution(node, operands[0], operands[1], result.shape(), sums);
  sums = noise.addedTo(std::move(sums), result.dtype());
  const Reals bias = operands.size() > 2 ? numbersOf(operands[2]) : Reals{0};
  const int64_t repeats = numelOf(Lengths(result.shape()).take_back(node.slides.size()));
  for (const auto [position, sum] : llvm::enumerate(sums)) {
    // An integer wraps, where a float would saturate.
    const Scalar total = is_exact ? Scalar(static_cast<int64_t>(sum))
                                  : Scalar(sum + bias[position / repeats % bias.size()]);
    storeScalar(total, node.dtype,
                static_cast<std::byte*>(result.data()) + position * bytesOf(node.dtype));
  }
}

void evaluateAttention(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result,
                       const ProductVariant& variant) {
  const Reals logits = numbersOf(operands[0]);
  const Tensor weights = Tensor::empty(DType::F64, operands[0].shape());
  const int64_t keys = weights.shape().back();
  for (int64_t first = 0; first < weights.numel(); first += keys) {
    const auto row = llvm::ArrayRef(logits).slice(first, keys);
    const auto row_weights =
        llvm::MutableArrayRef(static_cast<double*>(weights.data()) + first, keys);
    double largest = -HUGE_VAL;
    for (const double logit : row) largest = logit > largest || std::isnan(logit) ? logit : largest;
    llvm::transform(row, row_weights.begin(),
                    [&](double x) { return x == -HUGE_VAL ? 0 : std::exp(x - largest); });
    const double sum = std::accumulate(row_weights.begin(), row_weights.end(), 0.0);
    for (double& weight : row_weights) weight /= sum;
    if (node.part != contraction_result)
      static_cast<float*>(result.data())[first / keys] =
          static_cast<float>(node.part == 0 ? largest : sum);
  }
  if (node.part == contraction_result)
    evaluateProduct({.kind = NodeKind::Matmul}, {weights, operands[1]}, result, variant);
}

}  // namespace fusewright
