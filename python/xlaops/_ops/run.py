"""From a raw op's arguments to its results: check, convert, lower."""

import functools
import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp

from xlaops._jax import explicit
from xlaops._jax.errors import is_out_of_memory
from xlaops._native import Call, InvalidArgumentError, TensorSpec, prepare, refusal
from xlaops._ops.arguments import keys
from xlaops._ops.arguments.functions import Traced, trace_known
from xlaops._ops.arguments.tensors import is_traced, to_array
from xlaops._ops.generated.ops import OPS
from xlaops._ops.lowerings import LOWERINGS, Context
from xlaops._ops.replicas.axes import NO_AXIS, find_axis, require_replicas
from xlaops._ops.workarounds.applying import with_workarounds
from xlaops._ops.workarounds.shapes import IMPOSSIBLE_BYTES

MAX_PROGRAMS = 1024
#: A result this large is waited for, so that running out of memory raises here and not later.
LARGE_BYTES = 1 << 30
#: XLA's compiler loops over the other dimensions of an empty tensor, which can take hours.
MAX_EMPTY_SPAN = 1 << 26

PURE = {name for name, op in OPS.items() if not (op.collective or op.per_replica or op.effectful)}
CACHED = {name for name in PURE if not OPS[name].has_functions}

Program = Callable[..., tuple[jax.Array, ...]]
_config: Any = jax.config
_watched = with_workarounds(jax.lax.copy_p.bind)


def for_array(op: str, *values: Any, axis_name: Hashable | None = None) -> jax.Array:
    return for_arrays(op, *values, axis_name=axis_name)[0]


def for_effect(op: str, *values: Any, axis_name: Hashable | None = None) -> None:
    for_arrays(op, *values, axis_name=axis_name)


def for_arrays(op: str, *values: Any, axis_name: Hashable | None = None) -> tuple[jax.Array, ...]:
    try:
        if op not in CACHED:
            return _run_directly(op, values, axis_name)
        call, tensors, are_ready = prepare(op, values, not _config.jax_enable_x64, None, None)
    except InvalidArgumentError as error:
        if (error.op, error.constraint) != (op, "dtype") or not keys.has_keys(values):
            raise
        return keys.run_on_keys(op, functools.partial(for_arrays, op, axis_name=axis_name), values)
    checked, program = _program(call)
    return program(*(tensors if are_ready else checked.converted(tensors)))


def checked(op: str, *values: Any) -> tuple[TensorSpec, ...]:
    """The results that a pure op would give."""
    return prepare(op, values, not _config.jax_enable_x64, None, None)[0].results


@dataclass(frozen=True)
class _Checked:
    context: Context
    #: By name, with a `TensorSpec` in place of each tensor.
    arguments: dict[str, Any]

    def tensors(self) -> Iterator[tuple[str, TensorSpec]]:
        for name, value in self.arguments.items():
            if isinstance(value, TensorSpec):
                yield name, value
            elif isinstance(value, list):
                yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))

    def converted(self, tensors: Sequence[Any]) -> list[Any]:
        pairs = zip(self.tensors(), tensors, strict=True)
        return [to_array(self.context.op, name, x, spec.dtype) for (name, spec), x in pairs]


@functools.lru_cache(MAX_PROGRAMS)
def _program(call: Call) -> tuple[_Checked, Program]:
    """Never stale: a call holds all that its lowering reads, and `jit` tracks JAX's settings."""
    checked = _Checked(Context(call.op, call.results), call.arguments)

    def program(*tensors: jax.Array) -> tuple[jax.Array, ...]:
        return _lower(checked, *tensors)

    program.__name__ = call.op
    return checked, _within_limits(checked, jax.jit(program, inline=True))


def _run_directly(
    op: str, values: tuple[Any, ...], axis_name: Hashable | None
) -> tuple[jax.Array, ...]:
    functions: dict[str, Traced] = {}

    def tracer(op: str, name: str, *rest: Any) -> list[TensorSpec]:
        functions[name] = trace_known(op, name, *rest)
        return functions[name].specs()

    traits = OPS[op]
    axis = find_axis(op, axis_name) if traits.collective or traits.per_replica else NO_AXIS
    call, tensors, are_ready = prepare(op, values, not _config.jax_enable_x64, axis.size, tracer)
    if traits.collective:
        require_replicas(op, axis)
    checked = _Checked(Context(op, call.results, axis), call.arguments | functions)
    if traits.effectful:
        _attach_sources(checked.arguments.values(), values)
    program = _within_limits(checked, functools.partial(_lower, checked))
    return program(*(tensors if are_ready else checked.converted(tensors)))


def _attach_sources(arguments: Iterable[Any], values: Sequence[Any]) -> None:
    """JAX's form of a message can hold more than its fields, as a sharding holds its devices."""
    for argument, value in zip(arguments, values, strict=True):
        if isinstance(argument, SimpleNamespace):
            argument.source = value


def _lower(checked: _Checked, *tensors: Any) -> tuple[jax.Array, ...]:
    lower, results = functools.partial(_apply, checked), checked.context.results
    if OPS[checked.context.op].effectful:
        return lower(*tensors)
    if checked.context.op in PURE and all(map(_is_empty, results)):
        return tuple(jnp.zeros(spec.shape, spec.dtype) for spec in results)
    specs = functools.partial(explicit.like_the_first, tensors, results)
    arrays = explicit.by_rule_or_by_compiler(lower, tensors, specs)
    # Under a vmap they may be too large after all.
    pairs = zip(arrays, results, strict=True)
    return tuple(
        _watched(x) if _span(spec) >= LARGE_BYTES and is_traced(x) else x for x, spec in pairs
    )


def _apply(checked: _Checked, *tensors: Any) -> tuple[jax.Array, ...]:
    remaining = iter(tensors)

    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(filled, value))
        return next(remaining) if isinstance(value, TensorSpec) else value

    arguments = {name: filled(value) for name, value in checked.arguments.items()}
    returned = LOWERINGS[checked.context.op](checked.context, arguments)
    return tuple(map(jnp.asarray, returned if isinstance(returned, list | tuple) else [returned]))


def _is_empty(spec: TensorSpec) -> bool:
    return spec.shape is not None and 0 in spec.shape and None not in spec.shape


def _span(spec: TensorSpec) -> int:
    return math.prod(size or 1 for size in spec.shape or ()) * spec.dtype.itemsize


def _within_limits(checked: _Checked, program: Program) -> Program:
    """Raises if a valid call is too much for any device, and guards it if it may be for some."""
    context, inputs = checked.context, [spec for _, spec in checked.tensors()]
    for spec in filter(_is_empty, [*inputs, *context.results]):
        if _span(spec) > MAX_EMPTY_SPAN * spec.dtype.itemsize:
            rule = f"its other sizes must multiply to at most {MAX_EMPTY_SPAN}"
            raise refusal(context.op, "limit", f"{spec} is empty, so {rule}")
    total = sum(map(_span, context.results))
    if total >= IMPOSSIBLE_BYTES:
        raise _too_large(context)
    precision = checked.arguments.get("precision_config")
    may_fail = total >= LARGE_BYTES or (precision and precision.algorithm != "ALG_UNSET")
    return functools.partial(_guarded, context, program) if may_fail else program


def _too_large(call: Context) -> MemoryError:
    return MemoryError(f"{call.op}: the result is too large to allocate: {call.results[:4]}")


def _guarded(call: Context, run: Program, *tensors: Any) -> tuple[jax.Array, ...]:
    try:
        results = run(*tensors)
        jax.block_until_ready([result for result in results if not is_traced(result)])
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if is_out_of_memory(error):
            raise _too_large(call) from error
        if re.search("not supported by dot_general|[Aa]lgorithm not supported", str(error)):
            message = f"this device lacks the algorithm of precision_config: {str(error)[:200]}"
            raise refusal(call.op, "algorithm_supported", message) from error
        raise
    return results
