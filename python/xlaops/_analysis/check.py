"""`xlaops.check`: from a function and its arguments to findings."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding

from xlaops._analysis import replicas, specs, tables
from xlaops._analysis.findings import Finding
from xlaops._analysis.program import findings_of
from xlaops._analysis.values import Value, is_at_hand
from xlaops._jax import failures
from xlaops._jax.sources import is_users
from xlaops._native import TensorSpec, refusal

OP = "check"


def check(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Finding, ...]:
    """Traces `fn(*args, **kwargs)` and gives its faults, errors first. It runs nothing.

    Arrays, floats, `jax.ShapeDtypeStruct`s and `TensorSpec`s are traced, and any other leaf is
    passed as it is. Meshes may be abstract. If JAX refuses a collective that breaks a rule, that
    is the only finding. Whatever else `fn` raises is raised here.
    """
    if not callable(fn):
        raise refusal(OP, "type", f"fn must be a function, got {type(fn).__name__}")
    program = _Program(fn, (args, kwargs))
    counters = [Value(is_counter=_is_counter(array)) for array in program.arrays.values()]
    while True:
        try:
            closed = program.trace()
        except Exception:
            frames = failures.frames_of_failure(program.trace)
            if finding := specs.explained(frames):
                return (finding,)
            if not program.place(failures.wanted_shardings(frames)):
                raise
        else:
            return findings_of(closed, counters, default_source=_definition(fn))


class _Program:
    def __init__(self, fn: Callable[..., Any], arguments: Any) -> None:
        self._fn = fn
        self._leaves, self._tree = jax.tree.flatten(arguments)
        #: The leaves that are traced, by position.
        self.arrays = {k: _traceable(x) for k, x in enumerate(self._leaves) if _is_traced(x)}
        self._tracers: dict[int, Any] = {}

    def trace(self) -> Any:
        def call(*tracers: Any) -> Any:
            self._tracers = dict(zip(self.arrays, tracers, strict=True))
            leaves = [self._tracers.get(k, leaf) for k, leaf in enumerate(self._leaves)]
            args, kwargs = jax.tree.unflatten(self._tree, leaves)
            # A result need not be an array, as it would for `jit`.
            results = jax.tree.leaves(self._fn(*args, **kwargs))
            return [result for result in results if isinstance(result, jax.Array)]

        with replicas.without_warnings():
            return jax.make_jaxpr(call)(*self.arrays.values())

    def place(self, wanted: list[tuple[Any, NamedSharding]]) -> bool:
        """Shards arguments that are on no mesh as the program wants. Tells if there were any."""
        free = {
            k: tracer
            for k, tracer in self._tracers.items()
            if not isinstance(getattr(self.arrays[k], "sharding", None), NamedSharding)
        }
        count = len(free)
        for operand, sharding in wanted:
            # Inside a `jit` an argument has another tracer, of the same type.
            alike = [k for k, tracer in free.items() if jax.typeof(tracer) == jax.typeof(operand)]
            for k in sorted(alike, key=lambda k: free[k] is not operand)[:1]:
                tracer = free.pop(k)
                self.arrays[k] = jax.ShapeDtypeStruct(tracer.shape, tracer.dtype, sharding=sharding)
        return len(free) < count


def _is_traced(leaf: Any) -> bool:
    is_array = hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)
    return is_array or isinstance(leaf, float | complex)


def _traceable(leaf: Any) -> Any:
    if not isinstance(leaf, TensorSpec):
        return leaf
    if leaf.shape is None or None in leaf.shape:
        raise refusal(OP, "shape", f"an argument must have a known shape, got {leaf}")
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


def _is_counter(array: Any) -> bool:
    if not (tables.fits(array) and len(array.shape) == 1 and array.dtype.kind in "biu"):
        return False
    return is_at_hand(array) and len(np.unique(np.asarray(array))) == 1


def _definition(fn: Any) -> str | None:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    return (
        f"{code.co_filename}:{code.co_firstlineno}" if code and is_users(code.co_filename) else None
    )
