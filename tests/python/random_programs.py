"""Makes a PyTorch program from a seed, with the arguments of several calls.

A program is Python text, which grows by one statement at a time. A statement stays only if eager
runs it in every call, and its result is defined. A compiler may round an inexact op differently, so
such a result is only moved afterwards, and has a bound on its error. All others must be equal.
"""

import contextlib
import enum
import math
import random
import re
import string
from dataclasses import dataclass, field, replace

import torch
import torch.nn.functional as F

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
NUMBERS = [0, 1, 2, 3, -1, -2, 7, 300, 70000, 0.5, -1.5, 2.0, 0.1, 1e-3, 2.5, True]
MAX_ELEMENTS = 20_000


class Kind(enum.Enum):
    MOVE = "takes inexact operands too, since it adds nothing to their error"
    EXACT = "has one right result"
    ARITHMETIC = "is exact if its operands fit the result's dtype"
    SUM = "is exact if no partial sum is rounded"
    INEXACT = "may differ by rounding"


def rules(kind, text):
    return [(kind, rule.strip()) for rule in re.split(r"\n| \|\| ", text) if rule.strip()]


# Each field is a method of Chooser. {x} is the main operand, and the same throughout a rule.
VIEWS = rules(
    Kind.MOVE,
    """
    {x}.transpose({axis}, {other_axis}) || {x}.permute({order}) || {x}.movedim({axis}, {other_axis})
    {x}[{subscript}] || {x}[{subscript}] || {x}[{subscript}] || {x}.select({axis}, {position})
    {x}.unsqueeze({axis}) || {x}.squeeze({axis}) || {x}.flatten() || {x}.flatten({axis})
    {x}.reshape(-1, {extent}) || {x}.view({extent}, -1) || {x}.unflatten({axis}, (-1, 2))
    {x}.expand(2, *{x}.shape) || {x}.expand_as({y}) || {x}.diagonal({small}, {axis}, {other_axis})
    {x}.narrow({axis}, {position}, 1) || {x}.chunk(2, {axis})[-1] || {x}.split(2, {axis})[0]
    {x}.unfold({axis}, 2, {step}) || {x}.detach() || {x}.contiguous() || {x}.view_as({y})
    """,
)
MOVES = rules(
    Kind.MOVE,
    """
    {x}.clone() || {x}.to({dtype}) || {x}.to({dtype}) || {x}.type_as({y}) || -{x} || {x}.abs()
    {x}.flip({axis}) || {x}.roll({small}, {axis}) || {x}.repeat({repeats}) || {x}.tril({small})
    torch.cat([{x}, {y}], {axis}) || torch.cat([{x}, {x}[:1], {y}])
    torch.stack([{x}, {y}], {axis})
    F.pad({x}, ({small}, {small}), value={step}) || F.pad({x}, (1, 1), {pad_mode})
    torch.where({mask}, {x}, {operand}) || {x}.masked_fill({mask}, {small})
    {x}.index_select({axis}, {indices}) || {x}[{indices}] || {x}[..., {indices} - 1]
    {x}.gather({axis}, torch.zeros_like({x}, dtype=torch.int64))
    {x}.select_scatter({y}, {axis}, {position}) || {x}.slice_scatter({x}[1:] * 2, 0, None, -1)
    {x}.index_fill({axis}, {indices}, {small}) || {x}.repeat_interleave(2, {axis})
    """,
)
COMPUTATIONS = [
    *rules(
        Kind.ARITHMETIC,
        """
        {x} + {operand} || {x} - {operand} || {x} * {operand} || {operand} * {x} || {x} + {y}
        {operand} - {x} || {x} * {y} || {x} / {y} || {x} * {x} || {x} / 4
        """,
    ),
    *rules(
        Kind.EXACT,
        """
        {x} {comparison} {operand} || {x} {comparison} {operand} || {x} {bitwise} {operand} || ~{x}
        torch.maximum({x}, {y}) || torch.minimum({x}, {y}) || {x}.clamp({small}, {number})
        {x}.clamp(min={y}) || {x}.relu() || {x}.sign() || {x}.floor() || {x}.round() || {x}.trunc()
        {x} // {divisor} || {x} % {divisor} || {x}.fmod({divisor}) || {x}.int() // {y}.long()
        {x}.div({divisor}, rounding_mode="trunc") || {x}.long() % {y}.to(torch.int16)
        {x} << {step} || {x} >> {step} || torch.logical_and({x}, {y}) || {x}.logical_not()
        {x}.amax({axes}) || {x}.amin({axes}) || {x}.max() || {x}.argmax({axis}) || {x}.argmin()
        {x}.min({axis}).indices || {x}.any({axes}) || {x}.all() || {x}.count_nonzero({axis})
        {x}.long().view(torch.uint8) || {x}.view(torch.uint8).view({x}.dtype)
        {x}.sort({axis}).values || {x}.topk(1, {axis}).values
        {x}.contiguous().nanmedian({axis}).values
        {x}.cummax({axis}).values || {x}.long().prod({axis})
        torch.zeros_like({x}) || torch.full_like({x}, {small}) || {x}.new_ones({extent}, 1)
        torch.arange({extent}, device={x}.device) || torch.tensor({number}, device={x}.device)
        """,
    ),
    *rules(
        Kind.SUM,
        """
        {x}.sum() || {x}.sum({axes}) || {x}.sum({axes}) || {x}.sum({axis}, dtype={dtype})
        {x}.cumsum({axis}) || {x}.add({y}, alpha=2)
        """,
    ),
    *rules(
        Kind.INEXACT,
        """
        {x}.exp() || {x}.sin() || {x}.tanh() || {x}.sigmoid() || {x}.abs().sqrt() || F.gelu({x})
        {x} / {operand} || {number} / {x} || {x} ** {step} || 2 ** {x} || {x}.mean({axes})
        {x}.softmax({axis}) || {x}.log_softmax({axis}) || {x}.logsumexp({axis}) || {x}.var({axis})
        {x} @ {x}.mT || {x}.lerp({y}, 0.25) || {x}.norm(dim={axis}) || F.avg_pool1d({x}, 2)
        """,
    ),
]
UPDATES = [
    *rules(Kind.ARITHMETIC, "{x}.add_({source}) || {x}.mul_({source}) || {x}.sub_({source})"),
    *rules(
        Kind.MOVE,
        """
        {x}.copy_({copy}) || {x}[{subscript}].copy_({copy}) || {x}.neg_() || {x}.zero_()
        {x}.__setitem__(({slices},), {source}) || {x}[{subscript}].fill_({small})
        {x}.masked_fill_({mask}.clone(), {small}) || {x}.index_fill_({axis}, {indices}, {small})
        {x}.index_copy_({axis}, {indices}, {x}.index_select({axis}, {indices}).flip({axis}))
        {x}.__setitem__({indices}, {source}) || {x}.copy_({x}.flip({axis}))
        """,
    ),
    *rules(
        Kind.EXACT,
        """
        {x}.relu_() || {x}.clamp_({small}, 3) || {x}.floor_divide_({divisor}) || {x}.gt_({source})
        """,
    ),
]


class Undefined(Exception):
    """The statement has no one right result."""


@dataclass(frozen=True)
class Statement:
    name: str
    kind: Kind
    text: str
    updates: bool

    def operands(self):
        return re.findall(r"\b[xv]\d+\b", self.text)


@dataclass(frozen=True)
class Input:
    """Its memory has the extents `axes`, and the argument is the view `layout` of that."""

    dtype: torch.dtype
    axes: tuple
    layout: str
    requires_grad: bool


@dataclass
class Program:
    seed: int
    inputs: list
    # For each call, the named sizes and the Python numbers `k` and `s`.
    calls: list
    dynamic: bool | None
    default_dtype: torch.dtype
    statements: list = field(default_factory=list)
    results: list = field(default_factory=list)

    def source(self):
        names = [f"x{i}" for i in range(len(self.inputs))]
        lines = [x.text if x.updates else f"{x.name} = {x.text}" for x in self.statements]
        body = "".join(f"    {line}\n" for line in [*lines, f"return [{', '.join(self.results)}]"])
        return f"def program({', '.join(names)}, k, s):\n{body}"

    def function(self):
        scope = {"torch": torch, "F": F}
        exec(compile(self.source(), f"<program {self.seed}>", "exec"), scope)
        return scope["program"]

    def arguments(self, call, device):
        """Fresh tensors of small multiples of a quarter, and then the numbers."""
        generator = torch.Generator().manual_seed(self.seed)
        tensors = []
        for x in self.inputs:
            shape = [call.get(axis, axis) for axis in x.axes]
            values = torch.randint(-12, 13, shape, generator=generator)
            values = values / 4 if x.dtype.is_floating_point else values // 3
            view = eval(x.layout, {"x": values.to(device, x.dtype)})
            tensors.append(view.detach().requires_grad_(x.requires_grad))
        return [*tensors, call["k"], call["s"]]

    def __str__(self):
        settings = f"seed {self.seed}, dynamic={self.dynamic}, default {self.default_dtype}"
        comments = "".join(f"# {x}\n" for x in [settings, *self.inputs, *self.calls])
        return comments + self.source()


@contextlib.contextmanager
def default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def magnitude(x):
    return float(x.detach().double().abs().max()) if x.numel() else 0.0


def rounding(dtype):
    """A few units in the last place."""
    return torch.finfo(dtype).eps * (2 if dtype.itemsize == 2 else 32)


def memory_of(x):
    return x.untyped_storage()._cdata


def overlaps_itself(x):
    offsets = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return offsets.unique().numel() < x.numel()


class Evaluation:
    """Runs a program eagerly for one call, and bounds the error of each piece of memory."""

    def __init__(self, program, call):
        *tensors, k, s = program.arguments(call, "cpu")
        self.values = {f"x{i}": x for i, x in enumerate(tensors)}
        self.scope = {"torch": torch, "F": F, "k": k, "s": s}
        self.errors = {}
        for statement in program.statements:
            self._run(statement)

    def error_of(self, name):
        return self.errors.get(memory_of(self.values[name]), 0.0)

    def _run(self, statement):
        operands = [self.values[name].detach().clone() for name in statement.operands()]
        inherited = max(map(self.error_of, statement.operands()))
        target = self.values[statement.operands()[0]]
        if statement.updates and overlaps_itself(target):
            raise Undefined
        result = eval(statement.text, self.scope, self.values)
        result = target if statement.updates else result
        if (
            result.numel() > MAX_ELEMENTS
            or result.dim() > 6
            or not math.isfinite(magnitude(result))
        ):
            raise Undefined
        if inherited and (statement.kind != Kind.MOVE or not result.is_floating_point()):
            raise Undefined
        if result.is_floating_point():
            self._bound_error(statement, result, operands, inherited)
        elif any(x.is_floating_point() and not self._converts(x, result) for x in operands):
            raise Undefined
        self.values[statement.name] = result

    @staticmethod
    def _converts(x, result):
        """A float outside an integer dtype's range has no defined conversion to it."""
        return magnitude(x) < 127 and (result.dtype != torch.uint8 or not (x < 0).any())

    def _numbers_in(self, statement):
        words = re.findall(r"(?<![\w.])(?:[ks]\b|\d+\.?\d*(?:e-\d+)?)", statement.text)
        sizes = [n for name in statement.operands() for n in self.values[name].shape]
        numbers = [eval(word, self.scope) for word in words] + sizes * (".size" in statement.text)
        return torch.tensor(numbers, dtype=torch.float64)

    def _bound_error(self, statement, result, operands, inherited):
        scale = max(1.0, magnitude(result))
        if statement.kind in (Kind.MOVE, Kind.EXACT):
            is_exact = not inherited
        else:
            terms = [x.double() for x in operands] + [self._numbers_in(statement)]
            total = sum(float(x.abs().sum()) for x in terms)
            is_exact = statement.kind != Kind.INEXACT
            is_exact &= all(torch.equal(x.to(result.dtype).double(), x) for x in terms)
            if statement.kind == Kind.SUM:
                is_exact &= all(not (x * 16).frac().any() for x in terms)
                is_exact &= total * 32 * torch.finfo(result.dtype).eps < 1
            scale = max(scale, *map(magnitude, terms), total * (statement.kind == Kind.SUM))
        if not is_exact:
            self.errors[memory_of(result)] = inherited + rounding(result.dtype) * scale


class Chooser(string.Formatter):
    """Fills in the fields of one rule."""

    def __init__(self, dice, values, trains):
        self.dice, self.values, self.trains = dice, values, trains
        self.main = self.y()
        self.rank = values[self.main].dim()
        self.main_axis = self.other_axis()

    def get_value(self, key, args, keywords):
        return getattr(self, key)()

    def x(self):
        return self.main

    def y(self):
        names = list(self.values)
        return self.dice.choice(names[-3:] if self.dice.random() < 0.5 else names)

    def axis(self):
        return self.main_axis

    def other_axis(self):
        rank = max(self.rank, 1)
        return self.dice.randrange(-rank, rank)

    def axes(self):
        count = self.dice.randint(1, max(self.rank, 1))
        axes = self.dice.sample(range(max(self.rank, 1)), count)
        return f"{tuple(axes)}, {self.dice.random() < 0.5}"

    def order(self):
        return self.dice.sample(range(self.rank), self.rank)

    def repeats(self):
        return [self.dice.choice([1, 1, 2]) for _ in range(self.rank + self.dice.randrange(2))]

    def extent(self):
        name = self.dice.choice([self.main, self.y()])
        return f"{name}.size({self.dice.choice([0, -1])})"

    def small(self):
        return self.dice.randint(-2, 3)

    def step(self):
        return self.dice.randint(1, 3)

    def position(self):
        relative = f"{self.extent()} - {self.dice.randint(1, 5)}"
        return self.dice.choice([0, 1, -1, -2, "k", relative])

    def slice(self):
        bounds = [self.dice.choice([None, self.position()]) for _ in range(2)]
        return f"slice({bounds[0]}, {bounds[1]}, {self.dice.choice([1, 1, 1, 2, 3])})"

    def slices(self):
        parts = [self.slice, self.slice, self.position, lambda: "slice(None)"]
        count = self.dice.randint(1, max(self.rank, 1))
        return ", ".join(str(self.dice.choice(parts)()) for _ in range(count))

    def subscript(self):
        return self.dice.choice(["", "", "..., ", "None, "]) + self.slices()

    def indices(self):
        """They never repeat."""
        device = f"device={self.main}.device"
        listed = f"torch.tensor({self.dice.sample(range(3), self.dice.randint(1, 2))}, {device})"
        stepped = f"torch.arange(0, {self.main}.size({self.main_axis}), 2, {device})"
        return self.dice.choice([listed, stepped])

    def number(self):
        return self.dice.choice([*NUMBERS, "k", "k", "s", "s", self.extent()])

    def divisor(self):
        return self.dice.choice([2, 3, -2, -5, 0.5, 2.0])

    def operand(self):
        return self.y() if self.dice.random() < 0.5 else f"({self.number()})"

    def copy(self):
        """Eager leaves it undefined what an update reads of the memory that it writes."""
        name = self.y()
        shares = memory_of(self.values[name]) == memory_of(self.values[self.main])
        return f"{name}.clone()" if shares else name

    def source(self):
        return self.copy() if self.dice.random() < 0.6 else self.number()

    def mask(self):
        masks = [name for name, x in self.values.items() if x.dtype == torch.bool]
        return self.dice.choice(masks or [self.main])

    def dtype(self):
        return self.dice.choice(dtypes_for(self.trains))

    def comparison(self):
        return self.dice.choice(["<", "<=", ">", ">=", "==", "!="])

    def bitwise(self):
        return self.dice.choice("&|^")

    def pad_mode(self):
        return repr(self.dice.choice(["reflect", "replicate", "circular"]))


def dtypes_for(trains):
    """The error of a 16-bit gradient has no simple bound."""
    return [*FLOATS[: 2 if trains else 4], torch.float32, *INTEGERS]


def random_input(dice, trains):
    rank = dice.choice([0, 1, 2, 2, 3, 3, 4])
    axes = [
        dice.choice([name, name, name, name, 1, 2]) for name in ("d", "c", "b", "a")[4 - rank :]
    ]
    layouts = ["x", "x", "x", "x"]
    if rank >= 1:
        layouts += ["x.repeat_interleave(2, -1)[..., ::2]", "x.repeat(2, *[1] * x.dim())[1]"]
    if rank >= 2:
        layouts += ["x.mT.contiguous().mT", "x.movedim(1, -1).contiguous().movedim(-1, 1)"]
        layouts += ["x[:1].expand_as(x)"]
    dtype = dice.choice([*dtypes_for(trains), *[torch.float32] * 3])
    return Input(dtype, tuple(axes), dice.choice(layouts), trains and dtype.is_floating_point)


def random_call(dice, is_first):
    extents = [2, 3, 4, 5, 6, 8] if is_first else [0, 1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 9, 10]
    sizes = {name: dice.choice(extents) for name in "dcb"} | {"a": dice.choice([*extents, 34])}
    return sizes | {"k": dice.randint(-2, 3), "s": dice.choice([0.5, -2.0, 1.25, 0.3])}


def evaluations_of(program):
    """One for each call, or None if the program is not valid in all of them."""
    try:
        with default_dtype(program.default_dtype):
            return [Evaluation(program, call) for call in program.calls]
    except (Undefined, RuntimeError, IndexError, KeyError, TypeError, ValueError, OverflowError):
        return None


def has_gradients(program):
    """An op may have no derivative, or an update may destroy what the backward pass needs."""
    for evaluation in evaluations_of(program):
        results = [evaluation.values[name] for name in program.results]
        try:
            torch.autograd.backward([y.sum() for y in results if y.requires_grad])
        except RuntimeError:
            return False
    return True


def random_program(seed):
    dice = random.Random(seed)
    trains = dice.random() < 0.2
    program = Program(
        seed,
        inputs=[random_input(dice, trains) for _ in range(dice.randint(1, 3))],
        calls=[random_call(dice, i == 0) for i in range(dice.choice([1, 1, 1, 2, 3]))],
        dynamic=dice.choice([None, None, True]),
        default_dtype=torch.float64 if dice.random() < 0.1 else torch.float32,
    )
    values = evaluations_of(program)[0].values
    length = dice.randint(3, 12)
    for attempt in range(8 * length):
        group = dice.choices([VIEWS, MOVES, COMPUTATIONS, UPDATES], [3, 2, 5, 3])[0]
        kind, rule = dice.choice(group)
        text = Chooser(dice, values, trains).format(rule)
        program.statements.append(Statement(f"v{attempt}", kind, text, group is UPDATES))
        if evaluations := evaluations_of(program):
            updates = {x.name for x in program.statements if x.updates}
            values = {name: x for name, x in evaluations[0].values.items() if name not in updates}
        else:
            program.statements.pop()
        if len(program.statements) == length:
            break
    used = {name for statement in program.statements for name in statement.operands()}
    chance = {name: 0.15 if name in used or name.startswith("x") else 0.9 for name in values}
    program.results = [name for name in values if dice.random() < chance[name]]
    if trains and not has_gradients(program):
        program.inputs = [replace(x, requires_grad=False) for x in program.inputs]
    return program
