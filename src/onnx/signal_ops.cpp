// Fourier transforms and their windows. A transform is a product with the matrix of its waves,
// which is made while importing. For the short frames of speech that is about as fast as an FFT.
#include <cmath>
#include <numbers>

#include "onnx/ops.h"
#include "onnx/tensors.h"

namespace fusewright::onnx {
namespace {

constexpr int64_t max_transform_length = 4096;
// Up to this length a transform in f64 costs little.
constexpr int64_t max_precise_length = 64;
constexpr double full_turn = 2 * std::numbers::pi;

/// A discrete Fourier transform. A signal's last axis has its real part, or both of its parts.
struct Transform {
  int64_t length = 0;
  bool is_inverse = false;
  /// The signal in time is real, so only the first half of its spectrum is kept.
  bool is_one_sided = false;

  int64_t halfLength() const { return length / 2 + 1; }
  int64_t inputs() const { return is_one_sided && is_inverse ? halfLength() : length; }
  int64_t outputs() const { return is_one_sided && !is_inverse ? halfLength() : length; }
  int64_t outputParts() const { return is_one_sided && is_inverse ? 1 : 2; }

  /// The cosine and the sine of `step` over `length` of a full turn. They are exact on the axes, so
  /// that the parts of a spectrum that must be 0 are.
  std::complex<double> rootOfUnity(int64_t step) const {
    const double angle = full_turn * static_cast<double>(step) / static_cast<double>(length);
    const std::complex<double> root = std::polar(1.0, angle);
    return 4 * step % length == 0 ? std::complex(std::round(root.real()), std::round(root.imag()))
                                  : root;
  }

  /// What input `input` is multiplied by, apart from its wave.
  double weightOf(int64_t input) const {
    if (!is_inverse) return 1;
    // Such a bin also stands for its mirror image.
    const bool is_doubled = is_one_sided && input > 0 && 2 * input != length;
    return (is_doubled ? 2 : 1) / static_cast<double>(length);
  }

  /// The matrix [rows * parts, outputs * output parts], for the first `rows` inputs.
  template <class T>
  Tensor matrix(int64_t rows, int64_t parts, DType dtype) const {
    std::vector<std::complex<double>> roots;
    while (std::ssize(roots) < length) roots.push_back(rootOfUnity(std::ssize(roots)));
    Tensor tensor = Tensor::empty(dtype, {rows * parts, outputs() * outputParts()});
    auto* next = static_cast<T*>(tensor.data());
    for (int64_t row = 0; row < rows * parts; ++row) {
      const int64_t input = row / parts;
      const std::complex<double> unit = row % parts == 0 ? 1 : std::complex<double>(0, 1);
      for (int64_t output = 0; output < outputs(); ++output) {
        const std::complex<double> root = roots[input * output % length];
        const std::complex<double> factor =
            unit * (is_inverse ? root : conj(root)) * weightOf(input);
        *next++ = static_cast<T>(factor.real());
        if (outputParts() == 2) *next++ = static_cast<T>(factor.imag());
      }
    }
    return tensor;
  }

  /// x in the dtype that the transform computes in. In f32, the terms of a faint bin often cancel
  /// to exactly 0. A vocoder that takes its phase as atan(imaginary / real) then gives only NaN.
  Value inWorkingDType(const Value& x) const {
    require(!isInteger(x.dtype()) && x.dtype() != DType::Bool,
            "its signal must be of a float type");
    return length <= max_precise_length ? cast(x, DType::F64) : widened(x);
  }

  /// Transforms x, which is [..., samples, parts]. Samples that are missing count as 0.
  Value apply(const Node& node, const Value& x) const {
    require(length > 0, "its length must be positive");
    if (length > max_transform_length)
      throwUnsupported(fmt::format("a transform of more than {} samples", max_transform_length));
    const int64_t parts = fixed(x.shape().back());
    require(parts == 1 || parts == 2, "the last axis of its signal must have 1 or 2 elements");
    const int64_t rows = std::min(fixed(x.shape()[x.rank() - 2]), inputs());
    const Value samples = flatten(narrow(inWorkingDType(x), -2, 0, rows), -2);
    const DType dtype = samples.dtype();
    const Tensor waves = dtype == DType::F64 ? matrix<double>(rows, parts, dtype)
                                             : matrix<float>(rows, parts, dtype);
    const Value y = matmul(samples, node.builder.weight("waves", waves));
    return cast(unflatten(y, -1, {outputs(), outputParts()}), node.item(0).dtype());
  }
};

Value fourierTransform(const Node& node) {
  const int rank = node.rank(0);
  // The axis is an attribute before opset 20, where its default changed.
  const int64_t given =
      node.has(2) ? fixed(node.extent(2)) : node.integer("axis", node.opset < 20 ? 1 : -2);
  const int axis = axisOf(given, rank);
  require(axis < rank - 1, "its axis cannot be the last, which has the parts of a number");
  Transform transform{.is_inverse = node.flag("inverse"), .is_one_sided = node.flag("onesided")};
  const Extent samples = node.shape(0)[axis];
  const bool has_half = transform.is_inverse && transform.is_one_sided;
  transform.length = fixed(node.has(1) ? node.extent(1) : has_half ? 2 * samples - 2 : samples);
  return transpose(transform.apply(node, transpose(node[0], axis, -2)), axis, -2);
}

Value shortTimeTransform(const Node& node) {
  require(node.rank(0) == 2 || node.rank(0) == 3, "its signal needs 3 axes");
  require(node.has(2) || node.has(3), "it needs a window or a frame length");
  const int64_t length = fixed(node.has(3) ? node.extent(3) : productOf(node.shape(2)));
  const Transform transform{.length = length, .is_one_sided = node.flag("onesided", true)};
  const Value signal =
      transform.inWorkingDType(node.rank(0) == 2 ? unsqueeze(node[0], 2) : node[0]);
  Value frames = transpose(unfold(signal, 1, length, fixed(node.extent(1))), 2, 3);
  if (node.has(2)) frames = frames * along(transform.inWorkingDType(node[2]), 2, 4);
  return transform.apply(node, frames);
}

/// The window a0 - a1 cos(t) + a2 cos(2 t).
Value cosineWindow(const Node& node, double a0, double a1, double a2) {
  const Extent length = node.extent(0);
  const Value period = node.builder.size(node.flag("periodic", true) ? length : length - 1);
  const Value angle = cast(node.builder.iota(length), DType::F64) * full_turn / period;
  return cast(a0 - a1 * cos(angle) + a2 * cos(2 * angle),
              dtypeFor(node.integer("output_datatype", 1)));
}

Value hammingWindow(const Node& node) {
  if (node.opset < 29) return cosineWindow(node, 25.0 / 46, 21.0 / 46, 0);
  return cosineWindow(node, node.real("alpha", 0.54), node.real("beta", 0.46), 0);
}

}  // namespace

void addSignalOps(OpTable& ops) {
  ops["BlackmanWindow"] = [](const Node& node) { return cosineWindow(node, 0.42, 0.5, 0.08); };
  ops["DFT"] = fourierTransform;
  ops["HammingWindow"] = hammingWindow;
  ops["HannWindow"] = [](const Node& node) { return cosineWindow(node, 0.5, 0.5, 0); };
  ops["STFT"] = shortTimeTransform;
}

}  // namespace fusewright::onnx
