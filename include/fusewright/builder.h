// Builds a Fusion in C++. Ops behave as their namesakes in PyTorch; docs/ops.md lists them.
//
//   FusionBuilder builder("bias_relu");
//   const Value x = builder.tensor("x", DType::BF16, {Extent::named("n"), 4096});
//   const Value bias = builder.tensor("bias", DType::BF16, {4096});
//   builder.output("y", relu(x + bias) * 0.5);
//   const Fusion fusion = builder.build();
//
// A mistake throws UserError from the call that makes it. A negative axis counts from the end.
#pragma once

#include <complex>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "fusewright/dtype.h"
#include "fusewright/extent.h"
#include "fusewright/fault.h"
#include "fusewright/fusion.h"
#include "fusewright/layout.h"

namespace fusewright {

class GraphBuilder;
class Tensor;
class Value;

using Shape = std::vector<Extent>;
using Axes = std::vector<int>;

// One function for each row of elementwise.def, such as `Value add(const Value&, const Value&)`.
#define FUSEWRIGHT_OPERANDS_1 const Value& a
#define FUSEWRIGHT_OPERANDS_2 const Value &a, const Value &b
#define FUSEWRIGHT_OPERANDS_3 const Value &a, const Value &b, const Value &c
#define FUSEWRIGHT_DERIVED(enumerator, function, name, arity, ...) \
  FUSEWRIGHT_API Value function(FUSEWRIGHT_OPERANDS_##arity);
#define FUSEWRIGHT_PRIMITIVE FUSEWRIGHT_DERIVED
#include "fusewright/elementwise.def"
#undef FUSEWRIGHT_PRIMITIVE
#undef FUSEWRIGHT_DERIVED

/// A tensor or host scalar of a fusion that is being built; or a literal, which becomes a host
/// scalar in the fusion of the operands that it meets. Copies are cheap.
class FUSEWRIGHT_API Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Value(bool literal) : content_(Scalar(literal)) {}
  Value(int literal) : content_(Scalar(int64_t{literal})) {}
  Value(int64_t literal) : content_(Scalar(literal)) {}
  Value(double literal) : content_(Scalar(literal)) {}
  Value(std::complex<double> literal) : content_(Scalar(literal)) {}
  Value(const Extent& literal) : content_(literal) {}
  // NOLINTEND(google-explicit-constructor)
  explicit Value(const Scalar& literal) : content_(literal) {}
  /// Keeps a pointer from turning into a bool.
  Value(const void*) = delete;

  DType dtype() const;
  Shape shape() const;
  int rank() const;

  friend Value operator-(const Value& a) { return neg(a); }
  friend Value operator~(const Value& a) { return bitwiseNot(a); }
  friend Value operator+(const Value& a, const Value& b) { return add(a, b); }
  friend Value operator-(const Value& a, const Value& b) { return sub(a, b); }
  friend Value operator*(const Value& a, const Value& b) { return mul(a, b); }
  /// As in Python, `/` of integers gives floats, and `%` has the sign of `b`.
  friend Value operator/(const Value& a, const Value& b) { return div(a, b); }
  friend Value operator%(const Value& a, const Value& b) { return remainder(a, b); }
  friend Value operator&(const Value& a, const Value& b) { return bitwiseAnd(a, b); }
  friend Value operator|(const Value& a, const Value& b) { return bitwiseOr(a, b); }
  friend Value operator^(const Value& a, const Value& b) { return bitwiseXor(a, b); }
  friend Value operator<<(const Value& a, const Value& b) { return shiftLeft(a, b); }
  friend Value operator>>(const Value& a, const Value& b) { return shiftRight(a, b); }
  friend Value operator==(const Value& a, const Value& b) { return eq(a, b); }
  friend Value operator!=(const Value& a, const Value& b) { return ne(a, b); }
  friend Value operator<(const Value& a, const Value& b) { return lt(a, b); }
  friend Value operator<=(const Value& a, const Value& b) { return le(a, b); }
  friend Value operator>(const Value& a, const Value& b) { return gt(a, b); }
  friend Value operator>=(const Value& a, const Value& b) { return ge(a, b); }

 private:
  friend class GraphBuilder;
  struct Handle {
    std::shared_ptr<GraphBuilder> builder;
    int32_t node;
  };
  explicit Value(Handle handle) : content_(std::move(handle)) {}

  std::variant<Handle, Scalar, Extent> content_;
};

using OptionalValue = std::optional<Value>;

class FUSEWRIGHT_API FusionBuilder {
 public:
  explicit FusionBuilder(const std::string& name);

  /// Inputs, in the order of a call's arguments. A host scalar is a bool, i64, f64 or c128.
  Value tensor(const std::string& name, DType dtype, const Shape& shape);
  Value scalar(const std::string& name, DType dtype,
               const std::optional<Scalar>& default_value = std::nullopt);

  /// A CPU tensor that belongs to the fusion, and must not change afterwards. It is copied to a
  /// GPU, and rearranged for a library, only once.
  Value weight(const std::string& name, const Tensor& elements);

  /// Host scalars.
  Value constant(const Scalar& value);
  Value size(const Extent& extent);

  /// `value` has rank 0.
  Value full(const Shape& shape, const Value& value, DType dtype);
  /// 0, 1, ... up to `extent` - 1, as i64.
  Value iota(const Extent& extent);
  Value arange(const Extent& start, const Extent& stop, int64_t step = 1);
  /// Uniform in [0, 1).
  Value rand(const Shape& shape, DType dtype = DType::F32);
  Value randn(const Shape& shape, DType dtype = DType::F32);
  /// Uniform i16, i32 or i64. Draws from a stream of its own, unless one is given.
  Value randomBits(const Shape& shape, DType dtype, std::optional<int> stream = std::nullopt);

  /// A call that the host program runs, such as a library's matrix product. Opaque calls are
  /// numbered from 0, and all run, in that order. The value is only good for opaqueResult.
  Value opaque(const std::string& label, const std::vector<Value>& operands);

  /// Names a value for messages and generated code, unless it has a name already. Returns it.
  Value name(const Value& value, const std::string& text);

  void output(const std::string& name, const Value& value, Layout layout = Layout::RowMajor);
  /// Writes `value` into the tensor `input`, which has its dtype.
  void outputInPlace(const std::string& name, const Value& value, const Value& input);
  /// Returns a chain of views of an input without copying it.
  void outputView(const std::string& name, const Value& value);

  /// Afterwards, neither the builder nor its values can be used.
  Fusion build();

 private:
  friend class GraphBuilder;
  std::shared_ptr<GraphBuilder> builder_;
};

/// Result number `part` of an opaque call, which must come with this type.
FUSEWRIGHT_API Value opaqueResult(const Value& call, int part, DType dtype, const Shape& shape);

// Casts. The cast of a host scalar is a tensor of rank 0.

FUSEWRIGHT_API Value cast(const Value& x, DType dtype);
/// Clamps to the finite range of the float `dtype` first. NaN stays NaN.
FUSEWRIGHT_API Value saturatingCast(const Value& x, DType dtype);
/// Reads the bits of each element as an integer or a float of the same size.
FUSEWRIGHT_API Value bitcast(const Value& x, DType dtype);

// Views, which move no data.

FUSEWRIGHT_API Value broadcast(const Value& x, const Shape& shape);
/// As broadcast, but -1 keeps an axis as it is.
FUSEWRIGHT_API Value expand(const Value& x, const Shape& shape);
FUSEWRIGHT_API Value permute(const Value& x, const Axes& axes);
FUSEWRIGHT_API Value transpose(const Value& x, int first, int second);
/// One extent may be -1.
FUSEWRIGHT_API Value reshape(const Value& x, const Shape& shape);
FUSEWRIGHT_API Value flatten(const Value& x, int first = 0, int last = -1);
FUSEWRIGHT_API Value unflatten(const Value& x, int axis, const Shape& extents);
/// Drops those of `axes` whose extent is the constant 1. No axes means all.
FUSEWRIGHT_API Value squeeze(const Value& x, const Axes& axes = {});
FUSEWRIGHT_API Value unsqueeze(const Value& x, int axis);
/// Python's `start:stop:step`: bounds are clamped, and negative ones count from the end.
FUSEWRIGHT_API Value slice(const Value& x, int axis, const std::optional<Extent>& start,
                           const std::optional<Extent>& stop, int64_t step = 1);
/// `length` elements, `step` apart, all of which must lie inside x.
FUSEWRIGHT_API Value narrow(const Value& x, int axis, const Extent& start, const Extent& length,
                            int64_t step = 1);
FUSEWRIGHT_API Value select(const Value& x, int axis, const Extent& index);
FUSEWRIGHT_API std::vector<Value> chunk(const Value& x, int64_t chunks, int axis = 0);
FUSEWRIGHT_API std::vector<Value> split(const Value& x, const Shape& lengths, int axis = 0);
/// Pieces of `length` elements, but for the last. The axis has a constant extent.
FUSEWRIGHT_API std::vector<Value> splitEvery(const Value& x, int64_t length, int axis = 0);
FUSEWRIGHT_API Value flip(const Value& x, const Axes& axes);
/// Sliding windows of `size` elements, as a new last axis.
FUSEWRIGHT_API Value unfold(const Value& x, int axis, const Extent& size, int64_t step);

// Padding, joining and indexing.

/// A negative amount removes elements. `value` has rank 0.
FUSEWRIGHT_API Value pad(const Value& x, int axis, const Extent& before, const Extent& after,
                         const Value& value = 0);
/// Pairs of amounts, the last axis first.
FUSEWRIGHT_API Value pad(const Value& x, const Shape& amounts, const Value& value = 0);
FUSEWRIGHT_API Value cat(const std::vector<Value>& pieces, int axis = 0);
FUSEWRIGHT_API Value stack(const std::vector<Value>& pieces, int axis = 0);
FUSEWRIGHT_API Value gather(const Value& x, int axis, const Value& index);
FUSEWRIGHT_API Value indexSelect(const Value& x, int axis, const Value& index);
FUSEWRIGHT_API Value embedding(const Value& ids, const Value& weight);
/// x, with `source` written where `gather` or `indexSelect` would read. If the result is written in
/// place into x, nothing else of x is copied.
FUSEWRIGHT_API Value scatter(const Value& x, int axis, const Value& index, const Value& source);
FUSEWRIGHT_API Value indexCopy(const Value& x, int axis, const Value& index, const Value& source);
/// x, with `source` in place of the elements that `view` shows. `view` is made from x by slices,
/// permutations, reshapes and flips. If the result is written in place into x, nothing else of x is
/// copied.
FUSEWRIGHT_API Value overwrite(const Value& x, const Value& view, const Value& source);

// Checks.

/// x, broadcast against `condition`. Where that is false the result is 0, and the call fails with
/// `message`, in the way that it does for an index out of range.
FUSEWRIGHT_API Value withCheck(const Value& x, const Value& condition, const std::string& message,
                               Fault fault = Fault::Value);

// Reductions. No axes means all.

FUSEWRIGHT_API Value sum(const Value& x, const Axes& axes = {}, bool keepdim = false);
FUSEWRIGHT_API Value prod(const Value& x, const Axes& axes = {}, bool keepdim = false);
FUSEWRIGHT_API Value mean(const Value& x, const Axes& axes = {}, bool keepdim = false);
FUSEWRIGHT_API Value amax(const Value& x, const Axes& axes = {}, bool keepdim = false);
FUSEWRIGHT_API Value amin(const Value& x, const Axes& axes = {}, bool keepdim = false);
FUSEWRIGHT_API Value any(const Value& x, const Axes& axes = {}, bool keepdim = false);
FUSEWRIGHT_API Value all(const Value& x, const Axes& axes = {}, bool keepdim = false);
FUSEWRIGHT_API Value logsumexp(const Value& x, const Axes& axes = {}, bool keepdim = false);
/// With no axis, the row-major position in all of x.
FUSEWRIGHT_API Value argmax(const Value& x, std::optional<int> axis = {}, bool keepdim = false);
FUSEWRIGHT_API Value argmin(const Value& x, std::optional<int> axis = {}, bool keepdim = false);
FUSEWRIGHT_API Value var(const Value& x, const Axes& axes = {}, bool keepdim = false,
                         const Value& correction = 1);
/// PyTorch's `std`.
FUSEWRIGHT_API Value stddev(const Value& x, const Axes& axes = {}, bool keepdim = false,
                            const Value& correction = 1);
FUSEWRIGHT_API std::pair<Value, Value> varMean(const Value& x, const Axes& axes = {},
                                               bool keepdim = false, const Value& correction = 1);

// Scans: each element is the sum, or the product, of those up to it along the axis.

FUSEWRIGHT_API Value cumsum(const Value& x, int axis);
FUSEWRIGHT_API Value cumprod(const Value& x, int axis);

// Products. Their operands have one dtype. Floats are added in at least f32, and rounded once.

/// The bias broadcasts to the result.
FUSEWRIGHT_API Value matmul(const Value& a, const Value& b, const OptionalValue& bias = {});
/// PyTorch's `grouped_mm`. `ends` cuts the rows of `a` into groups if `b` has three axes, the
/// columns of `b` if `a` has, and otherwise the summed axis. With `widen`, narrower floats give
/// f32.
FUSEWRIGHT_API Value groupedMatmul(const Value& a, const Value& b, const Value& ends,
                                   bool widen = false);
/// The f32 product of two matrices of 8-bit floats. `a` has an f32 scale for each 128 elements of a
/// row, and `b` one for each block of 128 x 128.
FUSEWRIGHT_API Value blockScaledMatmul(const Value& a, const Value& b, const Value& a_scales,
                                       const Value& b_scales);
/// PyTorch's `conv1d`, `conv2d` or `conv3d`, for a batch. A list has a number for each spatial
/// axis, or one for all.
FUSEWRIGHT_API Value convolution(const Value& x, const Value& weight,
                                 const OptionalValue& bias = {},
                                 const std::vector<int>& stride = {1},
                                 const std::vector<int>& padding = {0},
                                 const std::vector<int>& dilation = {1}, int groups = 1);

// Composites. They compute in at least f32, and round once to the dtype of x.

FUSEWRIGHT_API Value softmax(const Value& x, int axis);
FUSEWRIGHT_API Value logSoftmax(const Value& x, int axis);
/// The weight and bias have the extents of `axes`.
FUSEWRIGHT_API Value layerNorm(const Value& x, const Axes& axes, const OptionalValue& weight = {},
                               const OptionalValue& bias = {}, const Value& eps = 1e-5);
/// `eps` defaults to the machine epsilon of the dtype that is computed in.
FUSEWRIGHT_API Value rmsNorm(const Value& x, const Axes& axes, const OptionalValue& weight = {},
                             const OptionalValue& eps = {});
/// x is [N, C, ...]. Without running statistics it uses those of the batch.
FUSEWRIGHT_API Value batchNorm(const Value& x, const OptionalValue& running_mean = {},
                               const OptionalValue& running_var = {},
                               const OptionalValue& weight = {}, const OptionalValue& bias = {},
                               const Value& eps = 1e-5);
FUSEWRIGHT_API Value groupNorm(const Value& x, const Extent& groups,
                               const OptionalValue& weight = {}, const OptionalValue& bias = {},
                               const Value& eps = 1e-5);

/// PyTorch's `scaled_dot_product_attention`, where keys and values may have fewer heads than the
/// queries. A query that sees no key gives 0.
FUSEWRIGHT_API Value attention(const Value& q, const Value& k, const Value& v,
                               const OptionalValue& mask = {}, bool causal = false,
                               const OptionalValue& scale = {});
/// The same, and the log-sum-exp of each query's scores, in at least f32.
FUSEWRIGHT_API std::pair<Value, Value> attentionWithLse(const Value& q, const Value& k,
                                                        const Value& v,
                                                        const OptionalValue& mask = {},
                                                        bool causal = false,
                                                        const OptionalValue& scale = {});
/// Attention with its log-sum-exp, over caches [pages, page, heads, size]. Sequence b has the first
/// `lengths[b]` tokens of the pages `block_table[b]`. With `causal`, the queries are its last ones.
FUSEWRIGHT_API std::pair<Value, Value> pagedAttention(const Value& q, const Value& k_cache,
                                                      const Value& v_cache,
                                                      const Value& block_table,
                                                      const Value& lengths, bool causal = false,
                                                      const OptionalValue& scale = {});

struct AttentionResults {
  Value output;
  /// These two are of each query's logits, in at least f32.
  Value lse;
  Value max_logits;
};
/// Each query of [count, heads, size] sees those tokens of [tokens, heads, size] that its `indices`
/// [count, heads, picks] name.
FUSEWRIGHT_API AttentionResults sparseAttention(const Value& q, const Value& k, const Value& v,
                                                const Value& indices,
                                                const OptionalValue& lengths = {},
                                                const OptionalValue& sink = {},
                                                const OptionalValue& scale = {});

enum class GeluApproximation : uint8_t { None, Tanh };
FUSEWRIGHT_API Value gelu(const Value& x, GeluApproximation approximate = GeluApproximation::None);
/// `grad` times the derivative at x.
FUSEWRIGHT_API Value geluBackward(const Value& grad, const Value& x,
                                  GeluApproximation approximate = GeluApproximation::None);
/// `p` is a host scalar.
FUSEWRIGHT_API Value dropout(const Value& x, const Value& p = 0.5);
FUSEWRIGHT_API Value clamp(const Value& x, const OptionalValue& low, const OptionalValue& high);
FUSEWRIGHT_API Value hardtanh(const Value& x, const Value& low = -1, const Value& high = 1);
FUSEWRIGHT_API Value leakyRelu(const Value& x, const Value& negative_slope = 0.01);
FUSEWRIGHT_API Value elu(const Value& x, const Value& alpha = 1.0);
FUSEWRIGHT_API Value softplus(const Value& x, const Value& beta = 1.0,
                              const Value& threshold = 20.0);
/// Infinities default to the largest finite values of x's dtype.
FUSEWRIGHT_API Value nanToNum(const Value& x, const Value& nan = 0.0,
                              const OptionalValue& posinf = {}, const OptionalValue& neginf = {});

}  // namespace fusewright
