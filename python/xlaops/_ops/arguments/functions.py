"""Function attributes: tracing one, and what can be read off the trace."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from xlaops._native import InvalidArgumentError, TensorSpec, refusal
from xlaops._ops.arguments.tensors import is_traced

OPERATORS = ("add", "mul", "max", "min", "and", "or", "xor")
#: Tried in turn for a tensor of unknown rank.
LIKELY_RANKS = (2, 1, 0, 3, 4)
#: A result that has the same shape at this rank does not depend on the rank.
HIGH_RANK = 11


@dataclass(frozen=True, eq=False)
class Traced:
    op: str
    name: str
    function: Callable[..., list[jax.Array]]
    jaxpr: ClosedJaxpr
    #: The jaxpr holds only under the mesh that was set when it was traced.
    mesh: object = field(default_factory=jax.sharding.get_abstract_mesh)

    def __call__(self, *arguments: Any) -> list[jax.Array]:
        given = [_placement(jax.typeof(argument)) for argument in arguments]
        is_same_mesh = self.mesh == jax.sharding.get_abstract_mesh()
        if is_same_mesh and given == list(map(_placement, self.jaxpr.in_avals)):
            return list(jaxpr_as_fun(self.jaxpr)(*arguments))
        # In a user's shard_map, types also say which axes a value varies over.
        return self.function(*arguments)

    def scalar(self, *arguments: Any) -> jax.Array:
        return self(*arguments)[0]

    def specs(self) -> list[TensorSpec]:
        def known(size: object) -> int | None:
            return size if isinstance(size, int) else None

        avals: list[Any] = self.jaxpr.out_avals
        return [TensorSpec(list(map(known, aval.shape)), aval.dtype) for aval in avals]

    def operator(self) -> str | None:
        """Which of OPERATORS this is of its two arguments, or "second" if it returns that."""
        jaxpr: Any = self.jaxpr.jaxpr
        if not jaxpr.eqns and list(jaxpr.outvars) == list(jaxpr.invars[1:]):
            return "second"
        while len(jaxpr.eqns) == 1:
            (equation,) = jaxpr.eqns
            takes_both = sorted(map(id, equation.invars)) == sorted(map(id, jaxpr.invars))
            if not takes_both or list(equation.outvars) != list(jaxpr.outvars):
                break
            if equation.primitive.name != "jit":
                return equation.primitive.name if equation.primitive.name in OPERATORS else None
            jaxpr = equation.params["jaxpr"].jaxpr
        return None

    def as_region(self) -> "Traced":
        """Refuses what XLA cannot put inside a reducer, a combiner or a comparator."""
        if self.jaxpr.effects or any(map(is_traced, self.jaxpr.consts)):
            rule = "must have no side effects or collectives, and use no traced value from outside"
            raise refusal(self.op, "function_pure", f"{self.name} {rule}")
        if not self.jaxpr.consts:
            return self
        # JAX's primitives take no constants in such a function, unless a jit hides them.
        return trace(self.op, self.name, jax.jit(self), self.jaxpr.in_avals)

    def region_jaxpr(self, *scalars: Any) -> Any:
        return jax.make_jaxpr(self)(*scalars).jaxpr


def _placement(aval: Any) -> object:
    return aval.shape, aval.manual_axis_type, [axis for axis in aval.sharding.spec if axis]


def trace(op: str, name: str, function: Callable[..., Any], structs: Sequence[Any]) -> Traced:
    def fresh(*arguments: Any) -> list[jax.Array]:
        # JAX caches traces by a function's identity, and would miss a changed closure.
        returned = function(*arguments)
        items = returned if isinstance(returned, list | tuple) else [returned]
        return [] if returned is None else [_result(op, name, item) for item in items]

    return Traced(op, name, fresh, jax.make_jaxpr(fresh)(*structs))


def _result(op: str, name: str, value: Any) -> jax.Array:
    try:
        aval = jax.typeof(value)
        dtype = TensorSpec((), aval.dtype).dtype
    except (TypeError, AttributeError, OverflowError, InvalidArgumentError):
        kind = getattr(value, "dtype", type(value).__name__)
        message = f"{name} must return arrays of XLA's dtypes, or one tuple of them, got {kind}"
        raise refusal(op, "function_result", message) from None
    is_strong = isinstance(value, jax.Array) and not aval.weak_type
    return value if is_strong else lax.convert_element_type(value, dtype)


def trace_known(
    op: str, name: str, function: Callable[..., Any], specs: Sequence[TensorSpec]
) -> Traced:
    _check_arity(op, name, function, len(specs))
    return trace(op, name, function, [jax.ShapeDtypeStruct(s.shape, s.dtype) for s in specs])


def _check_arity(op: str, name: str, function: Callable[..., Any], count: int) -> None:
    # Those of NumPy and JAX hide how many arguments they take behind *args.
    if (taken := getattr(function, "nin", count)) != count:
        raise refusal(op, "function_arity", f"{name} must take {count} tensors, but takes {taken}")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*range(count))
    except TypeError as error:
        raise refusal(op, "function_arity", f"{name} must take {count} tensors: {error}") from None


def result_specs(
    op: str, name: str, function: Callable[..., Any], specs: Sequence[TensorSpec]
) -> list[TensorSpec] | None:
    """What `infer` can tell of a function's results. None if not even how many there are."""
    is_wide = any(jax.dtypes.canonicalize_dtype(spec.dtype) != spec.dtype for spec in specs)
    with jax.enable_x64(True) if is_wide else nullcontext():
        if all(spec.shape is not None and None not in spec.shape for spec in specs):
            return trace_known(op, name, function, specs).specs()
        _check_arity(op, name, function, len(specs))
        return _guessed_specs(op, name, function, specs)


def _structs(specs: Sequence[TensorSpec], rank: int, fillers: Iterator[Any]) -> list[Any]:
    def struct(spec: TensorSpec) -> jax.ShapeDtypeStruct:
        shape = (None,) * rank if spec.shape is None else spec.shape
        sizes = [next(fillers) if size is None else size for size in shape]
        return jax.ShapeDtypeStruct(sizes, spec.dtype)

    return list(map(struct, specs))


def _symbols() -> Iterator[Any]:
    scope = jax.export.SymbolicScope()
    for number in range(np.iinfo(np.int32).max):
        yield jax.export.symbolic_shape(f"d{number}", scope=scope)[0]


def _guessed_specs(
    op: str, name: str, function: Callable[..., Any], specs: Sequence[TensorSpec]
) -> list[TensorSpec] | None:
    def attempt(rank: int, fillers: Iterator[Any]) -> list[TensorSpec] | None:
        # The real shapes may suit the function even though this stand-in does not.
        with suppress(Exception):
            return trace(op, name, function, _structs(specs, rank, fillers)).specs()
        return None

    has_ranks = all(spec.shape is not None for spec in specs)
    ranks = LIKELY_RANKS[:1] if has_ranks else LIKELY_RANKS
    for rank in ranks:
        if (results := attempt(rank, _symbols())) is None:
            continue
        others = results if has_ranks else attempt(HIGH_RANK, _symbols()) or []
        return [
            spec if others[index : index + 1] == [spec] else TensorSpec(None, spec.dtype)
            for index, spec in enumerate(results)
        ]
    # Sizes of 1 broadcast against anything. They give the dtypes, and say nothing of shapes.
    for rank in ranks:
        if (results := attempt(rank, iter(lambda: 1, None))) is not None:
            return [TensorSpec(None, spec.dtype) for spec in results]
    return None
