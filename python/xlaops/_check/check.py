"""`xlaops.check`: from a function and its arguments to findings."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from xlaops._check import replicas
from xlaops._check.facts import PLAIN, Facts, tables
from xlaops._check.program import findings_of
from xlaops._check.rules import specs
from xlaops._diagnostics.findings import Finding, Findings
from xlaops._diagnostics.sources import is_users
from xlaops._native import TensorSpec, refusal
from xlaops._program import failures, unfinished

OP = "check"


def check(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Findings:
    """Traces `fn(*args, **kwargs)` and gives a tuple of its faults, errors first. It runs nothing.

    The tuple also has `collectives`, how many were checked, and `not_followed`, the `path:line` of
    each value that could not be followed and that a verdict depended on.

    Arrays, floats, `jax.ShapeDtypeStruct`s and `TensorSpec`s are traced, and any other leaf is
    passed as it is. Meshes may be abstract. If tracing fails, the findings are those up to there,
    with an error that says why it stopped. If there are none, what `fn` raised is raised here.
    """
    findings, failure = attempt(fn, args, kwargs)
    if failure is None:
        return findings
    if not findings:
        raise failure
    message = f"tracing stopped with {failures.summary(failure)}. The rest was not checked"
    return findings.plus(Finding("not_traced", "error", message, failures.user_source(failure)))


def attempt(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
) -> tuple[Findings, Exception | None]:
    """The findings as far as `fn` could be traced, and what it raised, unless one explains that."""
    if not callable(fn):
        raise refusal(OP, "type", f"fn must be a function, got {type(fn).__name__}")
    program, source = _Program(fn, (tuple(args), dict(kwargs or {}))), _definition(fn)
    inputs = [Facts(is_counter=True) if _is_counter(x) else PLAIN for x in program.arrays.values()]
    while True:
        try:
            closed = program.trace()
        except Exception as error:
            failure = error
        else:
            return findings_of(closed, inputs, default_source=source), None
        frames = failures.frames_of_failure(program.trace)
        explanation = specs.explained(frames)
        if explanation or not program.place(failures.wanted_shardings(frames)):
            so_far = unfinished.program(frames)
            findings = findings_of(so_far, inputs, default_source=source) if so_far else Findings()
            return (findings.plus(explanation), None) if explanation else (findings, failure)


class _Program:
    def __init__(self, fn: Callable[..., Any], arguments: Any) -> None:
        self._fn = fn
        self._leaves, self._tree = jax.tree.flatten(arguments)
        #: The leaves that are traced, by position.
        self.arrays = {k: traceable(x) for k, x in enumerate(self._leaves) if _is_traced(x)}
        #: The identity and the type of each one's last tracer. To keep that would be a leak.
        self._traced_as: dict[int, tuple[int, Any]] = {}

    def trace(self) -> Any:
        def call(*tracers: Any) -> Any:
            given = dict(zip(self.arrays, tracers, strict=True))
            self._traced_as = {k: (id(x), jax.typeof(x)) for k, x in given.items()}
            leaves = [given.get(k, leaf) for k, leaf in enumerate(self._leaves)]
            args, kwargs = jax.tree.unflatten(self._tree, leaves)
            # A result need not be an array, as it would for `jit`.
            results = jax.tree.leaves(self._fn(*args, **kwargs))
            return [result for result in results if isinstance(result, jax.Array)]

        with replicas.without_warnings():
            return jax.make_jaxpr(call)(*self.arrays.values())

    def place(self, wanted: list[tuple[Any, NamedSharding]]) -> bool:
        """Shards arguments that are on no mesh as the program wants. Tells if there were any."""
        free = {
            k: traced
            for k, traced in self._traced_as.items()
            if not isinstance(getattr(self.arrays[k], "sharding", None), NamedSharding)
        }
        count = len(free)
        for operand, sharding in wanted:
            # Inside a `jit` an argument has another tracer, of the same type.
            alike = [k for k, (_, aval) in free.items() if aval == jax.typeof(operand)]
            for k in sorted(alike, key=lambda k: free[k][0] != id(operand))[:1]:
                _, aval = free.pop(k)
                self.arrays[k] = jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding)
        return len(free) < count


def _is_traced(leaf: Any) -> bool:
    is_array = hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)
    return is_array or isinstance(leaf, float | complex)


def traceable(leaf: Any, op: str = OP) -> Any:
    """JAX takes no `TensorSpec`."""
    if not isinstance(leaf, TensorSpec):
        return leaf
    if leaf.shape is None or None in leaf.shape:
        raise refusal(op, "shape", f"an argument must have a known shape, got {leaf}")
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


def _is_counter(array: Any) -> bool:
    if not (tables.fits(array) and len(array.shape) == 1 and array.dtype.kind in "biu"):
        return False
    table = tables.of_constant(array, array)
    return table is not None and len(np.unique(table.rows)) == 1


def _definition(fn: Any) -> str | None:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return (
        f"{code.co_filename}:{code.co_firstlineno}" if code and is_users(code.co_filename) else None
    )
