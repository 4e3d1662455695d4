"""Products and convolutions as nodes of the graph. Most tests have a CPU take a GPU's path."""

import logging
import re

import fusewright
import pytest
import torch
import torch.nn.functional as F
from conftest import cli, needs_gpu
from fusewright._torch import donation
from fusewright._torch.lowerings import products
from torch.testing import assert_close


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(products, "is_on_gpu", lambda x: True)


@pytest.fixture
def log(caplog):
    with caplog.at_level(logging.DEBUG, "fusewright"):
        yield caplog


def left_to_pytorch(log):
    return [op for op in re.findall(r"x aten\.(\w+)", log.text) if "backward" not in op]


def fusions(log):
    return [x.args[0] for x in log.records if x.msg.startswith("its fusion is")]


def plan_for_a_gpu(text, tmp_path):
    (tmp_path / "f.fuse").write_text(text)
    return cli("explain", tmp_path / "f.fuse", "--arch", "sm_90").stdout


def assert_trains_as_eager(fast, f, *args):
    """Holds the result, its strides and the gradients to eager's."""
    got, want = fast(*args), f(*args)
    tolerance = {2: 2e-2, 4: 1e-4, 8: 1e-9}[want.element_size()]
    assert_close(got, want, rtol=tolerance, atol=tolerance, check_stride=True)
    grad = torch.randn_like(want)
    ours, theirs = (torch.autograd.grad(y, args, grad) for y in (got, want))
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def leaves(device, dtype, *shapes):
    return [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in shapes]


def whole_numbers(device, *shape):
    """Their products are exact, in any order of the sums."""
    return torch.randint(-1, 2, shape, device=device).to(torch.float16)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("f", "shapes", "left"),
    [
        (F.linear, [(1, 300), (70, 300)], []),
        (F.linear, [(3, 5, 24), (7, 24), (7,)], []),
        (F.linear, [(5, 24), (1, 24), (1,)], []),
        (torch.mm, [(9, 1), (1, 5)], []),
        (torch.bmm, [(3, 4, 16), (3, 16, 10)], []),
        (torch.addmm, [(1, 3), (2, 8), (8, 3)], []),
        (torch.addmm, [(), (2, 8), (8, 3)], []),
        (lambda a, b: (a.transpose(1, 2).flatten(2) @ b).mT, [(2, 3, 5, 4), (12, 6)], []),
        (torch.addmm, [(2, 3), (2, 8), (8, 3)], ["addmm"]),
        (lambda c, a, b: torch.addmm(c, a, b, beta=2), [(3,), (1, 8), (8, 3)], ["addmm"]),
    ],
)
def test_a_product_is_a_node(compiled, device, log, f, shapes, left, dtype):
    assert_trains_as_eager(compiled(lambda *xs: f(*xs)), f, *leaves(device, dtype, *shapes))
    assert left_to_pytorch(log) == left


@pytest.mark.usefixtures("as_on_a_gpu")
def test_products_follow_dynamic_sizes(compiled, device, log):
    def f(x, w):
        return F.linear(F.linear(x, w).relu(), w.t()) @ x.mT

    fast = compiled(f, dynamic=True)
    for batch, length in [(2, 5), (3, 17), (4, 6)]:
        assert_trains_as_eager(fast, f, *leaves(device, torch.float32, (batch, length, 8), (9, 8)))
    assert (left_to_pytorch(log), len(fusions(log))) == ([], 2)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_product_reaches_pytorch_with_no_copy(device):
    x = torch.randn(8, 8, device=device)
    report = fusewright.explain(lambda x: (x @ x, torch.nanmedian(x @ x.t(), 1)), x)
    assert [kernel.scheduler for kernel in report.graphs[0].kernels] == ["library"] * 2


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_product_reads_an_input_before_it_changes(compiled, device):
    def f(x, w):
        before = x @ w
        x[1] = before[0]
        between = x.t() @ w
        x.mul_(2)
        return before, between, x @ w

    x, w = whole_numbers(device, 8, 8), whole_numbers(device, 8, 8)
    ours, theirs = x.clone(), x.clone()
    assert_close((compiled(f)(ours, w), ours), (f(theirs, w), theirs), rtol=0, atol=0)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_pytorch_runs_an_empty_product(compiled, device, log):
    def f(x, w):
        return x[:, :0] @ w[:0] + x @ w

    assert_trains_as_eager(compiled(f), f, *leaves(device, torch.float32, (4, 8), (8, 3)))
    assert "aten.mm.default: an operand is empty" in log.text
    assert fusions(log)[0].count("matmul(") == 1


@pytest.mark.usefixtures("as_on_a_gpu")
def test_pytorch_runs_the_products_of_a_batch_invariant_graph(compiled, device, log):
    x = torch.randn(8, 8, device=device)
    assert_close(compiled(lambda x: x @ x, options={"batch_invariant": True})(x), x @ x)
    assert left_to_pytorch(log) == ["mm"]


@pytest.mark.parametrize("queries", [1, 8])
def test_a_cpu_gives_the_compiler_only_the_products_of_attention(compiled, log, queries):
    def f(q, k, v, w):
        return ((q @ w) @ k.mT).softmax(-1) @ v @ w

    args = [torch.randn(3, n, 64).bfloat16() / 4 for n in (queries, 200, 200)]
    args.append(torch.randn(64, 64).bfloat16() / 8)
    assert_close(compiled(f)(*args), f(*args), rtol=2e-2, atol=2e-3)
    assert fusions(log)[0].count("matmul(") == 2
    assert "2 x aten.mm.default: PyTorch's own library is faster" in log.text


# PyTorch's settings


@pytest.fixture
def matmul_settings():
    settings = torch.backends.cuda.matmul
    yield settings
    torch.set_float32_matmul_precision("highest")
    settings.allow_bf16_reduced_precision_reduction = True
    torch.backends.cuda.preferred_blas_library("default")


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize(
    "allow",
    [
        lambda settings: setattr(settings, "allow_tf32", True),
        lambda settings: setattr(settings, "fp32_precision", "tf32"),
        lambda settings: torch.set_float32_matmul_precision("high"),
    ],
)
def test_tf32_is_used_only_while_pytorch_allows_it(compiled, device, log, matmul_settings, allow):
    # TF32 rounds this number to 1.
    x, identity = torch.full((256, 256), 1 + 2**-12, device=device), torch.eye(256, device=device)
    fast = compiled(lambda a, b: a @ b)
    # Dynamo may tell the default from an explicit "highest", and would then compile a third time.
    torch.set_float32_matmul_precision("highest")
    assert torch.equal(fast(x, identity), x)
    allow(matmul_settings)
    assert torch.equal(fast(x, identity), x if device == "cpu" else torch.ones_like(x))
    torch.set_float32_matmul_precision("highest")
    assert torch.equal(fast(x, identity), x)
    assert ["tf32=true" in text for text in fusions(log)] == [False, True]


@needs_gpu
def test_a_backward_pass_gives_up_tf32_once_it_is_forbidden(compiled, matmul_settings):
    x, identity = torch.full((256, 256), 1 + 2**-12, device="cuda"), torch.eye(256, device="cuda")
    fast, a = compiled(lambda a, b: a @ b), x.clone().requires_grad_()
    for allows_in_backward in (True, False):
        matmul_settings.allow_tf32 = True
        y = fast(a, identity)
        matmul_settings.allow_tf32 = allows_in_backward
        assert torch.equal(torch.autograd.grad(y, a, x)[0], x) != allows_in_backward


@needs_gpu
def test_check_mode_allows_for_tf32(compiled, matmul_settings):
    matmul_settings.allow_tf32 = True
    x = torch.randn(256, 256, device="cuda")
    assert_close(compiled(lambda x: x @ x, options={"check": True})(x), x @ x, rtol=0, atol=0.1)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_pytorch_runs_a_product_whose_sum_may_not_be_split(compiled, device, log, matmul_settings):
    x, fast = whole_numbers(device, 8, 8).bfloat16(), compiled(lambda x: x @ x)
    matmul_settings.allow_bf16_reduced_precision_reduction = False
    assert torch.equal(fast(x), x @ x)
    assert left_to_pytorch(log) == []
    # PyTorch can forbid splitting only through cuBLASLt.
    if device == "cuda":
        torch.backends.cuda.preferred_blas_library("cublaslt")
    matmul_settings.allow_bf16_reduced_precision_reduction = (False, False)
    assert torch.equal(fast(x), x @ x)
    assert left_to_pytorch(log) == ["mm"]


# Padding and memory


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("pads", [True, False])
def test_the_compiler_pads_an_odd_vocabulary(compiled, device, log, tmp_path, pads):
    x, w = whole_numbers(device, 513, 512), whole_numbers(device, 515, 512)
    got = compiled(lambda x, w: F.linear(x, w), options={"shape_padding": pads})(x, w)
    assert_close(got, F.linear(x.float(), w.float()).half(), rtol=0, atol=0, check_stride=True)
    assert ("f16[512, 520]" in plan_for_a_gpu(fusions(log)[0], tmp_path)) == pads


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_backward_pass_shares_the_padded_copies(compiled, device, log):
    x, w = (whole_numbers(device, n, 512).requires_grad_() for n in (513, 515))
    grad = whole_numbers(device, 513, 515)
    got = torch.autograd.grad(compiled(lambda x, w: F.linear(x, w))(x, w), (x, w), grad)
    want = grad.float() @ w.float(), grad.float().t() @ x.float()
    assert_close([x.float() for x in got], want, rtol=0, atol=0)
    # The forward pass pads the weight, and the backward pass only the gradient.
    assert [text.count("pad_axis(") for text in fusions(log)] == [1, 1]


@pytest.mark.usefixtures("as_on_a_gpu")
def test_products_read_the_gradient_that_overwrites_saved_logits(
    compiled, device, log, monkeypatch
):
    def f(x, w):
        return F.cross_entropy(F.linear(x, w), torch.arange(64, device=x.device))

    monkeypatch.setattr(donation, "_LEAST_BYTES", 0)
    assert_trains_as_eager(compiled(f), f, *leaves(device, torch.float32, (64, 4), (96, 4)))
    assert "1 x release" in log.text
    assert fusions(log)[1].count("matmul(") == 2


# Convolutions


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("image", "weight", "stride", "layout", "is_product"),
    [
        ((2, 3, 8, 12), (6, 3, 4, 4), (4, 4), torch.contiguous_format, True),
        ((2, 3, 9, 11), (6, 3, 4, 5), (4, 5), torch.channels_last, True),
        ((2, 3, 4, 6, 7), (6, 3, 2, 3, 3), (2, 3, 3), torch.contiguous_format, True),
        ((2, 3, 8, 8), (6, 3, 4, 4), (2, 2), torch.channels_last, False),
        ((2, 8, 8, 8), (6, 8, 4, 4), (4, 4), torch.contiguous_format, False),
        ((2, 3, 8, 8), (6, 3, 1, 1), (1, 1), torch.contiguous_format, False),
    ],
)
def test_patches_of_odd_channels_make_a_product(
    compiled, device, log, image, weight, stride, layout, is_product, dynamic
):
    def f(x, w, bias):
        return (F.conv2d if x.dim() == 4 else F.conv3d)(x, w, bias, stride)

    x, w, bias = leaves(device, torch.float16, image, weight, weight[:1])
    x = x.detach().contiguous(memory_format=layout).requires_grad_()
    if dynamic:
        torch._dynamo.mark_dynamic(x, [0, 2, 3])
    assert_trains_as_eager(compiled(f), f, x, w, bias)
    assert left_to_pytorch(log) == ([] if is_product and device == "cuda" else ["convolution"])


def eight_bit(device, dtype, *shape):
    return whole_numbers(device, *shape).to(dtype)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("has_bias", [False, True])
def test_a_batch_invariant_scaled_mm_is_a_node(compiled, device, log, by_row, has_bias):
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("PyTorch has no such product there")
    a = eight_bit(device, torch.float8_e4m3fn, 48, 160)
    b = eight_bit(device, torch.float8_e4m3fn, 32, 160).t()
    shapes = [(48, 1), (1, 32)] if by_row else [(), ()]
    scale_a, scale_b = (2.0 ** torch.randint(-2, 3, s, device=device) for s in shapes)
    bias = whole_numbers(device, 32).bfloat16() if has_bias else None

    def f(a, b, scale_a, scale_b):
        return torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=torch.bfloat16).relu()

    got = compiled(f, options={"batch_invariant": True})(a, b, scale_a, scale_b)
    exact = a.float() @ b.float() * scale_a * scale_b + (bias if has_bias else 0)
    assert_close(got, exact.bfloat16().relu(), rtol=0, atol=0)
    assert left_to_pytorch(log) == []


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_batch_invariant_scaled_mm_takes_block_scales(compiled, device, log):
    a = eight_bit(device, torch.float8_e4m3fn, 48, 512)
    b = eight_bit(device, torch.float8_e4m3fn, 256, 512).t()
    scale_a, scale_b = (2.0 ** torch.randint(-2, 3, s, device=device) for s in [(4, 48), (2, 4)])

    def f(a, b, scale_a, scale_b):
        return torch._scaled_mm(a, b, scale_a.t(), scale_b.t(), out_dtype=torch.bfloat16).relu()

    got = compiled(f, options={"batch_invariant": True})(a, b, scale_a, scale_b)
    left = a.float() * scale_a.t().repeat_interleave(128, 1)
    right = b.float() * scale_b.t().repeat_interleave(128, 0).repeat_interleave(128, 1)
    assert_close(got, (left @ right).bfloat16().relu(), rtol=0, atol=0)
    assert left_to_pytorch(log) == []
    if device == "cuda" and torch.cuda.get_device_capability() == (9, 0):
        assert_close(got, f(a, b, scale_a, scale_b))


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (2, 0.5), (0, 3)])
def test_a_batch_invariant_addmm_is_a_node(compiled, device, log, beta, alpha):
    c, a, b = (whole_numbers(device, *shape) for shape in [(5, 24), (5, 40), (40, 24)])
    c[0, 0] = torch.nan

    def f(c, a, b):
        return torch.addmm(c, a, b, beta=beta, alpha=alpha)

    got = compiled(f, options={"batch_invariant": True})(c, a, b)
    assert_close(got, f(c, a, b), rtol=0, atol=0, equal_nan=True)
    assert left_to_pytorch(log) == []


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize(
    ("rows", "after", "fast", "left"),
    [
        (2048, torch.relu, False, []),
        (2048, torch.relu, True, ["_scaled_mm"]),
        (2048, torch.flatten, False, ["_scaled_mm"]),
        (64, torch.relu, False, ["_scaled_mm"]),
    ],
)
def test_a_scaled_mm_is_generated_for_the_sake_of_its_epilogue(
    compiled, device, log, monkeypatch, rows, after, fast, left
):
    if device == "cpu":
        monkeypatch.setattr(products, "has_wgmma", lambda x: True)
    elif torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    a = eight_bit(device, torch.float8_e4m3fn, rows, 16)
    b = eight_bit(device, torch.float8_e4m3fn, 4096, 16).t()
    scale = torch.tensor(0.5, device=device)

    def f(a, b, scale):
        y = torch._scaled_mm(a, b, scale, scale, out_dtype=torch.bfloat16, use_fast_accum=fast)
        return after(y)

    exact = after((a.float() @ b.float() / 4).bfloat16())
    assert_close(compiled(f)(a, b, scale), exact, rtol=0, atol=0)
    assert left_to_pytorch(log) == left


@pytest.fixture
def as_on_sm_90(monkeypatch, as_on_a_gpu):
    monkeypatch.setattr(products, "has_wgmma", lambda x: True)


def ends_of(device, *ends):
    return torch.tensor(ends, dtype=torch.int32, device=device)


@pytest.mark.usefixtures("as_on_sm_90")
@pytest.mark.parametrize(
    "shapes",
    [[(40, 16), (4, 16, 24)], [(4, 16, 24), (24, 40)], [(16, 40), (40, 24)]],
    ids=["rows", "columns", "terms"],
)
def test_a_grouped_product_trains_as_a_node(compiled, device, log, shapes):
    ends = ends_of(device, 8, 8, 32, 40)

    def f(a, b):
        return F.grouped_mm(a, b, offs=ends)

    assert_trains_as_eager(compiled(f), f, *leaves(device, torch.bfloat16, *shapes))
    assert left_to_pytorch(log) == []


def mixture_of_experts(x, up, down, logits):
    weights, chosen = logits.softmax(-1).topk(2)
    experts, order = chosen.flatten().sort(stable=True)
    counts = torch.zeros(len(up), dtype=torch.int32, device=x.device)
    ends = counts.index_add(0, experts, torch.ones_like(experts, dtype=torch.int32)).cumsum(0).int()
    gate, value = F.grouped_mm(x[order // 2], up.mT, offs=ends).chunk(2, -1)
    y = F.grouped_mm(F.silu(gate) * value, down.mT, offs=ends)
    places = torch.arange(len(order), device=x.device)
    back = torch.empty_like(order).scatter(0, order, places)
    return (y[back].unflatten(0, (-1, 2)) * weights[..., None]).sum(1).to(x.dtype)


def experts_layer(device, tokens):
    shapes = [(tokens, 32), (8, 32, 32), (8, 32, 16)]
    x, up, down = (torch.randn(shape, device=device, dtype=torch.bfloat16) / 4 for shape in shapes)
    return [x.requires_grad_() for x in (x, up, down, torch.randn(tokens, 8, device=device))]


@pytest.mark.usefixtures("as_on_sm_90")
def test_a_mixture_of_experts_trains_with_any_number_of_tokens(compiled, device, log):
    fast = compiled(mixture_of_experts, dynamic=True)
    for tokens in (50, 3):
        assert_trains_as_eager(fast, mixture_of_experts, *experts_layer(device, tokens))
    assert "_grouped_mm" not in left_to_pytorch(log)


@pytest.mark.parametrize(("tokens", "is_left"), [(2, False), (50, True)])
def test_a_cpu_gives_the_compiler_only_the_groups_of_a_few_rows(compiled, log, tokens, is_left):
    arguments = [x.detach() for x in experts_layer("cpu", tokens)]
    assert_close(compiled(mixture_of_experts)(*arguments), mixture_of_experts(*arguments))
    assert ("_grouped_mm" in left_to_pytorch(log)) == is_left


def test_bad_ends_of_groups_raise(compiled):
    a, b = torch.ones(2, 16, dtype=torch.bfloat16), torch.ones(3, 16, 8, dtype=torch.bfloat16)
    with pytest.raises(IndexError, match="ends of the groups .* must be from 0 to 2"):
        compiled(lambda ends: F.grouped_mm(a, b, offs=ends))(ends_of("cpu", 1, 2, 3))


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_batch_invariant_int_mm_is_a_node(compiled, device, log):
    a = torch.randint(-128, 128, (24, 1024), dtype=torch.int8, device=device)
    b = torch.randint(-128, 128, (16, 1024), dtype=torch.int8, device=device)
    fast = compiled(lambda a, b: torch._int_mm(a, b.t()) + 1, options={"batch_invariant": True})
    assert torch.equal(fast(a, b).cpu(), a.cpu().int() @ b.cpu().int().t() + 1)
    assert left_to_pytorch(log) == []
