"""The targets that passes put into an aten graph, besides PyTorch's ops. They can be pickled."""

from typing import Any, Protocol

from torch import fx


class Compiled(Protocol):
    """A compiled graph. It takes its arguments as one list, which it empties."""

    launch_estimate: int

    def __call__(self, args: list[Any]) -> Any: ...


class HostCall:
    """Python code that runs as an opaque call."""

    # How many kernels it launches besides the one that is counted for any opaque call.
    launch_estimate = 0

    def __init__(self, name: str, reason: str) -> None:
        # fx names a node after this.
        self.__name__ = name
        # Why it is no part of the fusion around it.
        self.reason = reason

    def __str__(self) -> str:
        return self.__name__

    def may_keep(self, call: fx.Node, operand: fx.Node) -> bool:
        """Whether a result of the call may share memory with the operand."""
        return True


class NestedGraph(HostCall):
    """Runs another fusion. The node's one argument is the list of that fusion's arguments."""

    def __init__(self, name: str, reason: str, run: Compiled, kept: set[int]) -> None:
        """`kept` numbers the arguments that a result may share memory with."""
        super().__init__(name, reason)
        self._run, self.kept = run, kept
        self.launch_estimate = run.launch_estimate

    def __call__(self, args: list[Any]) -> Any:
        return self._run(args)

    def may_keep(self, call: fx.Node, operand: fx.Node) -> bool:
        return any(call.args[0][number] is operand for number in self.kept)
