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

/// The group of each place along an axis of `length`, or -1 for the places after the last group.
/// `is_valid` is cleared if an end falls or lies outside the axis.
std::vector<int64_t> groupsOfPlaces(const Reals& ends, int64_t length, bool& is_valid) {
  std::vector<int64_t> groups;
  double previous = 0;
  for (const auto [group, end] : llvm::enumerate(ends)) {
    const bool is_good = end >= previous && end <= static_cast<double>(length);
    is_valid = is_valid && is_good;
    previous = end;
    while (is_good && static_cast<double>(groups.size()) < end)
      groups.push_back(static_cast<int64_t>(group));
  }
  groups.resize(length, -1);
  return groups;
}

/// Rounds the sums, each with its bias, into the product's result.
void storeSums(const Node& node, const Reals& sums, const Reals& bias, const Tensor& result) {
  const int64_t repeats = numelOf(Lengths(result.shape()).take_back(node.slides.size()));
  for (const auto [position, sum] : llvm::enumerate(sums)) {
    // An integer wraps, where a float would saturate.
    const Scalar total = isByteProduct(node) ? Scalar(static_cast<int64_t>(sum))
                                             : Scalar(sum + bias[position / repeats % bias.size()]);
    storeScalar(total, node.dtype,
                static_cast<std::byte*>(result.data()) + position * bytesOf(node.dtype));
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
  Noise noise(isByteProduct(node) ? 0 : variant.noise_seed);
  Reals sums(result.numel());
  if (node.kind != NodeKind::Convolution)
    addMatmul(operands[0], operands[1], variant.skips_zero_weights, noise, sums);
  else
    addConvolution(node, operands[0], operands[1], result.shape(), sums);
  const Reals bias = operands.size() > 2 ? numbersOf(operands[2]) : Reals{0};
  storeSums(node, noise.addedTo(std::move(sums), result.dtype()), bias, result);
}

bool evaluateGroupedMatmul(const Node& node, llvm::ArrayRef<Tensor> operands, const Tensor& result,
                           const ProductVariant& variant) {
  if (result.numel() == 0) return true;
  Noise noise(variant.noise_seed);
  const Reals a = noise.addedTo(numbersOf(operands[0]), operands[0].dtype());
  const Reals b = noise.addedTo(numbersOf(operands[1]), operands[1].dtype());
  const bool groups_rows = node.kind == NodeKind::RowGroupedMatmul;
  const int64_t rows = result.shape().rbegin()[1];
  const int64_t depth = operands[0].shape()[1];
  const int64_t columns = result.shape().back();
  const Reals picked = groups_rows && operands.size() > 3 ? numbersOf(operands[3]) : Reals();
  bool is_valid = true;
  const std::vector<int64_t> groups =
      groupsOfPlaces(numbersOf(operands[2]), groups_rows ? rows : depth, is_valid);

  Reals sums(result.numel());
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t left_row = picked.empty() ? row : static_cast<int64_t>(picked[row]);
    for (int64_t step = 0; step < depth; ++step) {
      const int64_t group = groups[groups_rows ? row : step];
      if (group < 0) continue;
      const double* others = &b[(groups_rows ? group * depth + step : step) * columns];
      double* own = &sums[(groups_rows ? row : group * rows + row) * columns];
      for (int64_t column = 0; column < columns; ++column)
        own[column] += a[left_row * depth + step] * others[column];
    }
  }
  storeSums(node, noise.addedTo(std::move(sums), result.dtype()), {0}, result);
  // Without terms, nothing reads the ends.
  return is_valid || depth == 0;
}

void evaluateBlockScaledMatmul(const Node& node, llvm::ArrayRef<Tensor> operands,
                               const Tensor& result, const ProductVariant& variant) {
  if (result.numel() == 0) return;
  Noise noise(variant.noise_seed);
  const Reals a = numbersOf(operands[0]);
  const Reals b = numbersOf(operands[1]);
  const Reals a_scales = noise.addedTo(numbersOf(operands[2]), DType::F32);
  const Reals b_scales = noise.addedTo(numbersOf(operands[3]), DType::F32);
  const int64_t depth = operands[0].shape()[1];
  const int64_t columns = result.shape()[1];
  const int64_t depth_blocks = operands[3].shape()[0];
  const int64_t column_blocks = operands[3].shape()[1];

  Reals sums(result.numel());
  for (auto [position, sum] : llvm::enumerate(sums)) {
    const auto [row, column] = std::div(static_cast<int64_t>(position), columns);
    for (int64_t block = 0; block < depth_blocks; ++block) {
      const int64_t end = std::min((block + 1) * scale_block_length, depth);
      double of_block = 0;
      for (int64_t step = block * scale_block_length; step < end; ++step)
        of_block += a[row * depth + step] * b[step * columns + column];
      sum += of_block * a_scales[row * depth_blocks + block] *
             b_scales[block * column_blocks + column / scale_block_length];
    }
  }
  storeSums(node, noise.addedTo(std::move(sums), result.dtype()), {0}, result);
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
