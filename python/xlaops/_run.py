"""From a raw op's arguments to its results: check, convert, lower."""

import functools
import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xlaops._arguments.functions import Traced, check_arity, trace
from xlaops._arguments.tensors import is_traced, to_array
from xlaops._jax import explicit
from xlaops._lowerings import LOWERINGS
from xlaops._lowerings.registry import Kind
from xlaops._native import Call, TensorSpec, prepare, refusal
from xlaops._replicas.axes import Axis, find_axis, require_replicas

MAX_PROGRAMS = 1024
#: A result this large is waited for, so that running out of memory raises here and not later.
LARGE_BYTES = 1 << 30
#: Past this XLA's own size arithmetic can overflow, which aborts the process.
IMPOSSIBLE_BYTES = 1 << 56
#: XLA's compiler loops over the other dimensions of an empty tensor, which can take hours.
MAX_EMPTY_SPAN = 1 << 26

_config: Any = jax.config


def for_array(op: str, *values: Any, **options: Any) -> jax.Array:
    return for_arrays(op, *values, **options)[0]


def for_effect(op: str, *values: Any, **options: Any) -> None:
    for_arrays(op, *values, **options)


def for_arrays(
    op: str, *values: Any, axis_name: Hashable | None = None, **options: Any
) -> tuple[jax.Array, ...]:
    kind = LOWERINGS[op].kind
    if kind is not Kind.PURE:
        axis = find_axis(op, axis_name) if kind in (Kind.COLLECTIVE, Kind.REPLICA) else None
        return _run_directly(op, values, axis, options)
    call, tensors, are_ready = prepare(op, values, not _config.jax_enable_x64, None, None)
    return _program(call)(*(tensors if are_ready else _converted(call, tensors)))


def checked(op: str, *values: Any) -> tuple[TensorSpec, ...]:
    """The results that a pure op would give."""
    return prepare(op, values, not _config.jax_enable_x64, None, None)[0].results


@functools.lru_cache(MAX_PROGRAMS)
def _program(call: Call) -> Callable[..., tuple[jax.Array, ...]]:
    """Never stale: a call holds all that its lowering reads, and `jit` tracks JAX's settings."""

    def program(*tensors: jax.Array) -> tuple[jax.Array, ...]:
        return _lower(call, tensors, {})

    program.__name__ = call.op
    compiled = jax.jit(program, inline=True)
    return functools.partial(_guarded, call, compiled) if _may_fail(call) else compiled


def _run_directly(
    op: str, values: tuple[Any, ...], axis: Axis | None, options: dict[str, Any]
) -> tuple[jax.Array, ...]:
    functions: dict[str, Traced] = {}

    def tracer(
        op: str, name: str, function: Callable[..., Any], specs: Sequence[TensorSpec]
    ) -> list[TensorSpec]:
        check_arity(op, name, function, len(specs))
        structs = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in specs]
        functions[name] = trace(op, name, function, structs)
        return functions[name].specs()

    size = axis.size if axis else None
    call, tensors, are_ready = prepare(op, values, not _config.jax_enable_x64, size, tracer)
    if axis and LOWERINGS[op].kind is Kind.COLLECTIVE:
        require_replicas(op, axis)
    extras = {**functions, **options, "axis": axis, "given": values}
    run = functools.partial(
        _lower, call, tensors if are_ready else _converted(call, tensors), extras
    )
    return _guarded(call, run) if _may_fail(call) else run()


def _tensor_specs(call: Call) -> Iterator[tuple[str, TensorSpec]]:
    for name, value in call.arguments.items():
        if isinstance(value, TensorSpec):
            yield name, value
        elif isinstance(value, list):
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))


def _converted(call: Call, tensors: Sequence[Any]) -> list[Any]:
    pairs = zip(_tensor_specs(call), tensors, strict=True)
    return [to_array(call.op, name, tensor, spec.dtype) for (name, spec), tensor in pairs]


def _lower(call: Call, tensors: Sequence[Any], extras: dict[str, Any]) -> tuple[jax.Array, ...]:
    lower = functools.partial(_apply, call, extras)
    try:
        return lower(*tensors)
    except Exception as error:
        is_pure = LOWERINGS[call.op].kind in (Kind.PURE, Kind.REGIONS)
        if not (is_pure and explicit.is_sharding_error(error)):
            raise
    return tuple(explicit.left_to_the_compiler(lower, tensors, call.results))


def _apply(call: Call, extras: dict[str, Any], *tensors: Any) -> tuple[jax.Array, ...]:
    lowering, results = LOWERINGS[call.op], call.results
    if lowering.kind in (Kind.PURE, Kind.REGIONS) and all(map(_is_empty, results)):
        return tuple(jnp.zeros(spec.shape, spec.dtype) for spec in results)
    remaining = iter(tensors)

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(filled, value))
        return next(remaining) if isinstance(value, TensorSpec) else value

    arguments = {name: filled(value) for name, value in call.arguments.items()}
    returned = lowering.apply({**arguments, "results": results, **extras})
    listed = returned if isinstance(returned, list | tuple) else [returned]
    return tuple(jax.tree.map(jnp.asarray, listed))


def _is_empty(spec: TensorSpec) -> bool:
    return spec.shape is not None and 0 in spec.shape and None not in spec.shape


def _may_fail(call: Call) -> bool:
    """Whether a valid call may yet be too much for its device. Raises if it is for any."""

    def span(spec: TensorSpec) -> int:
        return math.prod(size or 1 for size in spec.shape or ()) * spec.dtype.itemsize

    inputs = [spec for _, spec in _tensor_specs(call)]
    for spec in filter(_is_empty, [*inputs, *call.results]):
        if span(spec) > MAX_EMPTY_SPAN * spec.dtype.itemsize:
            rule = f"its other sizes must multiply to at most {MAX_EMPTY_SPAN}"
            raise refusal(call.op, "limit", f"{spec} is empty, so {rule}")
    largest = max(map(span, call.results), default=0)
    if largest >= IMPOSSIBLE_BYTES:
        raise _too_large(call)
    precision = call.arguments.get("precision_config")
    return largest >= LARGE_BYTES or bool(precision and precision.algorithm != "ALG_UNSET")


def _too_large(call: Call) -> MemoryError:
    return MemoryError(f"{call.op}: the result is too large to allocate: {call.results[:4]}")


def _guarded(
    call: Call, run: Callable[..., tuple[jax.Array, ...]], *tensors: Any
) -> tuple[jax.Array, ...]:
    try:
        results = run(*tensors)
        jax.block_until_ready([result for result in results if not is_traced(result)])
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
            raise _too_large(call) from error
        if re.search("not supported by dot_general|[Aa]lgorithm not supported", str(error)):
            message = f"this device lacks the algorithm of precision_config: {str(error)[:200]}"
            raise refusal(call.op, "algorithm_supported", message) from error
        raise
    return results
