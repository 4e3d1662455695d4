"""Reads torch.compile's `mode` and `options`, which may have been written for Inductor."""

import functools
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusewright._native import UserError
from fusewright._torch.internals import inductor_config, list_mode_options

logger = logging.getLogger("fusewright")


@dataclass(frozen=True)
class Options:
    check: bool = False
    batch_invariant: bool = False
    cuda_graphs: bool = False
    skips_dynamic_cuda_graphs: bool = False
    # PyTorch runs the random ops, so that they give eager's numbers.
    eager_random: bool = False
    pads_products: bool = True
    caches: bool = True
    # `watch` is called with each aten graph's module and translation. Its result is called with the
    # fusion's inputs and named sizes before each run.
    watch: Callable[..., Callable[[list[Any], dict[str, int]], None]] | None = None


_OWN = ("check", "batch_invariant")
# Inductor's options that have a meaning here, each with the field that it sets.
_INDUCTORS = {
    "triton.cudagraphs": "cuda_graphs",
    "triton.cudagraph_skip_dynamic_graphs": "skips_dynamic_cuda_graphs",
    "fallback_random": "eager_random",
    "shape_padding": "pads_products",
    "fx_graph_cache": "caches",
}


def _options_of_mode(mode: str | None) -> dict[str, Any]:
    modes = list_mode_options()
    if mode is not None and mode not in modes:
        raise UserError(f"torch.compile has no mode {mode!r}; use one of {', '.join(modes)}")
    return {} if mode is None else dict(modes[mode])


def _global_setting(name: str) -> Any:
    """A script may set Inductor's global config in place of passing an option."""
    return functools.reduce(getattr, name.split("."), inductor_config)


@functools.cache
def _log_once(ignored: tuple[str, ...]) -> None:
    logger.info("these options of Inductor have no meaning here: %s", ", ".join(ignored))


def options_of(mode: str | None, options: dict[str, Any]) -> Options:
    given = {name.replace("-", "_"): value for name, value in options.items()}
    given = _options_of_mode(mode) | given
    fields = {name: bool(given.pop(name, False)) for name in _OWN}
    if os.environ.get("FUSEWRIGHT_BATCH_INVARIANT") == "1":
        fields["batch_invariant"] = True
    for name, field in _INDUCTORS.items():
        fields[field] = bool(given.pop(name, _global_setting(name)))
    if given.pop("force_disable_caches", False):
        fields["caches"] = False
    if unknown := given and sorted(given.keys() - inductor_config.get_config_copy().keys()):
        raise UserError(
            f"there is no option {unknown[0]!r}; the backend takes 'check', 'batch_invariant' and "
            "the options of Inductor"
        )
    if given:
        _log_once(tuple(given))
    return Options(**fields, watch=None)
