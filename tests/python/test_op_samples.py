"""PyTorch's own samples of the ops that the backend generates.

By default each op gets one sample in its first dtype, and one in another. With
FUSEWRIGHT_OP_SAMPLES set, it gets that many in every dtype. FUSEWRIGHT_OP_SHARD=3/16 takes the
fourth of 16 shares of each op's samples.
"""

import copy
import itertools
import os
import random
import subprocess
from pathlib import Path

import pytest
import torch
from conftest import DEVICE, INEXACT_IN_EAGER
from fusewright._torch.cache import CompiledGraph
from fusewright._torch.decompositions import decompositions
from fusewright._torch.options import Options
from fusewright._torch.pipeline import compile_aten
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal.common_methods_invocations import SampleInput, op_db
from torch.utils import _pytree as pytree

NAMES = """
    H T __getitem__ __radd__ __rand__ __rdiv__ __rmod__ __rmul__ __ror__ __rpow__ __rsub__ __rxor__
    _chunk_cat _native_batch_norm_legit _softmax_backward_data _unsafe_masked_index abs acos acosh
    add addcdiv addcmul addr alias_copy all amax amin aminmax angle any arange argmax argmin
    as_strided as_strided.partial_views as_strided_scatter asin asinh atan atan2 atanh atleast_1d
    atleast_2d atleast_3d bfloat16 bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor block_diag bool broadcast_tensors broadcast_to byte
    cartesian_prod cat ceil char chunk clamp clamp_max clamp_min clone column_stack complex conj
    conj_physical constant_pad_nd contiguous cos cosh count_nonzero cross cumprod cumsum
    cumulative_trapezoid deg2rad diag diag_embed diagflat diagonal diagonal_copy diff dist
    div.floor_rounding div.no_rounding_mode div.trunc_rounding dot double dsplit dstack eq erf erfc
    exp exp2 expand expand_as expand_copy expm1 eye fft.fftshift fft.ifftshift fill flatten flip
    fliplr flipud float float_power floor floor_divide fmax fmin fmod frac full full_like gather ge
    gradient gt half heaviside hsplit hstack hypot index_copy index_select inner int isclose
    isfinite isinf isnan isneginf isposinf isreal kron le lerp lgamma linalg.cross linalg.diagonal
    linalg.vander linalg.vecdot linalg.vector_norm linspace linspace.tensor_overload log log10 log1p
    log2 log_softmax log_softmax.with_dtype logaddexp logaddexp2 logical_and logical_not logical_or
    logical_xor logit logspace logspace.tensor_overload logsumexp long lt mH mT masked.amax
    masked.amin masked.argmax masked.argmin masked.cumprod masked.cumsum masked.log_softmax
    masked.logaddexp masked.logsumexp masked.mean masked.norm masked.normalize masked.prod
    masked.softmax masked.softmin masked.std masked.sum masked.var masked_fill max.binary
    max.reduction_no_dim max.reduction_with_dim maximum mean meshgrid.list_of_tensors
    meshgrid.variadic_tensors min.binary min.reduction_no_dim min.reduction_with_dim minimum movedim
    mul mv mvlgamma.mvlgamma_p_1 mvlgamma.mvlgamma_p_3 mvlgamma.mvlgamma_p_5 nan_to_num nanmean
    nansum native_batch_norm native_dropout_backward native_layer_norm ne neg new_full new_ones
    new_zeros nn.functional.adaptive_avg_pool1d nn.functional.adaptive_avg_pool2d
    nn.functional.adaptive_avg_pool3d nn.functional.avg_pool1d nn.functional.avg_pool2d
    nn.functional.avg_pool3d nn.functional.batch_norm nn.functional.binary_cross_entropy
    nn.functional.binary_cross_entropy_with_logits nn.functional.celu nn.functional.channel_shuffle
    nn.functional.cosine_embedding_loss nn.functional.cosine_similarity nn.functional.cross_entropy
    nn.functional.elu nn.functional.embedding nn.functional.gelu nn.functional.glu
    nn.functional.group_norm nn.functional.hardshrink nn.functional.hardsigmoid
    nn.functional.hardswish nn.functional.hardtanh nn.functional.hinge_embedding_loss
    nn.functional.huber_loss nn.functional.instance_norm nn.functional.interpolate.area
    nn.functional.interpolate.bicubic nn.functional.interpolate.bilinear
    nn.functional.interpolate.linear nn.functional.interpolate.nearest
    nn.functional.interpolate.nearest-exact nn.functional.interpolate.trilinear nn.functional.kl_div
    nn.functional.l1_loss nn.functional.layer_norm nn.functional.leaky_relu
    nn.functional.local_response_norm nn.functional.logsigmoid nn.functional.margin_ranking_loss
    nn.functional.max_pool1d nn.functional.max_pool2d nn.functional.max_pool3d nn.functional.mish
    nn.functional.mse_loss nn.functional.multi_margin_loss nn.functional.multilabel_soft_margin_loss
    nn.functional.nll_loss nn.functional.normalize nn.functional.pad.circular
    nn.functional.pad.constant nn.functional.pad.reflect nn.functional.pad.replicate
    nn.functional.pad.replicate_negative nn.functional.pairwise_distance nn.functional.pixel_shuffle
    nn.functional.pixel_unshuffle nn.functional.poisson_nll_loss nn.functional.prelu
    nn.functional.relu nn.functional.relu6 nn.functional.rms_norm nn.functional.selu
    nn.functional.silu nn.functional.smooth_l1_loss nn.functional.soft_margin_loss
    nn.functional.softmin nn.functional.softmin.with_dtype nn.functional.softplus
    nn.functional.softshrink nn.functional.softsign nn.functional.tanhshrink nn.functional.threshold
    nn.functional.triplet_margin_loss nn.functional.triplet_margin_with_distance_loss
    nn.functional.unfold nn.functional.upsample_bilinear nn.functional.upsample_nearest norm
    norm.fro norm.inf ones ones_like outer permute polar positive pow prod rad2deg ravel real
    reciprocal remainder renorm repeat reshape reshape_as resolve_conj resolve_neg roll rot90 round
    rsqrt rsub scalar_tensor scatter select select_scatter sgn short sigmoid sign
    signal.windows.bartlett signal.windows.blackman signal.windows.cosine signal.windows.exponential
    signal.windows.gaussian signal.windows.general_cosine signal.windows.general_hamming
    signal.windows.hamming signal.windows.hann signal.windows.nuttall sin sinc sinh slice
    slice_scatter softmax softmax.with_dtype special.entr special.ndtr special.xlog1py split
    split.list_args split_with_sizes split_with_sizes_copy sqrt square squeeze squeeze.multiple
    squeeze_copy stack std std.unbiased std_mean std_mean.unbiased sub sum sum_to_size t t_copy
    take_along_dim tan tanh tile to torch.ops.aten._safe_softmax.default trace transpose
    transpose_copy trapezoid trapz tril triu true_divide trunc unbind unflatten unfold unfold_copy
    unravel_index unsafe_chunk unsafe_split unsqueeze unsqueeze_copy var var.unbiased var_mean
    var_mean.unbiased vdot view view_as vsplit vstack where xlogy zero_ zeros
    zeros_like
    argsort bucketize cummax cummin index_add logcumsumexp msort nn.functional.embedding_bag
    scatter_add
    scatter_reduce.amax scatter_reduce.mean scatter_reduce.prod searchsorted sort
""".split()
# These are generated for complex64 too.
COMPLEX_NAMES = """
    H __getitem__ __rdiv__ abs add addcdiv addcmul all angle any block_diag bool cat clone conj
    conj_physical constant_pad_nd cos cosh count_nonzero cumsum diag_embed diagonal
    div.no_rounding_mode dot eq exp expand eye fill flip float full_like gather imag index_copy
    index_select isclose isfinite isinf isnan linalg.cross linalg.vector_norm log logical_and
    logical_not masked_fill mean mul ne neg pow prod real reciprocal repeat roll rot90 rsqrt rsub
    scatter sgn sin sinh split sqrt square stack sub sum trace tril unbind unfold vdot view_as_real
    where zeros_like
""".split()
DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.bool]
LEFT_TO_PYTORCH = {"linspace": torch.int64, "logspace": torch.int64}
THOROUGH = "FUSEWRIGHT_OP_SAMPLES" in os.environ
SAMPLES = int(os.environ.get("FUSEWRIGHT_OP_SAMPLES", "1"))
SHARD, SHARDS = map(int, os.environ.get("FUSEWRIGHT_OP_SHARD", "0/1").split("/"))
# Eager rounds some steps of a narrow op, and fusewright only the result.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2, torch.complex64: 2e-5}


def run_both_ways(op, sample):
    """The backend's results and eager's, each with its inputs afterwards, and the translations."""
    leaves, spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, x in enumerate(leaves) if isinstance(x, torch.Tensor)]
    translations = []

    def call(*tensors):
        given = dict(zip(places, tensors, strict=True))
        x, args, keywords = pytree.tree_unflatten(
            [given.get(i, x) for i, x in enumerate(leaves)], spec
        )
        return pytree.tree_leaves(op(x, *args, **keywords))

    def compiler(graph, inputs):
        runner = compile_aten(graph, Options())
        translations.append(runner.translation)
        return CompiledGraph(runner)

    ours = [leaves[i] for i in places]
    theirs = copy.deepcopy(ours)
    fast = aot_function(
        call, compiler, decompositions=decompositions(), keep_inference_input_mutations=True
    )
    return [*fast(*ours), *ours], [*call(*theirs), *theirs], translations


def eager_in_float32(op, sample, dtype):
    def widen(x):
        if isinstance(x, torch.Tensor):
            return x.to(torch.float32 if x.dtype == dtype else x.dtype, copy=True)
        return torch.float32 if x is dtype else x

    x, args, keywords = given = pytree.tree_map(widen, (sample.input, sample.args, sample.kwargs))
    results = op(x, *args, **keywords)
    return [x for x in pytree.tree_leaves((results, given)) if isinstance(x, torch.Tensor)]


def repeats_an_index(axis, index):
    return index.dim() > 0 and bool((index.sort(axis).values.diff(dim=axis) == 0).any())


def is_left_out(op, sample):
    """docs/testing.md gives the reasons."""
    if op.name == "__getitem__":
        indices = pytree.tree_leaves(sample.args)
        return any(isinstance(x, torch.Tensor) and x.dtype == torch.bool for x in indices)
    if op.name == "scatter":
        return "reduce" in sample.kwargs or (
            DEVICE == "cuda" and repeats_an_index(*sample.args[:2])
        )
    if op.name == "__rmod__" and not sample.input.is_floating_point():
        return not sample.input.all()
    if op.name == "_softmax_backward_data":
        return sample.args[2] != sample.input.dtype
    return "max_norm" in sample.kwargs


def chosen_pairs():
    for op in op_db:
        if op.full_name in COMPLEX_NAMES:
            yield pytest.param(op, torch.complex64, id=f"{op.full_name}-{torch.complex64}")
        if op.full_name not in NAMES:
            continue
        dtypes = [dtype for dtype in DTYPES if dtype in op.supported_dtypes(DEVICE)]
        if not THOROUGH and len(dtypes) > 2:
            dtypes = [dtypes[0], random.Random(op.full_name).choice(dtypes[1:])]
        for dtype in dtypes:
            yield pytest.param(op, dtype, id=f"{op.full_name}-{dtype}")


def assert_matches(got, want, op, dtype, sample):
    if op.name in ("fmod", "remainder", "__rmod__") and want.is_cpu:
        # PyTorch's vectorized kernel gives NaN where the quotient overflows.
        want = torch.where(want.isnan(), got, want)
    tolerance = (
        TOLERANCES.get(dtype if dtype.itemsize == 2 else want.dtype, 1e-9)
        if want.is_floating_point() or want.is_complex()
        else 0
    )
    torch.testing.assert_close(
        got,
        want,
        rtol=tolerance,
        atol=tolerance,
        equal_nan=True,
        msg=lambda text: f"{text}\n{sample.summary()}",
    )


def chosen_samples(op, dtype, device):
    torch.manual_seed(0)
    # sample_inputs would also inspect the whole stack, which takes longer than the test.
    samples = [s for s in op.sample_inputs_func(op, device, dtype, False) if not is_left_out(op, s)]
    cases = list(itertools.product([False, True], samples))
    choose = random.Random(f"{op.full_name} {dtype}")
    chosen = sorted(choose.sample(range(len(cases)), min(SAMPLES, len(cases))))
    # Neighbours stay in one share, since they often need the same kernel.
    for number in chosen[len(chosen) * SHARD // SHARDS : len(chosen) * (SHARD + 1) // SHARDS]:
        strided, sample = cases[number]
        yield sample.noncontiguous() if strided else sample


@pytest.mark.parametrize("op, dtype", list(chosen_pairs()))
def test_matches_eager(op, dtype, device):
    for sample in chosen_samples(op, dtype, device):
        is_inexact = dtype in INEXACT_IN_EAGER.get(op.name, [])
        wide = eager_in_float32(op, sample, dtype) if is_inexact else None
        results, expected, translations = run_both_ways(op, sample)
        if is_inexact:
            expected = [x.to(narrow.dtype) for x, narrow in zip(wide, expected, strict=True)]
        for got, want in zip(results, expected, strict=True):
            assert_matches(got, want, op, dtype, sample)
        reasons = {node: why for x in translations for node, why in x.reasons.items()}
        missing = [node.target for node, why in reasons.items() if "does not generate" in why]
        # Newer releases put assertions into some decompositions, and those compute nothing.
        missing = [target for target in missing if target is not torch.ops.aten._assert_async.msg]
        assert not any("the builder refuses it" in why for why in reasons.values()), reasons
        assert not missing or LEFT_TO_PYTORCH.get(op.name) == dtype, sample.summary()


@pytest.mark.skipif(DEVICE == "cuda", reason="the samples above ran as kernels")
def test_a_sample_runs_as_kernels_on_the_emulator(tmp_path):
    torch.manual_seed(0)
    ops = [op for op in op_db if op.full_name in NAMES and torch.float32 in op.dtypes]
    for op in random.Random(0).sample(ops, 60):
        samples = op.sample_inputs_func(op, "cpu", torch.float32, False)
        sample = max((s for s in samples if not is_left_out(op, s)), key=elements_of)
        for translation in run_both_ways(op, sample)[2]:
            # It gets random inputs, and which write a repeated index keeps is not defined.
            text = translation.program.text
            if not translation.calls and "scatter(" not in text:
                (tmp_path / f"{op.full_name}.fuse").write_text(text)
    assert len(list(tmp_path.iterdir())) > 40
    run_on_emulator(tmp_path)


def rotation(x):
    z = torch.view_as_complex(x.view(6, -1, 2))
    return torch.view_as_real(z * z.flip(0).conj()), (z / (z + 9)).sum(0), z[1:].exp().abs()


def bit_fields(x):
    bits = (x * 2).view(torch.int32)
    halves = (bits >> 1).view(torch.int16)
    return halves.view(torch.uint8) + 1, halves.view(torch.int64) << 1, bits.view(x.dtype) + 1


def draws(x):
    others = x.clone().bernoulli_(0.3), x.clone().exponential_(), torch.randint_like(x, 7)
    return x.clone().uniform_(1, 2), torch.normal(x), *others


@pytest.mark.skipif(DEVICE == "cuda", reason="other tests run these as kernels")
def test_complex_numbers_bits_and_draws_run_on_the_emulator(tmp_path):
    for f in (rotation, bit_fields, draws):
        [translation] = run_both_ways(f, SampleInput(torch.randn(6, 40)))[2]
        assert not translation.calls
        (tmp_path / f"{f.__name__}.fuse").write_text(translation.program.text)
    run_on_emulator(tmp_path)


def run_on_emulator(folder):
    tests = Path(__file__).parents[2] / "build/bin/compiler_tests"
    environment = os.environ | {"FUSEWRIGHT_FUSE_FILES": str(folder)}
    subprocess.run([tests, "--gtest_filter=GivenFiles*"], env=environment, check=True)


def elements_of(sample):
    return sum(x.numel() for x in pytree.tree_leaves(sample.input) if isinstance(x, torch.Tensor))
