"""The functions of the .fuse language, for use under `fusewright.jit`.

Each has the name and the parameters that docs/language.md gives it. A dtype's name is a cast, as in
`ops.f32(x)`, and also stands for the dtype, as in `ops.full([4], 0, ops.f32)`.
"""

from typing import Any

from fusewright import _native, _trace

_NAMES = frozenset(_native.function_names())
_RESULT_COUNTS = {
    "var_mean": 2,
    "attention_with_lse": 2,
    "paged_attention": 2,
    "sparse_attention": 3,
}


class _Function(_trace.Value):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        result = _trace.call(self.text, *args, **keywords)
        count = _result_count(self.text, args, keywords)
        return result if count is None else tuple(result[i] for i in range(count))


def _result_count(name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> int | None:
    """How long the function's list of results is, if it gives one and that is known."""
    if name in _RESULT_COUNTS:
        return _RESULT_COUNTS[name]
    pieces = args[1] if len(args) > 1 else keywords.get("chunks", keywords.get("lengths"))
    if name == "chunk" and isinstance(pieces, int):
        return pieces
    return len(pieces) if name == "split" and isinstance(pieces, (list, tuple)) else None


def __getattr__(name: str) -> _Function:
    if name not in _NAMES:
        raise AttributeError(f"fusewright has no op {name!r}")
    return _Function(name)


def __dir__() -> list[str]:
    return sorted(_NAMES)
