"""Scatters that accumulate, against eager PyTorch."""

import fusewright
import pytest
import torch
import torch.nn.functional as F
from fusewright import ops
from fusewright._torch.lowerings import products
from test_lowerings import left, with_gradient  # noqa: F401
from torch.testing import assert_close


def skewed(targets, shape, device):
    """Target 0 gets most elements, and the last few get none."""
    return (torch.rand(shape) ** 6 * (targets - 3)).long().to(device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "amax", "amin"])
@pytest.mark.parametrize(("columns", "include_self"), [(3, True), (40, False)])
def test_each_reduction_rounds_once(device, dtype, reduce, columns, include_self):
    high = 2 if reduce == "prod" else 9
    x, source = (torch.randint(-1, high, (n, columns), device=device).to(dtype) for n in (20, 100))
    index = skewed(20, (100,), device)
    got = fusewright.jit(lambda x, i, s: ops.index_reduce(x, 0, i, s, reduce, include_self))
    wide = torch.float32 if dtype.is_floating_point else dtype
    x_wide, source_wide = (y.to("cpu", wide) for y in (x, source))
    expanded = index.cpu()[:, None].expand_as(source)
    want = x_wide.scatter_reduce(0, expanded, source_wide, reduce, include_self=include_self)
    assert_close(got(x, index, source).cpu(), want.to(dtype), rtol=0, atol=0)


@pytest.mark.parametrize("columns", [1, 64])
def test_a_sum_has_the_same_bits_every_time(device, columns):
    source, index = torch.randn(30000, columns, device=device), skewed(50, (30000,), device)
    f = fusewright.jit(lambda i, s: ops.index_reduce(ops.full([50, columns], 0, ops.f32), 0, i, s))
    first = f(index, source)
    want = source.new_zeros(50, columns).double().index_add(0, index, source.double())
    assert_close(first.double(), want, atol=1e-2, rtol=1e-4)
    threads = torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert torch.equal(f(index, source), first)
    finally:
        torch.set_num_threads(threads)


def message_passing(x, senders, receivers, weights):
    return torch.zeros_like(x).index_add(0, receivers, x[senders] * weights).relu()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_graph_network_trains(compiled, device, left, dynamic):  # noqa: F811
    fast = compiled(message_passing, dynamic=dynamic)
    for nodes, edges in [(30, 500), (41, 77)][: 1 + dynamic]:
        x, weights = torch.randn(nodes, 48, device=device), torch.rand(edges, 1, device=device)
        graph = skewed(nodes, (edges,), device), skewed(nodes, (edges,), device), weights
        got, want = (
            with_gradient(lambda x, f=f, graph=graph: f(x, *graph), x.double())
            for f in (fast, message_passing)
        )
        assert_close(got, want)
    assert not left()


@pytest.mark.parametrize("options", [{"padding_idx": 0}, {"scale_grad_by_freq": True}])
def test_an_embedding_trains(compiled, device, left, options):  # noqa: F811
    ids = skewed(90, (40, 80), device)
    table = torch.randn(90, 32, device=device, dtype=torch.float64)

    def f(table):
        return F.embedding(ids, table, **options)

    assert_close(with_gradient(compiled(f), table), with_gradient(f, table))
    assert not left()


def test_a_put_accumulates_along_several_axes(compiled, device):
    def f(x, rows, columns):
        return x.index_put((rows, columns), torch.ones((), dtype=x.dtype, device=device), True)

    x = torch.zeros(5, 7, dtype=torch.int64, device=device)
    rows, columns = (torch.randint(-n, n, (3000,), device=device) for n in x.shape)
    assert_close(compiled(f)(x, rows, columns), f(x, rows, columns))


def test_histc_counts_both_ends_and_nothing_outside(compiled, device):
    def f(x):
        return x.histc(37, -1.1, 2.3)

    x = torch.randn(100000, device=device)
    x[:4] = torch.tensor([-1.1, 2.3, torch.nan, torch.inf])
    assert_close(compiled(f)(x), f(x))


def test_histc_finds_its_own_range(compiled, device, left):  # noqa: F811
    def f(x):
        return x.histc(10)

    fast, x = compiled(f), torch.randn(5000, device=device)
    for elements in (x, torch.full_like(x, 3)):
        assert_close(fast(elements), f(elements))
    assert fast(torch.full_like(x, 1e30))[5] == 5000
    assert not left()


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_histc_needs_a_finite_range(compiled, bad):
    with pytest.raises(RuntimeError, match="is not finite"):
        compiled(lambda x: x.histc(10))(torch.tensor([1, bad, 2]))


def doubled_counts(ids, weights, least):
    return torch.bincount(ids, weights, minlength=least) * 2


@pytest.mark.parametrize("weighted", [None, torch.float32, torch.int32])
@pytest.mark.parametrize(("dtype", "least"), [(torch.int64, 0), (torch.uint8, 40)])
def test_bincount_has_as_many_bins_as_its_ids_need(compiled, device, left, weighted, dtype, least):  # noqa: F811
    fast = compiled(doubled_counts)
    for high in (4, 100, 20):
        ids = skewed(high, (3000,), device).to(dtype)
        weights = weighted and torch.randint(-9, 9, (3000,), device=device).to(weighted)
        assert_close(fast(ids, weights, least), doubled_counts(ids, weights, least))
    assert not [op for op in left() if "bincount" in op or "amax" in op]


def test_weighted_bincount_refuses_negative_ids(compiled):
    fast = compiled(lambda ids, weights: ids.bincount(weights))
    with pytest.raises((RuntimeError, IndexError), match="negative|out of range"):
        fast(torch.tensor([2, -1]), torch.ones(2))


@pytest.mark.parametrize("op", [torch.histc, lambda x: x.sort().values])
def test_a_gpu_leaves_huge_counts_and_sorts(compiled, device, left, monkeypatch, op):  # noqa: F811
    monkeypatch.setattr(products, "is_on_gpu", lambda x: True)
    x = torch.randn(1 << 21, device=device)
    assert_close(compiled(op)(x), op(x))
    assert len(left()) == 1


@pytest.mark.parametrize("least", [0, 3])
def test_bincount_takes_no_ids_and_refuses_negative_ones(compiled, least):
    fast = compiled(lambda ids: ids[ids < 9].bincount(minlength=least))
    assert fast(torch.tensor([9, 9])).tolist() == [0] * least
    for ids in ([2, -1], [-1, -5]):
        with pytest.raises(RuntimeError, match="bincount must not be negative"):
            fast(torch.tensor(ids))


@pytest.mark.parametrize("columns", [1, 64])
def test_an_index_out_of_range_is_named(columns):
    f = fusewright.jit(lambda x, receivers: ops.index_reduce(x, 0, receivers, 1))
    with pytest.raises(IndexError, match="an index in 'receivers' is out of range for axis 0"):
        f(torch.zeros(4, columns), torch.tensor([0, 4]))


@pytest.mark.parametrize("columns", [3, 48])
@pytest.mark.parametrize(
    "options",
    [
        {"mode": "sum"},
        {"mode": "mean", "include_last_offset": True},
        {"mode": "mean", "padding_idx": 0},
        {"mode": "max"},
        {"mode": "max", "padding_idx": 0, "include_last_offset": True},
        {"mode": "sum", "per_sample_weights": True, "padding_idx": 1},
    ],
)
def test_bags_of_embeddings_train(compiled, device, left, columns, options):  # noqa: F811
    ids = skewed(900, (700,), device)
    offsets = torch.tensor([0, 0, 1, 5, 5, 600, 700], device=device)

    def f(table):
        weights = table[:700, 0] if "per_sample_weights" in options else None
        return F.embedding_bag(ids, table, offsets, **options | {"per_sample_weights": weights})

    table = torch.randn(900, columns, device=device, dtype=torch.float64)
    assert_close(with_gradient(compiled(f), table), with_gradient(f, table))
    with torch.no_grad():
        assert_close(compiled(f)(table.float()), f(table).float(), atol=1e-3, rtol=1e-4)
    assert not left()


@pytest.mark.parametrize("columns", [3, 48])
def test_the_maximum_of_a_bag_has_eagers_ties_and_nans(compiled, device, left, columns):  # noqa: F811
    choices = torch.tensor([torch.nan, -torch.inf, torch.inf, 1, 1, 2], device=device)
    table = choices[torch.randint(6, (12, columns))].requires_grad_()
    ids = torch.randint(12, (90,), device=device)
    offsets = torch.randint(90, (30,), device=device).sort().values
    offsets[0] = 0

    def f(table):
        return F.embedding_bag(ids, table, offsets, mode="max", padding_idx=3)

    got, want = compiled(f)(table), f(table)
    assert_close(got, want, equal_nan=True)
    grad = torch.randn_like(want)
    assert_close(*(torch.autograd.grad(y, table, grad) for y in (got, want)))
    assert not left()


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("option", ["sparse", "scale_grad_by_freq"])
def test_pytorch_can_take_the_gradient_of_generated_bags(compiled, device, mode, option):
    ids, offsets = skewed(9, (40,), device), torch.tensor([0, 3, 3, 30], device=device)
    table = torch.randn(9, 32, device=device, requires_grad=True)

    def f(table):
        return F.embedding_bag(ids, table, offsets, mode=mode, **{option: True}).sin().sum()

    got, want = (torch.autograd.grad(g(table), table)[0].to_dense() for g in (compiled(f), f))
    assert_close(got, want, atol=1e-4, rtol=1e-4)


def mean_of_bags(ids, table, offsets):
    """PyTorch 2.10 does not trace one of its own functions if that is all that is compiled."""
    return F.embedding_bag(ids, table, offsets)


@pytest.mark.parametrize(("count", "offsets"), [(0, [0, 0]), (1, [0]), (5, [0]), (5, [0, 2])])
def test_few_ids_and_bags_work(compiled, device, left, count, offsets):  # noqa: F811
    ids, table = torch.arange(count, device=device), torch.randn(9, 32, device=device)
    arguments = ids, table, torch.tensor(offsets, device=device)
    assert_close(compiled(mean_of_bags)(*arguments), F.embedding_bag(*arguments))
    assert not left()


@pytest.mark.parametrize("offsets", [[1, 2, 3], [0, 3, 2], [0, 1, 5]])
def test_bad_offsets_of_bags_are_named(compiled, offsets):
    with pytest.raises(RuntimeError, match="offsets of embedding_bag must rise from 0"):
        compiled(mean_of_bags)(torch.arange(4), torch.ones(4, 2), torch.tensor(offsets))


def test_single_floats_are_added_with_little_rounding(compiled, device, left):  # noqa: F811
    def f(index, terms):
        return terms.new_zeros(5000).scatter_add(0, index, terms)

    index = torch.randint(5000, (40000,), device=device)
    scales = 10.0 ** torch.randint(-30, 30, (5000,), device=device)
    terms = torch.randn(40000, device=device) * scales[index]
    got, want = compiled(f)(index, terms), f(index, terms.double())
    assert_close(got.double() / scales, want / scales, atol=1e-5, rtol=1e-6)
    assert not left()


@pytest.mark.parametrize("rows", [50, 40000])
def test_an_input_accumulates_in_place(compiled, device, left, rows):  # noqa: F811
    def f(table, ids, steps):
        table.index_add_(0, ids, steps, alpha=-2)

    got = torch.randn(rows, 32, device=device, dtype=torch.float64)
    want, ids = got.clone(), skewed(rows, (300,), device)
    steps = torch.randn(300, 32, device=device, dtype=torch.float64)
    compiled(f)(got, ids, steps)
    f(want, ids, steps)
    assert_close(got, want)
    assert not left()
