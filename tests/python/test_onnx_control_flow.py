"""Branches, loops, functions, recurrent networks, and sizes that depend on data."""

import concurrent.futures

import fusewright
import numpy as np
import pytest
from conftest import cli
from onnx_models import (
    Constant,
    assert_as_onnx_runtime,
    assert_same,
    floats,
    integers,
    kernel_lookups,
    load,
    one_op,
    parsed,
    run,
    run_onnx_runtime,
)

import onnx

BRANCHES = """f (float[n] x) => (float[] y) <float zero = {0}> {
  total = ReduceSum<keepdims = 0>(x)
  is_positive = Greater(total, zero)
  doubled = Add(x, x)
  [choice] picked = If(is_positive) <
    then_branch = a () => (float[] t) { t = Concat<axis = 0>(doubled, x) },
    else_branch = b () => (float[] e) { e = Mul(x, total) }>
  y = Neg(picked) }"""
POSITIVES = """f (float[n] x) => (float[] y) <float zero = {0}> {
  mask = Greater(x, zero)
  found = NonZero(mask)
  places = Transpose(found)
  picked = GatherND(x, places)
  y = Exp(picked) }"""
COUNTED_LOOP = """f (float[n] x, int64 count) => (float[] last, float[] all) {
  last, all = Loop(count, , x) <
    body = b (int64 i, bool go, float[] v) => (bool on, float[] w, float[] s) {
    on = Identity(go)
    step = Cast<to = 1>(i)
    scaled = Mul(x, step)
    w = Add(v, scaled)
    s = Mul(w, x) }> }"""


def test_each_call_takes_its_own_branch_and_the_branches_differ_in_shape():
    calls = [{"x": np.float32(x)} for x in ([1, 2], [-1, -2], [3, 1, 1], [-3], [])]
    assert_as_onnx_runtime(parsed(BRANCHES), *calls)


def test_a_branch_that_no_call_takes_may_be_invalid():
    graph = """f (float[4] x, bool c) => (float[] y) <int64[1] five = {5}> {
      y = If(c) <then_branch = a () => (float[] t) { t = Neg(x) },
                 else_branch = b () => (float[] e) { [bad] e = Reshape(x, five) }> }"""
    model, x = load(parsed(graph)), floats(4)
    assert_same(run(model, {"x": x, "c": True}), [-x])
    with pytest.raises(fusewright.UserError, match=r"node 'bad' \(Reshape\) in node 0"):
        run(model, {"x": x, "c": False})


def with_positives(count):
    return {"x": np.float32([1] * count + [-1] * (40 - count)) * np.abs(floats(40))}


def test_a_count_that_depends_on_data_needs_no_new_plan_for_each_value():
    model = assert_as_onnx_runtime(parsed(POSITIVES), *map(with_positives, [0, 1, 2, 40, 19]))
    before = kernel_lookups()
    for inputs in map(with_positives, [21, 23, 27]):
        assert_same(run(model, inputs), run_onnx_runtime(parsed(POSITIVES), inputs))
    assert kernel_lookups() == before


def test_a_length_that_is_summed_from_a_mask_needs_no_new_plan_for_each_value():
    graph = """f (float[40] x, int64[40] mask) => (float[] y) <int64[1] start = {0}> {
      length = ReduceSum(mask)
      kept = Slice(x, start, length)
      y = Exp(kept) }"""
    calls = [{"x": floats(40), "mask": np.int64(np.arange(40) < n)} for n in (0, 1, 17, 19, 29)]
    model = assert_as_onnx_runtime(parsed(graph), *calls[:3])
    before = kernel_lookups()
    assert [len(run(model, inputs)[0]) for inputs in calls[3:]] == [19, 29]
    assert kernel_lookups() == before


def test_two_counts_that_are_equal_in_one_call_may_differ_in_the_next():
    graph = """f (bool[9] a, bool[9] b) => (int64[] y) {
      p = NonZero(a)  q = NonZero(b)  y = Concat<axis = 1>(p, q) }"""
    masks = [(3, 3), (3, 5), (5, 5), (0, 4), (1, 1)]
    calls = [{"a": np.arange(9) < a, "b": np.arange(9) >= 9 - b} for a, b in masks]
    assert_as_onnx_runtime(parsed(graph), *calls)


def test_threads_share_a_model_whose_stages_are_still_being_imported():
    model, calls = load(parsed(POSITIVES)), [with_positives(n % 9) for n in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for inputs, got in zip(calls, pool.map(lambda x: run(model, x), calls), strict=True):
            assert_same(got, [np.exp(inputs["x"][inputs["x"] > 0])])


def test_a_loop_runs_as_often_as_its_call_says():
    calls = [{"x": floats(n), "count": np.int64(count)} for n, count in [(3, 1), (3, 50), (7, 4)]]
    model = assert_as_onnx_runtime(parsed(COUNTED_LOOP), *calls)
    last, every = run(model, {"x": floats(3), "count": np.int64(0)})
    assert_same([last, every], [floats(3), floats(0, 3)])


def test_a_while_loop_ends_on_its_data_and_its_value_may_grow():
    graph = """f (float[n] x) => (float[] y) <float limit = {100}, bool yes = {1}> {
      y = Loop("", yes, x) <body = b (int64 i, bool go, float[] v) => (bool on, float[] w) {
        twice = Add(v, v)
        w = Concat<axis = 0>(twice, x)
        top = ReduceMax<keepdims = 0>(w)
        on = Less(top, limit) }> }"""
    assert_as_onnx_runtime(parsed(graph), {"x": np.float32([1, 2])}, {"x": np.float32([60])})


def test_loops_and_branches_nest_and_capture_from_two_levels_up():
    graph = """f (float[2] x, int64 count) => (float[] y) <int64 two = {2}, int64 zero = {0}> {
      y = Loop(count, "", x) <body = outer (int64 i, bool go, float[] v) => (bool on, float[] w) {
        on = Identity(go)
        w = Loop(i, "", v) <body = inner (int64 j, bool g, float[] a) => (bool o, float[] b) {
          o = Identity(g)
          rest = Mod(j, two)
          is_even = Equal(rest, zero)
          b = If(is_even) <then_branch = p () => (float[] t) { t = Add(a, x) },
                           else_branch = q () => (float[] e) { e = Sub(v, a) }> }> }> }"""
    assert_as_onnx_runtime(parsed(graph), {"x": floats(2), "count": np.int64(5)})


@pytest.mark.parametrize("length", ["3", "n"])
def test_a_scan_follows_its_axes_and_directions(length):
    graph = f"""f (float[2] start, float[2, {length}] a, float[{length}, 2] b)
      => (float[] end, float[] y) {{
      end, y = Scan(start, a, b) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
        scan_input_directions = [1, 0], scan_output_axes = [1], scan_output_directions = [1],
        body = s (float[2] state, float[2] p, float[2] q) => (float[2] next, float[2] out) {{
          product = Mul(state, p)
          next = Add(product, q)
          out = Sub(next, start) }}> }}"""
    inputs = {"start": floats(2), "a": floats(2, 3), "b": floats(3, 2)}
    model = assert_as_onnx_runtime(parsed(graph), inputs)
    # A short scan of a known length is unrolled.
    assert (len(fusewright.explain(model, inputs).graphs) == 1) == (length == "3")


def test_a_loop_builds_a_sequence():
    graph = """f (float[n, 2] x) => (float[] y) {
      rows = SplitToSequence(x)
      count = SequenceLength(rows)
      empty = SequenceEmpty()
      all = Loop(count, "", empty) <
        body = b (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {
        on = Identity(go)
        row = SequenceAt(rows, i)
        both = Concat<axis = 0>(row, row)
        t = SequenceInsert(s, both) }>
      fewer = SequenceErase(all)
      y = ConcatFromSequence<axis = 0>(fewer) }"""
    assert_as_onnx_runtime(parsed(graph), {"x": floats(3, 2)}, {"x": floats(2, 2)})


def test_functions_take_attributes_defaults_and_other_functions():
    model = parsed("""f (float[n] x) => (float[] y, float[] z) {
      y = local.Twice<slope = 0.5>(x)
      z = local.Leak(x) }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (a) => (b) {
      x = local.Leak<slope: float = @slope>(a)
      b = local.Leak<slope: float = @slope>(x) }""")
    x = np.float32([-8, 2])
    assert [y.tolist() for y in run(load(model), {"x": x})] == [[-2, 2], [-2, 2]]
    assert_as_onnx_runtime(model, {"x": x})


def test_a_function_that_calls_itself_is_refused():
    model = parsed("""f (float[n] x) => (float[] y) { y = local.F(x) }
    <domain: "local", opset_import: ["": 21, "local": 1]> F (a) => (b) { b = local.F(a) }""")
    with pytest.raises(fusewright.UserError, match="nest more than 32 deep"):
        load(model)


def test_a_missing_op_in_a_subgraph_is_listed_when_the_model_is_loaded():
    with pytest.raises(fusewright.UserError, match="the op Det, in node 0 in node 'choice'"):
        load(parsed(BRANCHES.replace("Mul(x, total)", "Det(x)")))


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {"linear_before_reset": 0, "clip": 0.5}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
        (
            "LSTM",
            4,
            {
                "activations": ["HardSigmoid", "Tanh", "LeakyRelu"] * 2,
                "activation_alpha": [0.3, 0.1, 0.2, 0.4],
                "activation_beta": [0.4, 0.6],
            },
        ),
    ],
)
def test_recurrent_ops_in_both_directions_over_sequences_of_their_own_lengths(
    op, gates, attributes
):
    steps, size = 35, 5
    weights = [
        floats(2, gates * size, 4),
        floats(2, gates * size, size),
        floats(2, 2 * gates * size),
    ]
    operands = [floats(steps, 3, 4), *(Constant(w / 3) for w in weights), np.int32([35, 1, 20])]
    operands.append(floats(2, 3, size))
    if op == "LSTM":
        operands += [floats(2, 3, size, seed=1), Constant(floats(2, 3 * size) / 3)]
    options = {"direction": "bidirectional", "hidden_size": size, **attributes}
    assert_as_onnx_runtime(*one_op(op, *operands, outputs=2 + (op == "LSTM"), **options))


def test_a_quantized_lstm():
    weights = [Constant(integers(np.int8, 1, rows, 20, low=-63, high=63)) for rows in (4, 5)]
    parameters = [Constant(np.float32([0.01])), Constant(np.int8([0]))] * 2
    operands = [floats(3, 2, 4), *weights, Constant(floats(1, 40)), *[None] * 4, *parameters]
    model, inputs = one_op("com.microsoft.DynamicQuantizeLSTM", *operands, outputs=3, hidden_size=5)
    assert_as_onnx_runtime(model, inputs, tolerance=1e-3)


def test_suppression_among_many_boxes_of_several_classes():
    limits = np.int64([20]), np.float32([0.3]), np.float32([-0.5])
    assert_as_onnx_runtime(
        *one_op("NonMaxSuppression", floats(2, 90, 4), floats(2, 3, 90), *limits)
    )


def test_the_command_line_runs_checks_and_explains_each_fusion_and_bundles_none(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(parsed(BRANCHES), path)
    result = cli("run", path, "--input", "x=2", "--size", "n=3", "--check", "--output", tmp_path)
    assert "check passed" in result.stdout, result.stderr
    assert np.load(tmp_path / "y.npy").tolist() == [-4, -4, -4, -2, -2, -2]
    assert "# fusion 2 of 2" in cli("explain", path, "--size", "n=3").stdout
    refused = cli("compile", path, "--emit", "bundle", "--size", "n=3", "-o", tmp_path / "b")
    assert "the first ends at node 'choice' (If)" in refused.stderr


def test_random_ops_follow_the_seed_and_differ_from_trip_to_trip():
    graph = """f (int64 count) => (float[] y) {
      y = Loop(count, "") <body = b (int64 i, bool go) => (bool on, float[] s) {
        on = Identity(go)
        s = RandomNormal<shape = [4000], mean = 3.0, scale = 2.0>() }> }"""
    model, inputs = load(parsed(graph)), {"count": np.int64(2)}
    [y] = run(model, inputs, seed=1)
    np.testing.assert_array_equal(y, run(model, inputs, seed=1)[0])
    assert not np.array_equal(*(run(model, inputs)[0] for _ in range(2)))
    assert abs(np.corrcoef(y)[0, 1]) < 0.1
    np.testing.assert_allclose([y.mean(), y.std()], [3, 2], atol=0.1)


@pytest.mark.parametrize(
    ("op", "x", "attributes", "mean"),
    [
        ("RandomUniformLike", np.zeros(9000, np.float32), {"low": 2.0, "high": 3.0}, 2.5),
        ("Bernoulli", np.full(9000, 0.2, np.float32), {}, 0.2),
        ("Multinomial", np.log(np.float32([[1, 2, 7]])), {"sample_size": 9000}, 1.6),
    ],
)
def test_a_random_op_on_a_constant_has_its_distribution_and_is_not_folded(op, x, attributes, mean):
    model = load(one_op(op, Constant(x), **attributes)[0])
    first, second = (run(model, {}, seed=seed)[0] for seed in (1, 2))
    assert not np.array_equal(first, second)
    assert abs(first.mean() - mean) < 0.03


@pytest.mark.parametrize("length", [4, -1])
def test_a_sequence_length_outside_the_steps_is_refused(length):
    weights = Constant(floats(1, 5, 4)), Constant(floats(1, 5, 5))
    operands = floats(3, 1, 4), *weights, None, np.int32([length])
    model, inputs = one_op("RNN", *operands, hidden_size=5)
    with pytest.raises(fusewright.UserError, match=r"\(RNN\): each length in 'x4' must be"):
        load(model).run(inputs)
