"""The user's line, calls and scopes behind each op of the partitioned module."""

import functools
import os
import re
from typing import NamedTuple

from xlaops._diagnostics.locations import Location, Locator, Stack, is_users
from xlaops._inspect.partitioner.summary import Summary
from xlaops._jaxpr import stacks
from xlaops._program.tracing import TracedStep

#: Frames from here outwards belong to whoever asked for the report, not to the program.
_CALLER = os.path.dirname(__file__) + os.sep
#: The parts of an op's name that JAX adds for its own control flow.
_JAX_SCOPE = re.compile(
    r"while|body|body_pred|cond|branch_\d+_fun|scan|closed_call|core_call|eval_jaxpr"
    r"|checkpoint|remat2?|rematted_computation|shard_map|pallas_call|custom_(jvp|vjp|lin)\w*"
)
#: A transformation wraps the next scope, as in `transpose(jvp(mlp))`. `jit(f)` names no scope.
_TRANSFORMED = re.compile(r"(?:(?!p?jit\()\w+\()*([\w.\- ]*)\)*")
#: The backward pass of a checkpoint has its scopes twice over.
_REPEATED = re.compile(r"(/.+?)\1+(?=/|$)")


class Call(NamedTuple):
    """A frame of the user's model."""

    #: Its qualified name, as in `Attention.__call__`.
    function: str
    line: Location


class Lines:
    """Each method takes the origin of a `Place`, where 0 stands for none."""

    def __init__(self, summary: Summary, step: TracedStep | None = None) -> None:
        """A program that came lowered has no `step`."""
        self._step, self._results = step, summary.results
        frames: list[Stack] = [()]
        self._functions: dict[Location, str] = {}
        for frame in summary.frames:
            stack = () if frame.file.startswith(_CALLER) else frames[frame.caller]
            if is_users(frame.file):
                stack = (Location(frame.file, frame.line), *stack)
                # A lambda or a comprehension may share its line with the function round it.
                if self._functions.get(stack[0], ">").endswith(">"):
                    self._functions[stack[0]] = frame.function
            frames.append(stack)
        self._stacks = [(), *(frames[frame] for frame, _ in summary.origins)]
        self._names = ["", *(name for _, name in summary.origins)]
        self._locator = step.locator if step else Locator(lambda: frames)

    def source(self, origin: int) -> Location | None:
        return self._locator.locate(self._stacks[origin]) or None

    def of_buffer(self, origin: int) -> Location | None:
        """Falls back on the line that defines the step."""
        return self.source(origin) or (self._step.definition if self._step else None) or None

    def of_result(self, position: int) -> Location | None:
        """JAX gives no line to a result that is a constant, but its equation has one."""
        origin = self._results[position].place[0]
        from_end = position - len(self._results)
        # Tokens come before the results of the jaxpr.
        if not self.source(origin) and -from_end <= len(self._stacks_of_results):
            return self._locator.locate(self._stacks_of_results[from_end]) or self.of_buffer(0)
        return self.of_buffer(origin)

    def callers(self, origin: int) -> tuple[Location, ...]:
        return self._locator.locate(self._stacks[origin]).callers

    def calls(self, origin: int) -> list[Call]:
        """Returns the model's frames down to `source`, outermost first, without any wrapper's."""
        if not (source := self.source(origin)):
            return []
        lines = [*filter(self._locator.is_in_model, reversed(source.callers)), source]
        return [Call(self._functions[line], line) for line in lines]

    def scopes(self, origin: int) -> tuple[str, ...]:
        """Returns the names of the `jax.named_scope`s round the op, outermost first."""
        return _scopes(self._names[origin].rpartition("/")[0])

    def is_in_shard_map(self, origin: int) -> bool:
        return "shard_map" in self._names[origin].split("/")[:-1]

    def primitive(self, origin: int) -> str:
        """Returns the name of the JAX primitive that the op was made for."""
        return self._names[origin].rpartition("/")[2]

    def helper_call(self, origin: int) -> Location | None:
        """For a line in a shared helper, returns the nearest caller that tells its uses apart.

        A sharding constraint is so often in a helper that its first caller is given in any case.
        """
        lines = self._lines(origin)
        for depth, caller in enumerate(lines[1:], 1):
            if len(self._callers[lines[:depth]]) > 1:
                return caller
        is_constraint = self.primitive(origin) == "sharding_constraint"
        return lines[1] if is_constraint and len(lines) > 1 else None

    def _lines(self, origin: int) -> Stack:
        return tuple(call.line for call in reversed(self.calls(origin)))

    @functools.cached_property
    def _stacks_of_results(self) -> list[Stack]:
        return stacks.stacks_of_results(self._step.jaxpr.jaxpr) if self._step else []

    @functools.cached_property
    def _callers(self) -> dict[Stack, set[Location]]:
        """For the innermost part of each stack, the lines that call it."""
        callers: dict[Stack, set[Location]] = {}
        for lines in set(map(self._lines, range(len(self._stacks)))):
            for depth, caller in enumerate(lines[1:], 1):
                callers.setdefault(lines[:depth], set()).add(caller)
        return callers


@functools.lru_cache(4096)
def _scopes(name: str) -> tuple[str, ...]:
    """Leaves out what is no name, such as the subscripts that `einsum` opens a scope with."""
    parts = (_TRANSFORMED.fullmatch(part) for part in name.split("/"))
    path = "".join(f"/{p[1]}" for p in parts if p and p[1] and not _JAX_SCOPE.fullmatch(p[1]))
    return tuple(_REPEATED.sub(r"\1", path).split("/")[1:])
