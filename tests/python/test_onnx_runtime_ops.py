"""Quantized ops, the ops of com.microsoft and those of old opsets, against ONNX Runtime."""

import fusewright
import ml_dtypes
import numpy as np
import pytest
from onnx_models import (
    Constant,
    assert_as_onnx_runtime,
    assert_same,
    floats,
    integers,
    load,
    one_op,
    parsed,
    run,
)

MS = "com.microsoft."
SCALE = Constant(np.float32(0.05))
ZERO = Constant(np.uint8(120))


def case(op, *operands, **options):
    return pytest.param(op, operands, options, id=op.removeprefix(MS))


def quantized(*shape):
    return integers(np.uint8, *shape), SCALE, ZERO


def weights(*shape):
    """Without VNNI, ONNX Runtime's own products saturate unless the weights have 7 bits."""
    return Constant(integers(np.int8, *shape, low=-63, high=63))


def scales(count):
    return Constant(np.abs(floats(count)) / 500)


def signed_zeros(count):
    return Constant(np.zeros(count, np.int8))


X, ROW = floats(2, 5, 16), floats(16)
COSINES, SINES = floats(12, 4), floats(12, 4, seed=1)
KEY_MASK = np.int32([[1] * 5, [1, 1, 1, 0, 0]])
PAST = floats(2, 2, 3, 8), floats(2, 2, 3, 8, seed=1)
QKV = X, floats(2, 5, 16, seed=1), floats(2, 5, 16, seed=2)
FUSED = [
    case(MS + "BiasGelu", X, ROW),
    case(MS + "FastGelu", X, ROW),
    case(MS + "Gelu", X),
    case(MS + "QuickGelu", X, alpha=1.5),
    case(MS + "FusedMatMul", X, floats(2, 3, 16), transB=1, alpha=0.5),
    case(MS + "FusedMatMul", floats(5, 2, 4), floats(2, 5, 3), transA=1, transBatchA=1),
    case(
        MS + "FusedGemm",
        X[0],
        floats(16, 3),
        floats(3),
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    case(MS + "FusedConv", X, floats(3, 5, 3), floats(3), floats(2, 3, 14), activation="Relu"),
    case(MS + "FusedConv", X, floats(3, 5, 3), activation="Clip", activation_params=[-1.0, 2.0]),
    case(MS + "SkipLayerNormalization", *QKV[:2], ROW, -ROW, ROW / 2, outputs=["y", "", "", "sum"]),
    case(MS + "SkipSimplifiedLayerNormalization", *QKV[:2], ROW, epsilon=0.1),
    case("SimplifiedLayerNormalization", X, ROW, epsilon=0.1),
    case(
        MS + "EmbedLayerNormalization",
        *(integers(np.int32, 2, 5, low=0, high=8), 1 - KEY_MASK),
        *(floats(9, 16), floats(7, 16), floats(2, 16), ROW, -ROW, KEY_MASK),
        outputs=3,
    ),
    case(MS + "RotaryEmbedding", X, np.int64([3]), COSINES, SINES),
    case(MS + "RotaryEmbedding", X, np.int64(KEY_MASK) * 7, COSINES, SINES, interleaved=1),
    case(
        MS + "RotaryEmbedding",
        X,
        np.int64([2]),
        COSINES,
        SINES,
        num_heads=1,
        rotary_embedding_dim=8,
    ),
    *(
        case(MS + "Attention", X, floats(16, 48) / 4, floats(48), mask, num_heads=2)
        for mask in (np.int32([5, 2]), np.int32([5, 4, 1, 2]), KEY_MASK)
    ),
    case(
        MS + "Attention",
        *(X, floats(16, 48) / 4, floats(48), None, np.stack(PAST)),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(
        MS + "Attention", X, floats(16, 20) / 4, floats(20), num_heads=2, qkv_hidden_sizes=[8, 8, 4]
    ),
    case(MS + "MultiHeadAttention", *QKV, floats(48), KEY_MASK, floats(2, 2, 5, 5), num_heads=2),
    case(
        MS + "MultiHeadAttention",
        *QKV,
        None,
        None,
        None,
        *PAST,
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case(MS + "MultiHeadAttention", X, *PAST, floats(48), num_heads=2, scale=0.2),
]
QUANTIZED = [
    case(MS + "QLinearAdd", *quantized(3, 9), *quantized(9), SCALE, ZERO),
    case(MS + "QLinearMul", *quantized(3, 9), *quantized(9), SCALE, ZERO),
    case(MS + "QLinearSigmoid", *quantized(30), Constant(np.float32(1 / 256)), None),
    case(MS + "QLinearLeakyRelu", *quantized(30), SCALE, ZERO, alpha=0.2),
    case(MS + "QLinearGlobalAveragePool", *quantized(2, 3, 4, 5), SCALE, ZERO, channels_last=1),
    case(MS + "QLinearAveragePool", *quantized(2, 3, 4, 5), SCALE, ZERO, kernel_shape=[2, 3]),
    case(
        MS + "QLinearConcat",
        SCALE,
        Constant(np.uint8(9)),
        *quantized(2, 3),
        *quantized(2, 4),
        axis=1,
    ),
    case(MS + "QLinearWhere", ROW > 0, *quantized(16), *quantized(2, 16), SCALE, ZERO),
    case(
        MS + "QGemm",
        *quantized(3, 20),
        weights(6, 20),
        scales(6),
        signed_zeros(6),
        np.int32([99] * 6),
        SCALE,
        ZERO,
        transB=1,
    ),
    case(
        "QLinearMatMul",
        *quantized(2, 3, 20),
        weights(20, 6),
        scales(6),
        signed_zeros(6),
        SCALE,
        ZERO,
    ),
    case(
        "QLinearConv",
        *(*quantized(2, 4, 7, 6), weights(6, 2, 3, 3), scales(6), signed_zeros(6), SCALE, ZERO),
        np.arange(6, dtype=np.int32) * 900,
        group=2,
        pads=[1, 0, 2, 1],
        strides=[2, 1],
    ),
]
SCALED = [
    case(MS + "DynamicQuantizeMatMul", X, weights(16, 6), scales(6), signed_zeros(6), floats(6)),
    case(
        MS + "MatMulIntegerToFloat",
        quantized(3, 16)[0],
        weights(16, 6),
        SCALE,
        scales(6),
        ZERO,
        None,
        floats(6),
    ),
    case(
        MS + "MatMulNBits",
        X,
        Constant(integers(np.uint8, 6, 1, 8)),
        Constant(floats(6, 1)),
        K=16,
        N=6,
        block_size=16,
    ),
    case(
        MS + "MatMulNBits",
        *(floats(3, 40), Constant(integers(np.uint8, 6, 3, 8)), Constant(floats(6, 3))),
        *(Constant(integers(np.uint8, 6, 2)), None, Constant(floats(6))),
        K=40,
        N=6,
        block_size=16,
    ),
    case(
        MS + "GatherBlockQuantized",
        Constant(integers(np.uint8, 5, 16)),
        np.int64([[4, -1, 0]]),
        Constant(floats(5, 2)),
        block_size=16,
    ),
    case(
        MS + "GatherBlockQuantized",
        Constant(integers(np.int8, 5, 32, low=-8, high=7).astype(ml_dtypes.int4)),
        *(np.int64([3, 0]), Constant(floats(5, 2))),
        block_size=16,
    ),
]
IMAGE = floats(1, 2, 3, 4)
OLD = [
    case("Clip", X, min=-0.5, max=0.7, opset=7),
    case("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 0, 1], value=3.0, opset=7),
    case("Slice", X, starts=[1, -4], ends=[99, -1], axes=[1, 2], opset=9),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    case("Upsample", IMAGE, Constant(np.float32([1, 1, 2, 3])), opset=9),
    case("Resize", IMAGE, Constant(np.float32([1, 1, 2, 2.5])), mode="linear", opset=10),
    case("TopK", X, k=3, outputs=2, opset=9),
    case("Scatter", X[0], np.int64([[4] * 16]), -X[1, :1], opset=9),
    case("Softmax", X, opset=7),
]
OTHERS = [
    case("ConvTranspose", IMAGE, floats(2, 3, 3, 2), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, floats(2, 3, 3, 3), strides=[2, 2], output_shape=[6, 8]),
    case("STFT", floats(2, 90, 1), np.int64(7), floats(20)),
    case("DFT", floats(2, 9, 1), np.int64(12), np.int64(1), onesided=1),
    case(
        "RoiAlign",
        floats(2, 3, 9, 8),
        np.float32([[0, 1, 7, 8], [-3, 2, 2, 3]]),
        np.int64([1, 0]),
        output_height=2,
        output_width=3,
    ),
    case(
        "RoiAlign",
        floats(2, 3, 9, 8),
        np.float32([[0, 1, 7, 8], [3, 2, 3, 3]]),
        np.int64([1, 0]),
        output_height=2,
        sampling_ratio=2,
        opset=10,
    ),
    case("Unique", integers(np.int64, 30, 2, low=0, high=2), axis=0, sorted=0, outputs=4),
    case("Compress", X, np.bool_([0, 0, 0]), axis=1),
]


@pytest.mark.parametrize(("op", "operands", "options"), FUSED + SCALED + OLD + OTHERS)
def test_an_op_gives_what_onnx_runtime_does(op, operands, options):
    assert_as_onnx_runtime(*one_op(op, *operands, **options))


@pytest.mark.parametrize(("op", "operands", "options"), QUANTIZED)
def test_a_quantized_result_is_within_one_step_of_onnx_runtimes(op, operands, options):
    assert_as_onnx_runtime(*one_op(op, *operands, **options), tolerance=1)


@pytest.mark.parametrize(
    ("length", "past", "attributes"),
    [
        (5, 0, {"do_rotary": 1}),
        (1, 6, {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
        (3, 4, {"local_window_size": 3}),
    ],
)
def test_group_query_attention_for_a_prompt_and_for_later_tokens(length, past, attributes):
    new = [floats(1, length, heads * 16, seed=seed) for seed, heads in enumerate([4, 2, 2])]
    caches = [floats(1, 2, past, 16, seed=seed) for seed in (3, 4)]
    lengths = np.int32([past + length - 1]), np.int32(past + length)
    operands = *new, *caches, *lengths, floats(9, 8), floats(9, 8, seed=1)
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes}
    assert_as_onnx_runtime(*one_op(MS + "GroupQueryAttention", *operands, **options))


def test_an_option_of_a_contrib_op_that_is_not_known_is_refused():
    model, _ = one_op(MS + "MultiHeadAttention", *QKV, num_heads=2, new_option=1)
    with pytest.raises(fusewright.UserError, match="attribute 'new_option' is not supported"):
        load(model)


QDQ = """f (float[n, 4, 6, 6] x) => (float[] y) {
  xq = QuantizeLinear(x, s, z)
  xf = DequantizeLinear(xq, s, z)
  wf = DequantizeLinear<axis = 0>(w, ws)
  c = Conv<pads = [1, 1, 1, 1]>(xf, wf, bias)
  rows = Flatten<axis = 3>(c)
  rq = QuantizeLinear(rows, s, z)
  rf = DequantizeLinear(rq, s, z)
  mf = DequantizeLinear<axis = %d>(m, ms)
  y = MatMul(rf, mf) }"""


def qdq_model(axis):
    constants = {"w": weights(3, 4, 3, 3), "ws": scales(3), "m": weights(6, 6), "ms": scales(6)}
    arrays = {name: constant.array for name, constant in constants.items()}
    return parsed(QDQ % axis, s=SCALE.array, z=ZERO.array, bias=floats(3), **arrays)


@pytest.mark.parametrize("axis", [0, 1])
def test_products_between_quantize_pairs(axis):
    assert_as_onnx_runtime(qdq_model(axis), {"x": floats(2, 4, 6, 6)}, tolerance=0.01)


@pytest.mark.parametrize(("axis", "count"), [(0, 1), (1, 2)])
def test_such_a_product_multiplies_bytes_unless_its_scale_varies_within_a_sum(axis, count):
    [graph] = fusewright.explain(load(qdq_model(axis)), {"x": floats(2, 4, 6, 6)}).graphs
    assert graph.text.count(" of u8[") == count, graph.text


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint4, np.uint16])
def test_narrow_integers_may_be_quantized_to_and_from(kind):
    graph = """f (float[5, 3] x) => (float[] y) {
      q = QuantizeLinear(x, s, z)
      turned = Transpose(q)
      a = DequantizeLinear(turned, s, z)
      b = DequantizeLinear(w, s, z)
      y = Add(a, b) }"""
    limits = ml_dtypes.iinfo(kind)
    w = np.linspace(limits.min, limits.max, 15).astype(np.int64).reshape(3, 5)
    model = parsed(graph, s=np.float32(0.25), z=np.int64(3).astype(kind), w=w.astype(kind))
    x = floats(5, 3) * 3
    want = (np.clip(np.round(x.T * 4) + 3, limits.min, limits.max) + w - 6) / 4
    assert_same(run(load(model), {"x": x}), [want.astype(np.float32)], 0)


def test_arithmetic_on_narrow_integers_is_refused_since_it_would_not_wrap():
    w = np.int64([9, 1]).astype(ml_dtypes.uint4)
    model = parsed("f () => (float[] y) { s = Add(w, w)  y = Cast<to = 1>(s) }", w=w)
    with pytest.raises(fusewright.UserError, match="the type uint4 is not supported"):
        load(model)


def test_a_fourier_transform_of_integers_is_refused():
    with pytest.raises(fusewright.UserError, match="must be of a float type"):
        load(one_op("DFT", integers(np.uint8, 1, 8, 1))[0])


def test_a_quantized_product_of_two_vectors_has_no_axis():
    scale, zero = np.float32([0.1]), np.uint8([100])
    a, b = integers(np.uint8, 8), integers(np.uint8, 9)[1:]
    parameters = Constant(scale), Constant(zero)
    assert_as_onnx_runtime(*one_op("QLinearMatMul", a, *parameters, b, *parameters, *parameters))
    graph = """f (uint8[8] a, uint8[8] b) => (float y) {
      left = DequantizeLinear<axis = 0>(a, scale, zero)
      right = DequantizeLinear<axis = 0>(b, scale, zero)
      y = MatMul(left, right) }"""
    assert_as_onnx_runtime(parsed(graph, scale=scale, zero=zero), {"a": a, "b": b})


def test_a_token_outside_the_cache_is_reported_in_the_models_names():
    new, cache = floats(1, 1, 8), floats(1, 1, 3, 8)
    operands = new, new, new, cache, cache, np.int32([30]), np.int32(4)
    model, inputs = one_op(
        "com.microsoft.GroupQueryAttention", *operands, outputs=3, num_heads=1, kv_num_heads=1
    )
    with pytest.raises(fusewright.UserError, match=r"an index in 'x5' .* of 'x[34]'"):
        load(model).run(inputs)


def test_a_faint_bin_of_a_short_transform_does_not_cancel_to_zero():
    """A vocoder divides by such a bin to find its phase."""
    signal = (0.053 + 1e-8 * floats(1, 4000, 1)).astype(np.float32)
    window = (0.5 - 0.5 * np.cos(np.arange(20) * np.pi / 10)).astype(np.float32)
    model, inputs = one_op("STFT", signal, Constant(np.int64(5)), Constant(window))
    (got,) = run(load(model), inputs)
    frames = np.lib.stride_tricks.sliding_window_view(signal.ravel().astype(float), 20)[::5]
    want = np.fft.rfft(frames * window)
    np.testing.assert_allclose(got[0, ..., 0] + 1j * got[0, ..., 1], want, rtol=1e-4, atol=1e-15)
