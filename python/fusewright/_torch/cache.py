"""Keeps compiled graphs in AOTAutograd's cache, so that a later process need not trace them.

PyTorch's key describes Dynamo's graph, its inputs and PyTorch's own configuration. All else that a
compiled graph depends on is added here. `save_cache_artifacts` and precompile use the same entries.
"""

import collections
import contextlib
import contextvars
import functools
import hashlib
import inspect
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast
from unittest import mock

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols

from fusewright._native import UserError
from fusewright._torch import pickling
from fusewright._torch.internals import (
    CACHE_FOLDER_METHOD,
    AOTAutogradCache,
    BundledAOTAutogradSerializableCallable,
    BypassAOTAutogradCache,
    InductorCache,
    OutputCode,
    SerializableAOTDispatchCompiler,
    aot_config,
    autograd_cache,
    cache_entry_name,
    dynamo_config,
    inductor_config,
    may_have_changed,
    pytree,
    tracing_settings,
    unset_fake_temporarily,
)
from fusewright._torch.lowerings.products import product_settings
from fusewright._torch.nodes import (
    all_nodes,
    dynamo_example,
    graph_modules,
    is_strided_fake,
    is_users_op,
    location_of,
)
from fusewright._torch.options import Options, logger
from fusewright._torch.shortcut import Shortcut

_PACKAGE = Path(__file__).parents[1]
# The graphs that have been compiled or loaded for the graph of Dynamo's that is at hand.
_graphs: contextvars.ContextVar[list["CompiledGraph"]] = contextvars.ContextVar("graphs")
_dynamo_graph: contextvars.ContextVar[fx.GraphModule] = contextvars.ContextVar("dynamo_graph")


@functools.cache
def _release() -> str:
    """A digest of the package's code."""
    digest = hashlib.sha256()
    for path in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("_native.*")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class CompiledGraph(OutputCode):  # type: ignore[misc]
    """What AOTAutograd calls, and what it stores."""

    def __init__(self, run: Callable[[list[Any]], Any], shortcut: Shortcut | None = None) -> None:
        # Tells AOTAutograd to pass the arguments as one list, which a call may empty.
        self._boxed_call = True
        self.run, self.shortcut = run, shortcut
        _graphs.get([]).append(self)

    def __call__(self, args: list[Any]) -> Any:
        return self.run(args)

    def prepare_for_serialization(self) -> None:
        """Pickles the graph. AOTAutograd calls this on a copy."""
        try:
            if (module := _dynamo_graph.get(None)) and _assumes_a_float(module):
                raise pickling.Unstorable("it is specialized on the value of a float")
            self.stored = _release(), pickling.dumps((self.run, self.shortcut))
        except pickling.Unstorable as reason:
            logger.info("a graph is not cached, since %s", reason)
            raise BypassAOTAutogradCache(str(reason)) from reason
        del self.run, self.shortcut

    def post_compile(self, *_: Any) -> None:
        """Unpickles the graph. AOTAutograd calls this once it has loaded it."""
        release, content = self.stored
        if release != _release():
            raise UserError("another release of fusewright saved this graph; compile it again")
        self.run, self.shortcut = pickling.loads(content)
        _graphs.get([]).append(self)


def _assumes_a_float(module: fx.GraphModule) -> bool:
    """Whether tracing has relied on a float argument's value. An entry keeps only ints' guards."""
    reads = [x for x in all_nodes(module) if x.op == "call_method" and x.target == "item"]
    floats = [x for node in reads if isinstance(x := dynamo_example(node), torch.SymFloat)]
    guards = floats[0].node.shape_env.guards if floats else []
    guarded = {symbol for guard in guards for symbol in guard.expr.free_symbols}
    return any(not free_symbols(x) or guarded & set(free_symbols(x)) for x in floats)


def as_compiler(compile: Callable[[fx.GraphModule], CompiledGraph]) -> Any:
    return SerializableAOTDispatchCompiler(CompiledGraph, lambda module, _: compile(module))


def _is_users_subclass(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and not type(x).__module__.startswith("torch")


def _changes_shared_memory(module: fx.GraphModule) -> bool:
    """Whether an input that changes shares memory with another. Tracing fixes how they overlap."""
    inputs = [dynamo_example(node) for node in module.graph.find_nodes(op="placeholder")]
    tensors = [x for x in inputs if is_strided_fake(x)]
    users = collections.Counter(x.untyped_storage() for x in tensors)
    return any(users[x.untyped_storage()] > 1 and may_have_changed(x) for x in tensors)


def _may_go_stale(module: fx.GraphModule, inputs: list[Any]) -> bool:
    """Whether tracing runs code, or relies on a fact, that no key describes."""
    for part in graph_modules(module):
        for node in part.graph.nodes:
            examples = pytree.tree_leaves(dynamo_example(node))
            is_constant = node.op == "get_attr" and any(map(torch.is_tensor, examples))
            # An op's name is the same after an edit of its shape function or its backward formula.
            if is_constant or is_users_op(node.target) or any(map(_is_users_subclass, examples)):
                return True
    return any(map(_is_users_subclass, inputs)) or _changes_shared_memory(module)


def _cacheable_functions(module: fx.GraphModule) -> dict[str, str]:
    """PyTorch's list of further functions that a cached graph may call, with the package's own."""
    targets = [node.target for node in all_nodes(module) if inspect.isfunction(node.target)]
    own = [x for x in targets if x.__module__.startswith("fusewright.")]
    names = {f"{x.__module__}.{x.__name__}": _release() for x in own}
    return {**inductor_config.unsafe_marked_cacheable_functions, **names}


def _key_tag(module: fx.GraphModule, options: Options) -> str:
    # Messages name the user's variables and lines.
    nodes = all_nodes(module)
    names = [(node.name, location_of(node)) for node in nodes]
    facts = _release(), options, tracing_settings(), product_settings(), names
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()
    return f"{torch.compiler.config.cache_key_tag} fusewright {digest}"


def _without_damaged_entries(folder_of: Callable[[str], str], key: str) -> str:
    """Gives the folder of a key's entries, after deleting those that are damaged.

    PyTorch names an entry after a digest of its content, but does not check that.
    """
    folder = folder_of(key)
    for path in Path(folder).glob("[!.]*"):
        # Another process may remove it too.
        with contextlib.suppress(FileNotFoundError):
            if cache_entry_name(path.read_bytes()) != path.name:
                path.unlink()
    return folder


def _key_without_triton(make_key: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Leaves out PyTorch's description of the system, for which it reads all of Triton's library.

    No stored graph uses Triton, and `tracing_settings` describes the GPUs.
    """
    with mock.patch.object(InductorCache, "get_system", dict):
        return make_key(*args, **keywords)


def _is_precompiling() -> bool:
    return bool(dynamo_config.caching_precompile or aot_config.bundled_autograd_cache)


def _uses_cache(module: fx.GraphModule, inputs: list[Any], options: Options) -> bool:
    is_off = not options.caches or os.environ.get("FUSEWRIGHT_CACHE_DIR") == "off"
    return not (is_off or options.watch or _may_go_stale(module, inputs))


@contextlib.contextmanager
def caching(
    module: fx.GraphModule, inputs: list[Any], options: Options
) -> Iterator[list[CompiledGraph]]:
    """Sets AOTAutograd up for one graph. Gives a list of the graphs that it compiles or loads."""
    graphs: list[CompiledGraph] = []
    with contextlib.ExitStack() as stack:
        stack.callback(_graphs.reset, _graphs.set(graphs))
        stack.callback(_dynamo_graph.reset, _dynamo_graph.set(module))
        may_load = _uses_cache(module, inputs, options)
        if may_load or _is_precompiling():
            # An entry is saved once the backward graph is compiled, which must happen in here.
            settings = {"bundled_autograd_cache": True, "force_non_lazy_backward_lowering": True}
            stack.enter_context(aot_config.patch(settings))
            # Precompile needs an entry to be saved. A random key keeps it from being loaded.
            tag = _key_tag(module, options) if may_load else uuid.uuid4().hex
            stack.enter_context(torch.compiler.config.patch(cache_key_tag=tag))
            functions = _cacheable_functions(module)
            stack.enter_context(inductor_config.patch(unsafe_marked_cacheable_functions=functions))
            make_key = functools.partial(_key_without_triton, autograd_cache.autograd_cache_key)
            stack.enter_context(mock.patch.object(autograd_cache, "autograd_cache_key", make_key))
            folder_of = getattr(AOTAutogradCache, CACHE_FOLDER_METHOD)
            checked = functools.partial(_without_damaged_entries, folder_of)
            stack.enter_context(mock.patch.object(AOTAutogradCache, CACHE_FOLDER_METHOD, checked))
            # Saving a constant that is on a GPU copies it, which tracing's fake mode would refuse.
            save = unset_fake_temporarily()(AOTAutogradCache.save)
            stack.enter_context(mock.patch.object(AOTAutogradCache, "save", save))
        else:
            off = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
            stack.enter_context(aot_config.patch(off))
        yield graphs


def for_precompile(call: Any, wrapped: Any) -> Callable[..., Any]:
    """Lets PyTorch's precompile save `call`, which stands in for AOTAutograd's `wrapped`."""
    if _is_precompiling() and hasattr(wrapped, "serialize"):
        call.serialize = wrapped.serialize
        call = BundledAOTAutogradSerializableCallable(call)
    return cast("Callable[..., Any]", call)
