# tools/generate_ops.py wrote this file. To change it, edit src/text/functions.cpp and run that.
"""The functions of the .fuse language, for use under `fusewright.jit`. docs/ops.md describes them.

A dtype's name is a cast, as in `ops.f32(x)`, and also stands for the dtype, as in
`ops.full([4], 0, ops.f32)`.
"""

from typing import Any as _Any

from fusewright._trace import DTYPES as _DTYPES
from fusewright._trace import traced as _traced

bool = _DTYPES["bool"]
"""The dtype bool. Called, it is `cast(x, bool, saturate)`."""
i8 = _DTYPES["i8"]
"""The dtype i8. Called, it is `cast(x, i8, saturate)`."""
u8 = _DTYPES["u8"]
"""The dtype u8. Called, it is `cast(x, u8, saturate)`."""
i16 = _DTYPES["i16"]
"""The dtype i16. Called, it is `cast(x, i16, saturate)`."""
i32 = _DTYPES["i32"]
"""The dtype i32. Called, it is `cast(x, i32, saturate)`."""
i64 = _DTYPES["i64"]
"""The dtype i64. Called, it is `cast(x, i64, saturate)`."""
f16 = _DTYPES["f16"]
"""The dtype f16. Called, it is `cast(x, f16, saturate)`."""
bf16 = _DTYPES["bf16"]
"""The dtype bf16. Called, it is `cast(x, bf16, saturate)`."""
f32 = _DTYPES["f32"]
"""The dtype f32. Called, it is `cast(x, f32, saturate)`."""
f64 = _DTYPES["f64"]
"""The dtype f64. Called, it is `cast(x, f64, saturate)`."""
c64 = _DTYPES["c64"]
"""The dtype c64. Called, it is `cast(x, c64, saturate)`."""
c128 = _DTYPES["c128"]
"""The dtype c128. Called, it is `cast(x, c128, saturate)`."""
f8e4m3 = _DTYPES["f8e4m3"]
"""The dtype f8e4m3. Called, it is `cast(x, f8e4m3, saturate)`."""
f8e5m2 = _DTYPES["f8e5m2"]
"""The dtype f8e5m2. Called, it is `cast(x, f8e5m2, saturate)`."""
f8e8m0 = _DTYPES["f8e8m0"]
"""The dtype f8e8m0. Called, it is `cast(x, f8e8m0, saturate)`."""
f4e2m1 = _DTYPES["f4e2m1"]
"""The dtype f4e2m1. Called, it is `cast(x, f4e2m1, saturate)`."""
f6e2m3 = _DTYPES["f6e2m3"]
"""The dtype f6e2m3. Called, it is `cast(x, f6e2m3, saturate)`."""
f6e3m2 = _DTYPES["f6e3m2"]
"""The dtype f6e3m2. Called, it is `cast(x, f6e3m2, saturate)`."""
i4 = _DTYPES["i4"]
"""The dtype i4. Called, it is `cast(x, i4, saturate)`."""
u4 = _DTYPES["u4"]
"""The dtype u4. Called, it is `cast(x, u4, saturate)`."""


@_traced
def size(x: _Any, axis: _Any) -> _Any:
    """The extent of one axis."""


@_traced
def min(a: _Any, b: _Any) -> _Any:
    """The smaller of two extents. See `minimum` for two values, and `amin` to reduce."""


@_traced
def max(a: _Any, b: _Any) -> _Any:
    """The larger of two extents. See `maximum` for two values, and `amax` to reduce."""


@_traced
def scalar(number: _Any) -> _Any:
    """A literal or an extent as a host scalar."""


@_traced
def f64_from_bits(bits: _Any) -> _Any:
    """A float literal by its bits, as for a NaN with a payload."""


@_traced
def full(shape: _Any, value: _Any, dtype: _Any = f32) -> _Any:
    """One value, repeated."""


@_traced
def iota(extent: _Any) -> _Any:
    """0, 1, ... up to `extent` - 1, as i64."""


@_traced
def arange(start: _Any, stop: _Any = None, step: _Any = 1) -> _Any:
    """Evenly spaced i64 values, as Python's `range` gives."""


@_traced
def rand(shape: _Any, dtype: _Any = f32) -> _Any:
    """Uniform random numbers in [0, 1)."""


@_traced
def randn(shape: _Any, dtype: _Any = f32) -> _Any:
    """Standard normal random numbers."""


@_traced
def random_bits(shape: _Any, dtype: _Any, stream: _Any = None) -> _Any:
    """Uniform i16, i32 or i64. Calls with one `stream` draw the same bits."""


@_traced
def cast(x: _Any, dtype: _Any, saturate: _Any = False) -> _Any:
    """Converts x. With `saturate` it clamps to a float dtype's finite range first."""


@_traced
def bitcast(x: _Any, dtype: _Any) -> _Any:
    """Reads the bits of x as an integer or a float of the same size."""


@_traced
def host_cast(x: _Any, dtype: _Any) -> _Any:
    """Converts a host scalar to another kind of host scalar."""


@_traced
def broadcast(x: _Any, shape: _Any) -> _Any:
    """Repeats x to a shape."""


@_traced
def expand(x: _Any, shape: _Any) -> _Any:
    """Repeats x to a shape, in which -1 keeps an axis as it is."""


@_traced
def permute(x: _Any, axes: _Any) -> _Any:
    """Reorders the axes."""


@_traced
def transpose(x: _Any, first: _Any, second: _Any) -> _Any:
    """Swaps two axes."""


@_traced
def reshape(x: _Any, shape: _Any) -> _Any:
    """The same elements in row-major order. One extent may be -1."""


@_traced
def flatten(x: _Any, first: _Any = 0, last: _Any = -1) -> _Any:
    """Merges the axes from `first` to `last`, both included."""


@_traced
def unflatten(x: _Any, axis: _Any, shape: _Any) -> _Any:
    """Splits one axis into several."""


@_traced
def squeeze(x: _Any, axes: _Any = ()) -> _Any:
    """Drops those of `axes` whose extent is the constant 1. No axes means all."""


@_traced
def unsqueeze(x: _Any, axis: _Any) -> _Any:
    """Adds an axis of extent 1."""


@_traced
def slice(x: _Any, axis: _Any, start: _Any = None, stop: _Any = None, step: _Any = 1) -> _Any:
    """Python's `start:stop:step` along one axis."""


@_traced
def narrow(x: _Any, axis: _Any, start: _Any, length: _Any, step: _Any = 1) -> _Any:
    """`length` elements, `step` apart, all of which must lie inside the axis."""


@_traced
def select(x: _Any, axis: _Any, index: _Any) -> _Any:
    """One position of an axis, which is dropped."""


@_traced
def chunk(x: _Any, chunks: _Any, axis: _Any = 0) -> _Any:
    """Cuts an axis into `chunks` pieces."""


@_traced
def split(x: _Any, lengths: _Any, axis: _Any = 0) -> _Any:
    """Cuts an axis into pieces with a list of lengths, or all of one length."""


@_traced
def flip(x: _Any, axes: _Any) -> _Any:
    """Reverses axes."""


@_traced
def unfold(x: _Any, axis: _Any, size: _Any, step: _Any) -> _Any:
    """Sliding windows of `size` elements, along a new last axis."""


@_traced
def pad(x: _Any, amounts: _Any, value: _Any = 0) -> _Any:
    """Pads by pairs of amounts, the last axis first. A negative amount removes elements."""


@_traced
def pad_axis(x: _Any, axis: _Any, before: _Any, after: _Any, value: _Any = 0) -> _Any:
    """Pads one axis. A negative amount removes elements."""


@_traced
def cat(pieces: _Any, axis: _Any = 0) -> _Any:
    """Joins pieces along an axis."""


@_traced
def stack(pieces: _Any, axis: _Any = 0) -> _Any:
    """Joins pieces along a new axis."""


@_traced
def gather(x: _Any, axis: _Any, index: _Any) -> _Any:
    """PyTorch's `gather`: the index has the rank of x, and gives the shape."""


@_traced
def index_select(x: _Any, axis: _Any, index: _Any) -> _Any:
    """Picks positions along one axis by an index of rank 0 or 1."""


@_traced
def embedding(ids: _Any, weight: _Any) -> _Any:
    """The rows of `weight` that `ids` names."""


@_traced
def scatter(x: _Any, axis: _Any, index: _Any, source: _Any) -> _Any:
    """x, with `source` written where `gather` would read."""


@_traced
def index_copy(x: _Any, axis: _Any, index: _Any, source: _Any) -> _Any:
    """x, with `source` written where `index_select` would read."""


@_traced
def scatter_reduce(
    x: _Any,
    axis: _Any,
    index: _Any,
    source: _Any,
    reduce: _Any = "sum",
    include_self: _Any = True,
) -> _Any:
    """x, with `source` combined into the elements that `gather` would read."""


@_traced
def index_reduce(
    x: _Any,
    axis: _Any,
    index: _Any,
    source: _Any,
    reduce: _Any = "sum",
    include_self: _Any = True,
) -> _Any:
    """x, with `source` combined into the elements that `index_select` would read."""


@_traced
def overwrite(x: _Any, view: _Any, source: _Any) -> _Any:
    """x, with `source` in place of the elements that `view`, a view of x, shows."""


@_traced
def with_check(x: _Any, condition: _Any, message: _Any, error: _Any = "value") -> _Any:
    """x, but the call fails with `message` if `condition` is false anywhere."""


@_traced
def sum(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """The sum over `axes`. No axes means all."""


@_traced
def prod(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """The product over `axes`. No axes means all."""


@_traced
def mean(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """The mean over `axes`. No axes means all."""


@_traced
def amax(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """The largest element over `axes`. No axes means all."""


@_traced
def amin(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """The smallest element over `axes`. No axes means all."""


@_traced
def any(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """Whether any element over `axes` is true. No axes means all."""


@_traced
def all(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """Whether every element over `axes` is true. No axes means all."""


@_traced
def logsumexp(x: _Any, axes: _Any = (), keepdim: _Any = False) -> _Any:
    """`log(sum(exp(x)))` over `axes`, without overflow. No axes means all."""


@_traced
def argmax(x: _Any, axis: _Any = None, keepdim: _Any = False) -> _Any:
    """The position of the first largest element. With no axis it is row-major."""


@_traced
def argmin(x: _Any, axis: _Any = None, keepdim: _Any = False) -> _Any:
    """The position of the first smallest element. With no axis it is row-major."""


@_traced
def var(x: _Any, axes: _Any = (), keepdim: _Any = False, correction: _Any = 1) -> _Any:
    """The variance over `axes`, which divides by the count less `correction`."""


@_traced
def std(x: _Any, axes: _Any = (), keepdim: _Any = False, correction: _Any = 1) -> _Any:
    """The square root of `var`."""


@_traced
def var_mean(x: _Any, axes: _Any = (), keepdim: _Any = False, correction: _Any = 1) -> _Any:
    """Both `var` and `mean`."""


@_traced
def reduce(x: _Any, combiner: _Any, part: _Any = 0, axes: _Any = ()) -> _Any:
    """One part of a reduction's state. It does not promote, and no axes means none."""


@_traced
def opaque(label: _Any, operands: _Any = ()) -> _Any:
    """A call that the host program runs. `opaque_result` gives its results."""


@_traced
def opaque_result(call: _Any, part: _Any, dtype: _Any, shape: _Any) -> _Any:
    """Result number `part` of an opaque call."""


@_traced
def cumsum(x: _Any, axis: _Any) -> _Any:
    """At each position, the sum of the elements up to it."""


@_traced
def cumprod(x: _Any, axis: _Any) -> _Any:
    """At each position, the product of the elements up to it."""


@_traced
def cummax(x: _Any, axis: _Any) -> _Any:
    """The greatest element up to each position, and the last place it is at."""


@_traced
def cummin(x: _Any, axis: _Any) -> _Any:
    """The least element up to each position, and the last place it is at."""


@_traced
def logcumsumexp(x: _Any, axis: _Any) -> _Any:
    """`log(cumsum(exp(x), axis))`, without overflow."""


@_traced
def scan(x: _Any, combiner: _Any, axis: _Any) -> _Any:
    """A scan by a combiner that has one part. It does not promote."""


@_traced
def sort(x: _Any, axis: _Any = -1, descending: _Any = False, stable: _Any = True) -> _Any:
    """The elements in order along an axis, and the positions that they had."""


@_traced
def argsort(x: _Any, axis: _Any = -1, descending: _Any = False) -> _Any:
    """The positions that a stable `sort` gives."""


@_traced
def topk(x: _Any, k: _Any, axis: _Any = -1, largest: _Any = True, stable: _Any = True) -> _Any:
    """The k greatest or least elements along an axis, in order, and their positions."""


@_traced
def sort_part(
    x: _Any,
    length: _Any,
    axis: _Any,
    part: _Any = 0,
    descending: _Any = False,
    stable: _Any = True,
) -> _Any:
    """The first elements of a sort, or as part 1 their positions. It does not promote."""


@_traced
def searchsorted(sorted: _Any, values: _Any, right: _Any = False) -> _Any:
    """Where each value belongs along the last axis of `sorted`: before its ties, or after them."""


@_traced
def matmul(
    a: _Any,
    b: _Any,
    bias: _Any = None,
    tf32: _Any = False,
    pad: _Any = True,
    widen: _Any = False,
) -> _Any:
    """PyTorch's `matmul`, plus a bias that broadcasts to the result."""


@_traced
def grouped_matmul(a: _Any, b: _Any, ends: _Any, widen: _Any = False) -> _Any:
    """PyTorch's `grouped_mm`: a matmul for each group of rows, of columns or of terms."""


@_traced
def block_scaled_matmul(a: _Any, b: _Any, a_scales: _Any, b_scales: _Any) -> _Any:
    """The f32 product of 8-bit floats that have a scale for each block along the summed axis."""


@_traced
def convolution(
    x: _Any,
    weight: _Any,
    bias: _Any = None,
    stride: _Any = 1,
    padding: _Any = 0,
    dilation: _Any = 1,
    groups: _Any = 1,
) -> _Any:
    """PyTorch's `conv1d`, `conv2d` or `conv3d` of [N, C, ...]."""


@_traced
def convolution_transpose(
    x: _Any,
    weight: _Any,
    bias: _Any = None,
    stride: _Any = 1,
    padding: _Any = 0,
    dilation: _Any = 1,
    padding_after: _Any = None,
    groups: _Any = 1,
) -> _Any:
    """PyTorch's `conv_transpose1d`, `conv_transpose2d` or `conv_transpose3d` of [N, C, ...]."""


@_traced
def fold(
    x: _Any,
    output_size: _Any,
    kernel_size: _Any,
    stride: _Any = 1,
    padding: _Any = 0,
    dilation: _Any = 1,
    padding_after: _Any = None,
) -> _Any:
    """Adds up the overlapping windows in [N, C * window elements, windows]."""


@_traced
def integer_matmul(a: _Any, b: _Any, a_zero: _Any = None, b_zero: _Any = None) -> _Any:
    """The exact matmul of 8-bit integers minus their zero points, as i32."""


@_traced
def integer_convolution(
    x: _Any,
    weight: _Any,
    x_zero: _Any = None,
    weight_zero: _Any = None,
    stride: _Any = 1,
    padding: _Any = 0,
    dilation: _Any = 1,
    groups: _Any = 1,
) -> _Any:
    """The exact convolution of 8-bit integers minus their zero points, as i32."""


@_traced
def einsum(equation: _Any, operands: _Any) -> _Any:
    """NumPy's `einsum` of a list of tensors."""


@_traced
def max_pool(
    x: _Any,
    kernel_size: _Any,
    stride: _Any = None,
    padding: _Any = 0,
    dilation: _Any = 1,
    ceil_mode: _Any = False,
    padding_after: _Any = None,
) -> _Any:
    """The largest element of each window of [N, C, ...]."""


@_traced
def max_pool_with_indices(
    x: _Any,
    kernel_size: _Any,
    stride: _Any = None,
    padding: _Any = 0,
    dilation: _Any = 1,
    ceil_mode: _Any = False,
    padding_after: _Any = None,
) -> _Any:
    """`max_pool`, and each maximum's row-major position among the spatial axes."""


@_traced
def avg_pool(
    x: _Any,
    kernel_size: _Any,
    stride: _Any = None,
    padding: _Any = 0,
    dilation: _Any = 1,
    ceil_mode: _Any = False,
    padding_after: _Any = None,
    count_include_pad: _Any = True,
    divisor_override: _Any = None,
) -> _Any:
    """The mean of each window of [N, C, ...]."""


@_traced
def lp_pool(
    x: _Any,
    p: _Any,
    kernel_size: _Any,
    stride: _Any = None,
    padding: _Any = 0,
    dilation: _Any = 1,
    ceil_mode: _Any = False,
    padding_after: _Any = None,
) -> _Any:
    """The p-norm of each window of [N, C, ...]."""


@_traced
def adaptive_avg_pool(x: _Any, output_size: _Any) -> _Any:
    """Averages [N, C, ...] over windows that give it the spatial extents `output_size`."""


@_traced
def adaptive_max_pool(x: _Any, output_size: _Any) -> _Any:
    """The maxima of [N, C, ...] over windows that give it the spatial extents `output_size`."""


@_traced
def resize(
    x: _Any,
    shape: _Any,
    mode: _Any = "nearest",
    coordinates: _Any = "half_pixel",
    rounding: _Any = "round_prefer_floor",
    scales: _Any = None,
    antialias: _Any = False,
    cubic_coefficient: _Any = -0.75,
    exclude_outside: _Any = False,
    region: _Any = None,
    fill: _Any = 0.0,
) -> _Any:
    """Interpolates the last axes of x to the extents `shape`, as ONNX's `Resize` does."""


@_traced
def grid_sample(
    x: _Any,
    grid: _Any,
    mode: _Any = "linear",
    padding: _Any = "zeros",
    align_corners: _Any = False,
) -> _Any:
    """Interpolates [N, C, ...] at the points of `grid`, as PyTorch's `grid_sample` does."""


@_traced
def max_pool_backward(
    grad: _Any,
    indices: _Any,
    input_size: _Any,
    kernel_size: _Any,
    stride: _Any = None,
    padding: _Any = 0,
    dilation: _Any = 1,
    ceil_mode: _Any = False,
    padding_after: _Any = None,
) -> _Any:
    """The gradient of the input of `max_pool_with_indices`."""


@_traced
def avg_pool_backward(
    grad: _Any,
    input_size: _Any,
    kernel_size: _Any,
    stride: _Any = None,
    padding: _Any = 0,
    dilation: _Any = 1,
    ceil_mode: _Any = False,
    padding_after: _Any = None,
    count_include_pad: _Any = True,
    divisor_override: _Any = None,
) -> _Any:
    """The gradient of the input of `avg_pool`."""


@_traced
def adaptive_avg_pool_backward(grad: _Any, input_size: _Any) -> _Any:
    """The gradient of the input of `adaptive_avg_pool`."""


@_traced
def resize_backward(
    grad: _Any,
    input_size: _Any,
    mode: _Any = "nearest",
    coordinates: _Any = "half_pixel",
    rounding: _Any = "round_prefer_floor",
    scales: _Any = None,
    cubic_coefficient: _Any = -0.75,
    exclude_outside: _Any = False,
) -> _Any:
    """The gradient of the input of `resize`."""


@_traced
def reflection_pad_backward(grad: _Any, amounts: _Any) -> _Any:
    """The gradient of the input of a padding that mirrors it at its edges."""


@_traced
def replication_pad_backward(grad: _Any, amounts: _Any) -> _Any:
    """The gradient of the input of a padding that repeats its edges."""


@_traced
def softmax(x: _Any, axis: _Any) -> _Any:
    """`exp(x) / sum(exp(x))` along one axis, without overflow."""


@_traced
def log_softmax(x: _Any, axis: _Any) -> _Any:
    """The logarithm of `softmax`, without overflow."""


@_traced
def layer_norm(
    x: _Any,
    axes: _Any = -1,
    weight: _Any = None,
    bias: _Any = None,
    eps: _Any = 1e-5,
) -> _Any:
    """Normalizes over `axes`, whose extents the weight and the bias have."""


@_traced
def rms_norm(x: _Any, axes: _Any = -1, weight: _Any = None, eps: _Any = None) -> _Any:
    """Divides by the root mean square over `axes`. `eps` defaults to the machine epsilon."""


@_traced
def batch_norm(
    x: _Any,
    running_mean: _Any = None,
    running_var: _Any = None,
    weight: _Any = None,
    bias: _Any = None,
    eps: _Any = 1e-5,
) -> _Any:
    """Normalizes each channel of [N, C, ...], by the batch or by running statistics."""


@_traced
def group_norm(
    x: _Any,
    num_groups: _Any,
    weight: _Any = None,
    bias: _Any = None,
    eps: _Any = 1e-5,
) -> _Any:
    """Normalizes [N, C, ...] over each group of channels and all later axes."""


@_traced
def attention(
    q: _Any,
    k: _Any,
    v: _Any,
    mask: _Any = None,
    causal: _Any = False,
    scale: _Any = None,
) -> _Any:
    """PyTorch's `scaled_dot_product_attention` of [..., heads, length, size]."""


@_traced
def attention_with_lse(
    q: _Any,
    k: _Any,
    v: _Any,
    mask: _Any = None,
    causal: _Any = False,
    scale: _Any = None,
) -> _Any:
    """`attention`, and the log-sum-exp of each query's logits."""


@_traced
def paged_attention(
    q: _Any,
    k_cache: _Any,
    v_cache: _Any,
    block_table: _Any,
    lengths: _Any,
    causal: _Any = False,
    scale: _Any = None,
    window: _Any = None,
    softcap: _Any = None,
    sink: _Any = None,
) -> _Any:
    """`attention_with_lse` over caches of [pages, page, heads, size]."""


@_traced
def sparse_attention(
    q: _Any,
    k: _Any,
    v: _Any,
    indices: _Any,
    lengths: _Any = None,
    sink: _Any = None,
    scale: _Any = None,
) -> _Any:
    """Attention over the tokens that `indices` names, with its log-sum-exp and largest logits."""


@_traced
def gelu(x: _Any, approximate: _Any = "none") -> _Any:
    """The Gaussian error linear unit. `approximate` is `none` or `tanh`."""


@_traced
def gelu_backward(grad: _Any, x: _Any, approximate: _Any = "none") -> _Any:
    """`grad` times the derivative of `gelu` at x."""


@_traced
def dropout(x: _Any, p: _Any = 0.5) -> _Any:
    """Zeroes each element with the chance `p`, and divides the others by 1 - `p`."""


@_traced
def clamp(x: _Any, min: _Any = None, max: _Any = None) -> _Any:
    """Limits x to the range from `min` to `max`."""


@_traced
def hardtanh(x: _Any, min_val: _Any = -1, max_val: _Any = 1) -> _Any:
    """Limits x to the range from `min_val` to `max_val`."""


@_traced
def leaky_relu(x: _Any, negative_slope: _Any = 0.01) -> _Any:
    """x where it is positive, and otherwise `negative_slope * x`."""


@_traced
def elu(x: _Any, alpha: _Any = 1.0) -> _Any:
    """x where it is positive, and otherwise `alpha * (exp(x) - 1)`."""


@_traced
def softplus(x: _Any, beta: _Any = 1.0, threshold: _Any = 20.0) -> _Any:
    """`log(1 + exp(beta * x)) / beta`, or x where `beta * x` is above `threshold`."""


@_traced
def nan_to_num(x: _Any, nan: _Any = 0.0, posinf: _Any = None, neginf: _Any = None) -> _Any:
    """Replaces NaN and the infinities, which default to the largest finite values."""


@_traced
def clone(x: _Any) -> _Any:
    """PyTorch's `clone`, element by element."""


@_traced
def where(a: _Any, b: _Any, c: _Any) -> _Any:
    """b where the bool a is true, and otherwise c."""


@_traced
def neg(x: _Any) -> _Any:
    """PyTorch's `neg`, element by element."""


@_traced
def abs(x: _Any) -> _Any:
    """PyTorch's `abs`, element by element."""


@_traced
def add(a: _Any, b: _Any) -> _Any:
    """PyTorch's `add`, element by element."""


@_traced
def sub(a: _Any, b: _Any) -> _Any:
    """PyTorch's `sub`, element by element."""


@_traced
def mul(a: _Any, b: _Any) -> _Any:
    """PyTorch's `mul`, element by element."""


@_traced
def div(a: _Any, b: _Any) -> _Any:
    """PyTorch's `div`, element by element."""


@_traced
def floor_divide(a: _Any, b: _Any) -> _Any:
    """PyTorch's `floor_divide`, element by element."""


@_traced
def trunc_divide(a: _Any, b: _Any) -> _Any:
    """`a / b`, rounded towards zero."""


@_traced
def remainder(a: _Any, b: _Any) -> _Any:
    """PyTorch's `remainder`, element by element."""


@_traced
def fmod(a: _Any, b: _Any) -> _Any:
    """PyTorch's `fmod`, element by element."""


@_traced
def pow(a: _Any, b: _Any) -> _Any:
    """PyTorch's `pow`, element by element."""


@_traced
def maximum(a: _Any, b: _Any) -> _Any:
    """PyTorch's `maximum`, element by element."""


@_traced
def minimum(a: _Any, b: _Any) -> _Any:
    """PyTorch's `minimum`, element by element."""


@_traced
def fma(a: _Any, b: _Any, c: _Any) -> _Any:
    """`a * b + c`, rounded once."""


@_traced
def copysign(a: _Any, b: _Any) -> _Any:
    """PyTorch's `copysign`, element by element."""


@_traced
def eq(a: _Any, b: _Any) -> _Any:
    """PyTorch's `eq`, element by element."""


@_traced
def ne(a: _Any, b: _Any) -> _Any:
    """PyTorch's `ne`, element by element."""


@_traced
def lt(a: _Any, b: _Any) -> _Any:
    """PyTorch's `lt`, element by element."""


@_traced
def le(a: _Any, b: _Any) -> _Any:
    """PyTorch's `le`, element by element."""


@_traced
def gt(a: _Any, b: _Any) -> _Any:
    """PyTorch's `gt`, element by element."""


@_traced
def ge(a: _Any, b: _Any) -> _Any:
    """PyTorch's `ge`, element by element."""


@_traced
def bitwise_not(x: _Any) -> _Any:
    """PyTorch's `bitwise_not`, element by element."""


@_traced
def bitwise_and(a: _Any, b: _Any) -> _Any:
    """PyTorch's `bitwise_and`, element by element."""


@_traced
def bitwise_or(a: _Any, b: _Any) -> _Any:
    """PyTorch's `bitwise_or`, element by element."""


@_traced
def bitwise_xor(a: _Any, b: _Any) -> _Any:
    """PyTorch's `bitwise_xor`, element by element."""


@_traced
def bitwise_left_shift(a: _Any, b: _Any) -> _Any:
    """PyTorch's `bitwise_left_shift`, element by element."""


@_traced
def bitwise_right_shift(a: _Any, b: _Any) -> _Any:
    """PyTorch's `bitwise_right_shift`, element by element."""


@_traced
def floor(x: _Any) -> _Any:
    """PyTorch's `floor`, element by element."""


@_traced
def ceil(x: _Any) -> _Any:
    """PyTorch's `ceil`, element by element."""


@_traced
def round(x: _Any) -> _Any:
    """PyTorch's `round`, element by element."""


@_traced
def trunc(x: _Any) -> _Any:
    """PyTorch's `trunc`, element by element."""


@_traced
def sqrt(x: _Any) -> _Any:
    """PyTorch's `sqrt`, element by element."""


@_traced
def rsqrt(x: _Any) -> _Any:
    """PyTorch's `rsqrt`, element by element."""


@_traced
def exp(x: _Any) -> _Any:
    """PyTorch's `exp`, element by element."""


@_traced
def exp2(x: _Any) -> _Any:
    """PyTorch's `exp2`, element by element."""


@_traced
def expm1(x: _Any) -> _Any:
    """PyTorch's `expm1`, element by element."""


@_traced
def log(x: _Any) -> _Any:
    """PyTorch's `log`, element by element."""


@_traced
def log2(x: _Any) -> _Any:
    """PyTorch's `log2`, element by element."""


@_traced
def log10(x: _Any) -> _Any:
    """PyTorch's `log10`, element by element."""


@_traced
def log1p(x: _Any) -> _Any:
    """PyTorch's `log1p`, element by element."""


@_traced
def sin(x: _Any) -> _Any:
    """PyTorch's `sin`, element by element."""


@_traced
def cos(x: _Any) -> _Any:
    """PyTorch's `cos`, element by element."""


@_traced
def tan(x: _Any) -> _Any:
    """PyTorch's `tan`, element by element."""


@_traced
def asin(x: _Any) -> _Any:
    """PyTorch's `asin`, element by element."""


@_traced
def acos(x: _Any) -> _Any:
    """PyTorch's `acos`, element by element."""


@_traced
def atan(x: _Any) -> _Any:
    """PyTorch's `atan`, element by element."""


@_traced
def atan2(a: _Any, b: _Any) -> _Any:
    """PyTorch's `atan2`, element by element."""


@_traced
def sinh(x: _Any) -> _Any:
    """PyTorch's `sinh`, element by element."""


@_traced
def cosh(x: _Any) -> _Any:
    """PyTorch's `cosh`, element by element."""


@_traced
def tanh(x: _Any) -> _Any:
    """PyTorch's `tanh`, element by element."""


@_traced
def asinh(x: _Any) -> _Any:
    """PyTorch's `asinh`, element by element."""


@_traced
def acosh(x: _Any) -> _Any:
    """PyTorch's `acosh`, element by element."""


@_traced
def atanh(x: _Any) -> _Any:
    """PyTorch's `atanh`, element by element."""


@_traced
def hypot(a: _Any, b: _Any) -> _Any:
    """PyTorch's `hypot`, element by element."""


@_traced
def erf(x: _Any) -> _Any:
    """PyTorch's `erf`, element by element."""


@_traced
def erfc(x: _Any) -> _Any:
    """PyTorch's `erfc`, element by element."""


@_traced
def lgamma(x: _Any) -> _Any:
    """PyTorch's `lgamma`, element by element."""


@_traced
def fast_exp2(x: _Any) -> _Any:
    """A quick approximation of `exp2`."""


@_traced
def fast_tanh(x: _Any) -> _Any:
    """A quick approximation of `tanh`."""


@_traced
def fast_reciprocal(x: _Any) -> _Any:
    """A quick approximation of `reciprocal`."""


@_traced
def real(x: _Any) -> _Any:
    """PyTorch's `real`, element by element."""


@_traced
def imag(x: _Any) -> _Any:
    """PyTorch's `imag`, element by element."""


@_traced
def complex(a: _Any, b: _Any) -> _Any:
    """PyTorch's `complex`, element by element."""


@_traced
def square(x: _Any) -> _Any:
    """PyTorch's `square`, element by element."""


@_traced
def reciprocal(x: _Any) -> _Any:
    """PyTorch's `reciprocal`, element by element."""


@_traced
def sign(x: _Any) -> _Any:
    """PyTorch's `sign`, element by element."""


@_traced
def frac(x: _Any) -> _Any:
    """PyTorch's `frac`, element by element."""


@_traced
def clamp_min(a: _Any, b: _Any) -> _Any:
    """PyTorch's `clamp_min`, element by element."""


@_traced
def clamp_max(a: _Any, b: _Any) -> _Any:
    """PyTorch's `clamp_max`, element by element."""


@_traced
def fmax(a: _Any, b: _Any) -> _Any:
    """PyTorch's `fmax`, element by element."""


@_traced
def fmin(a: _Any, b: _Any) -> _Any:
    """PyTorch's `fmin`, element by element."""


@_traced
def lerp(a: _Any, b: _Any, c: _Any) -> _Any:
    """`a + c * (b - a)`."""


@_traced
def logaddexp(a: _Any, b: _Any) -> _Any:
    """PyTorch's `logaddexp`, element by element."""


@_traced
def xlogy(a: _Any, b: _Any) -> _Any:
    """PyTorch's `xlogy`, element by element."""


@_traced
def logit(x: _Any) -> _Any:
    """PyTorch's `logit`, element by element."""


@_traced
def sinc(x: _Any) -> _Any:
    """PyTorch's `sinc`, element by element."""


@_traced
def conj(x: _Any) -> _Any:
    """PyTorch's `conj`, element by element."""


@_traced
def angle(x: _Any) -> _Any:
    """PyTorch's `angle`, element by element."""


@_traced
def masked_fill(a: _Any, b: _Any, c: _Any) -> _Any:
    """c where the bool b is true, and otherwise a."""


@_traced
def isnan(x: _Any) -> _Any:
    """PyTorch's `isnan`, element by element."""


@_traced
def isinf(x: _Any) -> _Any:
    """PyTorch's `isinf`, element by element."""


@_traced
def isfinite(x: _Any) -> _Any:
    """PyTorch's `isfinite`, element by element."""


@_traced
def signbit(x: _Any) -> _Any:
    """PyTorch's `signbit`, element by element."""


@_traced
def logical_not(x: _Any) -> _Any:
    """PyTorch's `logical_not`, element by element."""


@_traced
def logical_and(a: _Any, b: _Any) -> _Any:
    """PyTorch's `logical_and`, element by element."""


@_traced
def logical_or(a: _Any, b: _Any) -> _Any:
    """PyTorch's `logical_or`, element by element."""


@_traced
def logical_xor(a: _Any, b: _Any) -> _Any:
    """PyTorch's `logical_xor`, element by element."""


@_traced
def relu(x: _Any) -> _Any:
    """PyTorch's `relu`, element by element."""


@_traced
def relu6(x: _Any) -> _Any:
    """PyTorch's `relu6`, element by element."""


@_traced
def sigmoid(x: _Any) -> _Any:
    """PyTorch's `sigmoid`, element by element."""


@_traced
def silu(x: _Any) -> _Any:
    """PyTorch's `silu`, element by element."""


@_traced
def silu_backward(a: _Any, b: _Any) -> _Any:
    """The gradient a times the derivative of `silu` at b."""


@_traced
def log_sigmoid(x: _Any) -> _Any:
    """The logarithm of `sigmoid`, without overflow."""


@_traced
def hardsigmoid(x: _Any) -> _Any:
    """PyTorch's `hardsigmoid`, element by element."""


@_traced
def hardswish(x: _Any) -> _Any:
    """PyTorch's `hardswish`, element by element."""


@_traced
def mish(x: _Any) -> _Any:
    """PyTorch's `mish`, element by element."""


@_traced
def selu(x: _Any) -> _Any:
    """PyTorch's `selu`, element by element."""


@_traced
def softsign(x: _Any) -> _Any:
    """PyTorch's `softsign`, element by element."""


__all__ = [
    "abs",
    "acos",
    "acosh",
    "adaptive_avg_pool",
    "adaptive_avg_pool_backward",
    "adaptive_max_pool",
    "add",
    "all",
    "amax",
    "amin",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "attention",
    "attention_with_lse",
    "avg_pool",
    "avg_pool_backward",
    "batch_norm",
    "bf16",
    "bitcast",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "block_scaled_matmul",
    "bool",
    "broadcast",
    "c128",
    "c64",
    "cast",
    "cat",
    "ceil",
    "chunk",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clone",
    "complex",
    "conj",
    "convolution",
    "convolution_transpose",
    "copysign",
    "cos",
    "cosh",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "div",
    "dropout",
    "einsum",
    "elu",
    "embedding",
    "eq",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expand",
    "expm1",
    "f16",
    "f32",
    "f4e2m1",
    "f64",
    "f64_from_bits",
    "f6e2m3",
    "f6e3m2",
    "f8e4m3",
    "f8e5m2",
    "f8e8m0",
    "fast_exp2",
    "fast_reciprocal",
    "fast_tanh",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "fma",
    "fmax",
    "fmin",
    "fmod",
    "fold",
    "frac",
    "full",
    "gather",
    "ge",
    "gelu",
    "gelu_backward",
    "grid_sample",
    "group_norm",
    "grouped_matmul",
    "gt",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "host_cast",
    "hypot",
    "i16",
    "i32",
    "i4",
    "i64",
    "i8",
    "imag",
    "index_copy",
    "index_reduce",
    "index_select",
    "integer_convolution",
    "integer_matmul",
    "iota",
    "isfinite",
    "isinf",
    "isnan",
    "layer_norm",
    "le",
    "leaky_relu",
    "lerp",
    "lgamma",
    "log",
    "log10",
    "log1p",
    "log2",
    "log_sigmoid",
    "log_softmax",
    "logaddexp",
    "logcumsumexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logsumexp",
    "lp_pool",
    "lt",
    "masked_fill",
    "matmul",
    "max",
    "max_pool",
    "max_pool_backward",
    "max_pool_with_indices",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mish",
    "mul",
    "nan_to_num",
    "narrow",
    "ne",
    "neg",
    "opaque",
    "opaque_result",
    "overwrite",
    "pad",
    "pad_axis",
    "paged_attention",
    "permute",
    "pow",
    "prod",
    "rand",
    "randn",
    "random_bits",
    "real",
    "reciprocal",
    "reduce",
    "reflection_pad_backward",
    "relu",
    "relu6",
    "remainder",
    "replication_pad_backward",
    "reshape",
    "resize",
    "resize_backward",
    "rms_norm",
    "round",
    "rsqrt",
    "scalar",
    "scan",
    "scatter",
    "scatter_reduce",
    "searchsorted",
    "select",
    "selu",
    "sigmoid",
    "sign",
    "signbit",
    "silu",
    "silu_backward",
    "sin",
    "sinc",
    "sinh",
    "size",
    "slice",
    "softmax",
    "softplus",
    "softsign",
    "sort",
    "sort_part",
    "sparse_attention",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "sub",
    "sum",
    "tan",
    "tanh",
    "topk",
    "transpose",
    "trunc",
    "trunc_divide",
    "u4",
    "u8",
    "unflatten",
    "unfold",
    "unsqueeze",
    "var",
    "var_mean",
    "where",
    "with_check",
    "xlogy",
]
