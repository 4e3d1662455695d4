"""What `explain` gives, and how that reads as text and as HTML."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

# Without it, a link to a part of a framed page would lead to the notebook's own address.
_BASE = '<base href="about:srcdoc">\n'
_FRAME_STYLE = "width: 100%; height: 600px; border: 1px solid #ccd; resize: vertical"


@dataclass(frozen=True)
class Kernel:
    """A generated kernel, or a library's, which has the scheduler "library" and no source."""

    # As a profiler shows it. It is empty for a GPU's library, which names its kernels itself.
    name: str
    scheduler: str
    schedule: str
    # CUDA, or LLVM IR for the CPU.
    source: str = field(repr=False)


@dataclass(frozen=True)
class UnfusedOp:
    """An op outside its graph's kernels. Its source is such as "model.py:4", or empty."""

    op: str
    reason: str
    source: str


@dataclass(frozen=True)
class GraphBreak:
    """A place where Dynamo ended a graph."""

    reason: str
    source: str


@dataclass
class Graph:
    """The plan of one fusion, with the command line's report on it as text and as a page."""

    text: str = field(repr=False)
    page: str = field(repr=False)
    kernels: list[Kernel]
    # The others are for the graphs of torch.compile.
    title: str = ""
    is_backward: bool = False
    # The ops that PyTorch runs.
    fallbacks: list[UnfusedOp] = field(default_factory=list)
    # The ops that run other fusions, such as the branches of a cond.
    nested_calls: list[UnfusedOp] = field(default_factory=list)

    @classmethod
    def of(cls, explained: tuple[str, str, list[tuple[str, str, str, str]]]) -> Graph:
        """Makes a graph from the result of the extension's `explain`."""
        text, page, kernels = explained
        return cls(text, page, [Kernel(*kernel) for kernel in kernels])


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _located(source: str, text: str) -> str:
    return f"{source}: {text}" if source else text


def _op_lines(ops: Sequence[UnfusedOp]) -> list[str]:
    """One line for each distinct op, with a count, since a model's layers repeat their ops."""
    lines = []
    for unfused, count in collections.Counter(ops).items():
        name = unfused.op if count == 1 else f"{count} x {unfused.op}"
        lines.append(_located(unfused.source, f"{name}: {unfused.reason}"))
    return lines


def _text_list(heading: str, lines: Sequence[str]) -> str:
    return "".join([f"{heading}\n", *(f"  {line}\n" for line in lines), "\n"]) if lines else ""


def _html_list(heading: str, lines: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return f"<p><b>{heading}</b></p><ul>{items}</ul>\n" if lines else ""


def _framed(page: str) -> str:
    """Wraps the page in an iframe, which keeps its styles and ids apart from the notebook's."""
    page = page.replace("<style>", f"{_BASE}<style>", 1)
    return f'<iframe sandbox style="{_FRAME_STYLE}" srcdoc="{escape(page)}"></iframe>\n'


@dataclass(repr=False)
class Report:
    """How a call runs. `str` gives it as text, and a notebook shows it as HTML."""

    # In the order in which they first ran.
    graphs: list[Graph]
    graph_breaks: list[GraphBreak] = field(default_factory=list)

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for graph in self.graphs for kernel in graph.kernels]

    @property
    def fallbacks(self) -> list[UnfusedOp]:
        return [fallback for graph in self.graphs for fallback in graph.fallbacks]

    def __repr__(self) -> str:
        if self._is_one_fusion():
            return self.graphs[0].text
        text = f"{self._totals()}\n\n{_text_list('graph breaks', self._break_lines())}"
        for graph in self.graphs:
            fallbacks = _text_list("left to PyTorch", _op_lines(graph.fallbacks))
            nested = _text_list("calls of nested fusions", _op_lines(graph.nested_calls))
            text += f"== {graph.title} ==\n\n{fallbacks}{nested}{graph.text}\n"
        return text.removesuffix("\n")

    def _repr_html_(self) -> str:
        if self._is_one_fusion():
            return _framed(self.graphs[0].page)
        html = f"<p>{self._totals()}</p>\n{_html_list('Graph breaks', self._break_lines())}"
        for graph in self.graphs:
            state = " open" if graph is self.graphs[0] else ""
            summary = f"{escape(graph.title)}: {_counted(len(graph.kernels), 'kernel')}"
            fallbacks = _html_list("Left to PyTorch", _op_lines(graph.fallbacks))
            nested = _html_list("Calls of nested fusions", _op_lines(graph.nested_calls))
            body = fallbacks + nested + _framed(graph.page)
            html += f"<details{state}><summary>{summary}</summary>\n{body}</details>\n"
        return html

    def _is_one_fusion(self) -> bool:
        return len(self.graphs) == 1 and not self.graphs[0].title

    def _totals(self) -> str:
        return (
            f"{_counted(len(self.graphs), 'graph')}, {_counted(len(self.kernels), 'kernel')}, "
            f"{_counted(len(self.fallbacks), 'op')} left to PyTorch, "
            f"{_counted(len(self.graph_breaks), 'graph break')}"
        )

    def _break_lines(self) -> list[str]:
        return [_located(x.source, x.reason) for x in self.graph_breaks]
