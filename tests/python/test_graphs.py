"""Mutating ops, ints that vary, sizes that depend on data, control flow, and writes with gaps."""

import pytest
import torch
import torch.nn.functional as F
from conftest import needs_gpu
from fusewright._torch import pipeline
from fusewright._torch.host_calls import HostCall
from test_indices import cases
from test_replays import events, graphed  # noqa: F401
from test_warm_starts import restarted, translations  # noqa: F401
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

# The address of each tensor that a mutating op has been given.
addresses = []


@torch.library.custom_op("test_graphs::put", mutates_args=("cache",))
def put(cache: torch.Tensor, x: torch.Tensor) -> None:
    addresses.append(cache.untyped_storage().data_ptr())
    cache[: len(x)] += x


@torch.library.custom_op("test_graphs::put_each", mutates_args=("caches", "extra"))
def put_each(
    caches: list[torch.Tensor], extra: torch.Tensor | None, x: torch.Tensor
) -> torch.Tensor:
    for number, cache in enumerate(caches):
        addresses.append(cache.untyped_storage().data_ptr())
        cache[number] += x[0]
    return x * 2


put_each.register_fake(lambda caches, extra, x: torch.empty_like(x))


@torch.library.custom_op("test_graphs::bump_then_add", mutates_args=("a",))
def bump_then_add(a: torch.Tensor, b: torch.Tensor) -> None:
    a += 1
    a += b.clone()


@torch.library.custom_op("test_graphs::bump_then_sum", mutates_args=("a",))
def bump_then_sum(a: torch.Tensor, others: list[torch.Tensor]) -> torch.Tensor:
    a += 1
    return sum(others)


bump_then_sum.register_fake(lambda a, others: torch.empty_like(others[0]))


@pytest.fixture
def unfused(monkeypatch):
    """The names of the aten ops that compiled graphs leave to PyTorch, but for assertions."""
    names, translate = set(), pipeline.translate

    def noting(*args):
        translation = translate(*args)
        ops = [x.target for x in translation.reasons if not isinstance(x.target, HostCall)]
        names.update({str(op).removeprefix("aten.").split(".")[0] for op in ops})
        names.discard("_assert_scalar")
        return translation

    monkeypatch.setattr(pipeline, "translate", noting)
    options = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(options):
        yield names


def outcome(f, args):
    """The results with their strides, the arguments afterwards, and the gradients."""
    results = [x for x in tree_leaves(f(*args)) if x is not None]
    tensors = [x for x in results if torch.is_tensor(x)]
    losses = [x.square().sum() for x in tensors if x.requires_grad]
    leaves = [x for x in args if torch.is_tensor(x) and x.requires_grad]
    gradients = torch.autograd.grad(sum(losses), leaves, materialize_grads=True) if losses else []
    strides = [x.stride() for x in tensors if x.numel() and 1 not in x.shape]
    return results, strides, args, gradients


def compare(fast, f, make_args):
    """Gives the arguments of the compiled function, which runs last."""
    state = torch.get_rng_state()
    want = outcome(f, make_args())
    torch.set_rng_state(state)
    args = make_args()
    addresses.clear()
    assert_close(outcome(fast, args), want, rtol=1e-4, atol=1e-4)
    return args


def randn(device, *shape, grad=False):
    return torch.randn(shape).to(device).requires_grad_(grad)


# Mutating ops


def layers(cache, x):
    for layer in range(3):
        put(cache[layer], x.detach().sin())
        x = x + cache[layer].sum(0)
    return x


def attention_in_each_layer(cache, x):
    for layer in range(3):
        put(cache[layer], x.detach())
        seen = cache[None, None, layer].clone() if x.requires_grad else cache[None, None, layer]
        x = F.scaled_dot_product_attention(x[None, None], seen, seen)[0, 0]
    return x


def between_fused_writes(cache, x):
    cache[0, 1] = x.detach()[0]
    put(cache[0], x.detach())
    cache[1, :2] += cache[0, :2]
    put(cache[1, 1:], x.detach())
    cache[2, :, ::2] = 1
    return x * cache.sum((0, 1))


def old_values(cache, x):
    old, doubled = cache[0].clone(), cache * 2
    put(cache[0], x.detach())
    middle = cache[0] + 1
    put(cache[0], x.detach())
    return old, doubled, (middle[:2] * x).sin(), cache[0, 1:]


def in_a_list(cache, x):
    return x * put_each([cache[0], cache[2]], None, x.detach())


def through_rearrangements(cache, x):
    put(cache.view(-1, 4)[3:], x.detach())
    put(cache.transpose(0, 1)[2], x.detach())
    put(cache[1:], x.detach()[0, 0].expand(1, 5, 4))
    return x + cache[1, 0]


def through_views_that_change_nothing(cache, x):
    put(cache.data[0], x.detach())
    put(cache.detach()[1], x.detach())
    put(cache.view(torch.int32).view(torch.float32)[2], x.detach())
    return x + cache[1, 0]


def among_whole_updates(cache, x):
    cache.mul_(2)
    put(cache[1], x.detach())
    cache.add_(1)
    return x + cache[1, 0]


@pytest.mark.parametrize(
    ("f", "mode"),
    [
        (f, mode)
        for f, modes in {
            layers: ["plain", "training", "dynamic", "first version"],
            attention_in_each_layer: ["plain", "training"],
            between_fused_writes: ["offset", "training", "first version"],
            old_values: ["plain", "training"],
            in_a_list: ["offset", "dynamic"],
            through_rearrangements: ["offset", "dynamic", "first version"],
            through_views_that_change_nothing: ["plain", "training", "first version"],
            among_whole_updates: ["plain", "training"],
        }.items()
        for mode in modes
    ],
)
def test_a_mutating_op_gets_the_input_itself(compiled, device, f, mode):
    def make_args():
        cache = randn(device, 4, 5, 4)[1:] if mode == "offset" else randn(device, 3, 5, 4)
        return cache, randn(device, 2, 4, grad=mode == "training")

    fast = compiled(f, dynamic=mode == "dynamic")
    with torch._inductor.config.patch(enable_auto_functionalized_v2=mode != "first version"):
        cache, _ = compare(fast, f, make_args)
    assert set(addresses) == {cache.untyped_storage().data_ptr()}


def two_equal_buffers(x):
    a, b = x.sin(), x.sin()
    bump_then_add(a, b)
    c, d = torch.zeros_like(x), torch.zeros_like(x)
    return a, b, put_each([c, d], None, x), c, d


def one_buffer_twice(x):
    a = x.sin()
    bump_then_add(a, a)
    bump_then_add(a[0], a[0])
    bump_then_add(x, x[1])
    return a


def read_through_other_views(x):
    a, b = x.sin(), x.cos()
    bump_then_add(a[0], a.chunk(2)[0][0])
    bump_then_add(a[1], a.diagonal())
    bump_then_add(b.detach(), b)
    return a, b, bump_then_sum(b[0], [x, b])


def a_product_that_is_read_before(x):
    a = x @ x
    before = a.cos()
    put(a, x)
    return before + a


def a_buffer_that_is_read_between(x):
    a, sums = torch.zeros(9, 4, device=x.device), []
    for _ in range(3):
        put(a[1:], x)
        sums.append(a * 2)
    return sum(sums), a


def a_copy_of_an_input(x):
    a = x.clone()
    put(a[:, :2], x[:, 2:])
    return a, x + 1


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "f",
    [
        two_equal_buffers,
        one_buffer_twice,
        read_through_other_views,
        a_product_that_is_read_before,
        a_buffer_that_is_read_between,
        a_copy_of_an_input,
    ],
)
def test_a_mutating_op_changes_nothing_else(compiled, device, f, trains):
    def scaled(x, w):
        return [result * w for result in tree_leaves(f(x))]

    compare(compiled(scaled), scaled, lambda: (randn(device, 4, 4), randn(device, 4, grad=trains)))
    assert f is not a_buffer_that_is_read_between or len(set(addresses)) == 1


@needs_gpu
def test_a_triton_kernel_gets_the_input_itself(compiled):
    triton = pytest.importorskip("triton")
    globals()["tl"] = triton.language

    @triton.jit
    def store_rows(keys, values, x, width: "tl.constexpr"):  # noqa: F821
        at = tl.arange(0, width)  # noqa: F821
        tl.store(keys + at, tl.load(x + at))  # noqa: F821
        tl.store(values + at, tl.load(values + at) - tl.load(x + at))  # noqa: F821

    def f(cache, x):
        for layer in range(2):
            store_rows[(1,)](cache[layer, 0], cache[layer, 1], x.sin(), width=64)
            x = x + cache[layer, 1, :64]
        return x

    fast = compiled(f)
    args = compare(fast, f, lambda: (randn("cuda", 2, 2, 1 << 20), randn("cuda", 64)))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    fast(*args)
    assert torch.cuda.max_memory_allocated() - before < 1 << 20


# Ints that vary


def write_a_slice(x, p):
    x[:, p : p + 1] = x[:, :1] * p


def write_with_a_step(x, p):
    x[:, 1 :: abs(p) + 2] *= 2
    return x[:, :: abs(p) + 2].sin()


def add_at_a_position(x, p):
    x[1, p] += p
    return x[:, p] * 2


@cases(
    values=lambda x, p: (x * p + p // 2 - p % 3, x.long() * (p * p) > p, x / (p + 0.5)),
    fills=lambda x, p: (torch.full_like(x, p), x.clamp(min=p), torch.arange(p, p + 4).to(x) + 1),
    bounds=lambda x, p: (x[:, p:].sin(), x[:, :p].sum(1), x.roll(p, 1)),
    functions=lambda x, p: x + (p & 3) + abs(p - 4) + 2 ** abs(p) + int(p * 0.7),
    write_a_slice=write_a_slice,
    write_with_a_step=write_with_a_step,
    add_at_a_position=add_at_a_position,
)
def test_an_int_that_varies_is_fused(compiled, unfused, device, f):
    fast = compiled(f)
    for p in (2, 3, 7, -3, -5, 0):
        compare(fast, f, lambda p=p: (randn(device, 3, 12), p))
    assert unfused <= {"_to_copy", "arange"} if device == "cuda" else not unfused


def test_an_int_may_be_large(compiled, device):
    fast, x = compiled(lambda x, p: x * 2 + p), torch.arange(4, device=device)
    for p in (2, 3, 2**31, -(2**40), 2**62 + 1, -(2**63) + 1, 2**63 - 9):
        assert_close(fast(x, p), x * 2 + p)


def test_a_position_out_of_range_is_an_index_error(compiled, device):
    fast = compiled(lambda x, y: x.select_scatter(y[0], 0, y.size(0) - 6), dynamic=True)
    x = randn(device, 3, 7)
    fast(x, randn(device, 5, 7))
    for rows in (2, 9):
        message = f"test_graphs.py.*index {rows - 6} is out of bounds for dimension 0 with size 3"
        with pytest.raises(IndexError, match=message):
            fast(x, randn(device, rows, 7))


# Sizes that depend on data


def experts(x, n):
    total = torch.zeros_like(x)
    for expert in range(2):
        rows = (x[:, expert] > n - 3).nonzero()[:, 0]
        total = total.index_copy(0, rows, F.silu(x[rows] * (expert + 1)))
    return total


def first_rows(x, n):
    count = n.item()
    torch._check(count >= 0)
    torch._check(count <= len(x))
    return (x[:count].sin() * count).sum(0), x.new_ones(count, 2) + 1, count


@pytest.mark.parametrize("trains", [False, True])
@cases(
    mask=lambda x, n: (x[x[:, 0] > n - 3].sin() * 2).softmax(-1),
    two_masks=lambda x, n: (y := x[x > n - 3].exp())[y < 2].cos().sum() + x,
    transposed=lambda x, n: (x[x[:, 0] > n - 3].t() * 2, x.sin()),
    unique=lambda x, n: (x.detach() * n).long().unique().float().cos().sum() * x,
    number=lambda x, n: x * (n.item() - 4) + 1,
    real_number=lambda x, n: (x * (n / 7).item()).sin(),
    experts=experts,
    first_rows=first_rows,
)
def test_ops_after_a_size_from_data_are_fused(compiled, unfused, device, f, trains):
    fast = compiled(f)
    for n in (3, 1, 0, 9):
        compare(fast, f, lambda n=n: (randn(device, 9, 4, grad=trains), torch.tensor(n).to(device)))
    assert unfused <= {"index", "index_put", "nonzero", "_unique2", "_local_scalar_dense"}


def test_a_masked_write_of_one_value_needs_no_size(compiled, unfused, device):
    def f(x, row):
        y = x * 2
        y[y < -1] = 0
        y[:, x[0, :, 0] > 0] = row
        y[x[:, :, 1] > 1] = row[None, :1]
        return y

    compare(compiled(f), f, lambda: (randn(device, 3, 5, 4, grad=True), randn(device, 4)))
    assert not unfused


def test_an_input_is_updated_in_parts_on_both_sides_of_a_cut(compiled, unfused, device):
    def f(cache, x, at):
        old = cache[0] * 2
        cache[0, :2] = x
        position = at.item()
        torch._check(position >= 0)
        torch._check(position < cache.size(1))
        cache[1].narrow(0, position, 1).copy_(x[:1] * position)
        return old, cache[0].sum() + cache[1].select(0, position), cache[1]

    fast = compiled(f)
    for at in (1, 4):
        compare(
            fast,
            f,
            lambda at=at: (
                randn(device, 2, 5, 4),
                randn(device, 2, 4),
                torch.tensor(at).to(device),
            ),
        )
    assert unfused == {"_local_scalar_dense"}


# Control flow

block = torch.compiler.nested_compile_region(lambda x, w: (x.sin() * w).softmax(-1))


def branches(x, w):
    def inner(x):
        return torch.cond(w[0] > 0, lambda x: x * w, lambda x: x.cos(), (x,))

    return torch.cond(x.sum() > 0, inner, lambda x: x.tanh() + w, (x * 2,)) + 1


def loop(x, w):
    start = torch.zeros((), dtype=torch.int64, device=x.device)
    limit = (w > 0).sum()
    return while_loop(lambda i, x: i < limit, lambda i, x: (i + 1, (x * w).sin()), (start, x))[1]


@pytest.mark.parametrize("mode", ["plain", "training", "dynamic"])
@cases(
    cond=branches,
    while_loop=loop,
    scan=lambda x, w: scan(lambda carry, row: ((carry + row).sin(), carry * row), w, x),
    map=lambda x, w: map_rows(lambda row, w: (row * w).cos(), x, w),
    region=lambda x, w: block(block(x, w) + x, w),
)
def test_the_bodies_of_control_flow_are_fused(compiled, unfused, device, f, mode):
    fast, trains = compiled(f, dynamic=mode == "dynamic"), mode == "training"
    reference = torch.compile(lambda x, w: f(x, w), backend="aot_eager")
    for rows in (5, 6, 3) if mode == "dynamic" else (5, 5, 5):
        compare(
            fast,
            reference,
            lambda n=rows: (randn(device, n, 4, grad=trains), randn(device, 4, grad=trains)),
        )
    assert unfused <= {"_local_scalar_dense"}


@torch.compiler.nested_compile_region
def caching_block(cache, x):
    cache[:2] = x.sin()
    return x + cache.sum(0)


def caching_branches(cache, x):
    def if_true(cache, x):
        cache[1, :2] = x.sin()
        return x.cos()

    return torch.cond(x[0, 0] > 0, if_true, lambda cache, x: x * 2, (cache, x)) + cache[1, 0]


def caching_loop(cache, x):
    def body(i, x):
        cache.index_copy_(0, i[None], x.sum(0).expand(1, 5, 4))
        return i + 1, x.sin()

    start = torch.zeros((), dtype=torch.int64, device=x.device)
    return while_loop(lambda i, x: i < 2, body, (start, x))[1] + cache[1, 0]


@pytest.mark.skipif(torch.__version__ < "2.13", reason="a body may not change its operands")
@cases(
    region=lambda cache, x: caching_block(cache[2], caching_block(cache[0], x)),
    cond=caching_branches,
    while_loop=caching_loop,
)
def test_a_body_may_change_an_input(compiled, unfused, device, f):
    fast = compiled(f)
    for sign in (-1, 1):
        with torch.no_grad():
            compare(fast, f, lambda s=sign: (randn(device, 3, 5, 4), randn(device, 2, 4).abs() * s))
    assert not unfused


def test_a_loop_may_count_with_an_int(compiled, unfused, device):
    def f(x):
        return while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x.sin() * i + 1), (-2, x))[1]

    x = want = randn(device, 4)
    for i in range(-2, 2):
        want = want.sin() * i + 1
    assert_close(compiled(f)(x), want)
    assert not unfused


def test_a_region_is_compiled_once_and_stored_with_its_graph(restarted, translations, device):  # noqa: F811
    def f(x, w):
        for _ in range(4):
            x = block(x, w)
        return x

    for expected in (2, 0):
        compare(restarted(f), f, lambda: (randn(device, 5, 4), randn(device, 4)))
        assert len(translations) == expected


def test_a_graph_with_stages_is_stored(restarted, translations, device):  # noqa: F811
    def f(x):
        return x[x > 0].sin().sum()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for is_loaded in (False, True):
            compare(restarted(f), f, lambda: (randn(device, 9, grad=True),))
            assert bool(translations) != is_loaded


def test_stages_and_regions_are_replayed(graphed, events, device):  # noqa: F811
    def f(cache, x):
        return block(layers(cache, x), x[0])

    fast, ours = graphed(f), randn(device, 3, 5, 4)
    theirs = ours.clone()
    for _ in range(4):
        x = randn(device, 2, 4)
        assert_close((fast(ours, x), ours), (f(theirs, x), theirs), rtol=1e-4, atol=1e-4)
    assert events == {"captures": 1, "replays": 3}


# Writes with gaps


def write_with_gaps(x, y):
    x[:, ::2] = y
    x[..., :3] += y
    x[1:, 1:4][0] = 2
    x[:, 1::2][1:, :2].mul_(y[1:, 1:])
    return x * 2


@cases(
    input=lambda x, y: write_with_gaps(x, y.detach()),
    view_of_input=lambda x, y: write_with_gaps(x[1:], y[1:].detach()),
    intermediate=lambda x, y: write_with_gaps(x.sin(), y),
    view_of_intermediate=lambda x, y: write_with_gaps(x.repeat(1, 2)[:, 1:7], y) @ x.t().clone(),
)
def test_writes_with_gaps_are_fused(compiled, unfused, device, f):
    # The second call has other strides, which Dynamo then makes symbolic.
    fast = compiled(f)
    compare(fast, f, lambda: (randn(device, 4, 6), randn(device, 4, 3, grad=True)))
    compare(fast, f, lambda: (randn(device, 4, 9)[:, 1:7], randn(device, 4, 3, grad=True)))
    assert unfused <= {"mm"}


def test_a_result_keeps_its_gaps(compiled, device):
    def f(x, y):
        z = x[:, :3].select_scatter(y, 0, 1)
        return z, z.as_strided((2, 2), (6, 2)) * 2, x[:, 3:].select_scatter(y, 0, 2) @ y

    compare(compiled(f), f, lambda: (randn(device, 4, 6), randn(device, 3)))


def into_complex_pairs(x):
    y = x.contiguous().view(4, 2, 2) * 2
    put(torch.view_as_complex(y)[1:], x[:2, :2])
    return y


def into_a_changed_transpose(x):
    x.index_add_(0, torch.tensor([0], device=x.device), x[:1] * 1)
    put(x.t()[1:], x[:2] * 2)
    return x.sum(0)


@pytest.mark.parametrize("f", [into_complex_pairs, into_a_changed_transpose])
def test_a_mutating_op_gets_a_view_that_strides_do_not_describe(compiled, device, f):
    compare(compiled(f), f, lambda: [randn(device, 4, 4).t()])
