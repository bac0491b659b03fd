"""Rewrites a program's floats to float64, without tracing it again.

Rounding then moves a result by about 1e-15, far less than any fault does. An equation that was
written for its dtype, such as a callback, runs between casts and so still rounds.
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import (
    ClosedJaxpr,
    DropVar,
    Jaxpr,
    JaxprEqn,
    Literal,
    Primitive,
    Var,
    new_jaxpr_eqn,
    primitives,
)
from jax.interpreters import mlir

from xlaops._jaxpr import jaxprs, walk
from xlaops._jaxpr.primitives import FOREIGN, KERNELS, Family

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]
_BITCASTS = Family(
    primitives.bitcast_convert_type_p, "bitcast", "pack_elementwise", "unpack_elementwise"
)
#: These read a float's bits, or run code that is not in the trace.
_BOUND_TO_DTYPES = (
    _BITCASTS | FOREIGN | Family("call_hi_primitive", "call_exported", "custom_partitioning")
)


@dataclasses.dataclass(frozen=True, eq=False)
class Rounding:
    """How a widened program is to round."""

    #: Whether a cast to float8 still rounds.
    keeps_float8: bool = False
    #: If this is given, whatever still rounds is perturbed by as much as it rounds. So are the
    #: rounded constants, but for these, which the other program has too.
    perturbs_all_but: Array | None = None


@dataclasses.dataclass
class Widened:
    jaxpr: ClosedJaxpr
    #: The equations that could not be widened, each with the dtype that it rounds to.
    still_rounding: list[tuple[JaxprEqn, DType]]
    #: The casts to float8, or to a narrower float.
    quantizing: list[JaxprEqn]
    #: The float constants at any depth, in their own dtypes.
    constants: list[Array]

    @functools.cached_property
    def rounded_constants(self) -> Array:
        """The sorted values of those constants that may have been rounded while tracing."""
        found = [_real_parts(x)[_may_be_rounded(_real_parts(x))] for x in self.constants]
        return np.unique(np.concatenate([np.zeros(0), *found]))


def widened(closed: ClosedJaxpr, rounding: Rounding) -> Widened:
    widener = _Widener(rounding)
    jaxpr = widener.value(closed)
    return Widened(jaxpr, widener.still_rounding, widener.quantizing, widener.constants)


def wide(dtype: Any) -> Any:
    """Returns float64 or complex128 for a float, and any other dtype as it is."""
    if dtype is None or not jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    return np.dtype(np.complex128 if jnp.issubdtype(dtype, jnp.complexfloating) else np.float64)


def _dtype(aval: Any) -> Any:
    return getattr(getattr(aval, "inner_aval", aval), "dtype", None)


def _is_narrow(aval: Any) -> bool:
    dtype = _dtype(aval)
    return dtype is not None and bool(wide(dtype) != dtype)


def _real_parts(array: Array) -> Array:
    return np.array(array, wide(array.dtype), ndmin=1).reshape(-1).view(np.float64)


def _may_be_rounded(values: Array) -> Array:
    """Whole numbers and the likes of 0.5 or 0.375 are exact in any dtype."""
    finite = np.where(np.isfinite(values), values, 0)
    answer: Array = (finite % 1 != 0) & (np.frexp(finite)[0] * 8 % 1 != 0)
    return answer


def noise(bits: Any) -> Any:
    """Hashes uint64s to floats in [-1, 1], with NumPy or with JAX. Equal values stay equal."""
    for factor in 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9:
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(factor)
    return (bits >> np.uint64(11)).astype(np.float64) * 2.0**-52 - 1


def _jittered(x: jax.Array, *, by: float) -> jax.Array:
    return x * (1 + by * noise(lax.bitcast_convert_type(x.real + x.imag, np.uint64)))  # type: ignore[no-any-return]


#: Changes each element by up to the fraction `by`.
_jitter_p = Primitive("xlaops_jitter")
_jitter_p.def_abstract_eval(lambda x, by: x)
mlir.register_lowering(_jitter_p, mlir.lower_fun(_jittered, multiple_results=False))


class _Widener:
    """What does not change stays the same object, since JAX's caches go by identity."""

    def __init__(self, rounding: Rounding) -> None:
        self._rounding = rounding
        self.still_rounding: list[tuple[JaxprEqn, DType]] = []
        self.quantizing: list[JaxprEqn] = []
        self.constants: list[Array] = []
        self._variables: dict[Var, Var] = {}
        self._jaxprs: dict[int, Any] = {}

    def value(self, old: Any) -> Any:
        """Widens any parameter of an equation."""
        if isinstance(old, Jaxpr | ClosedJaxpr):
            if id(old) not in self._jaxprs:
                self._jaxprs[id(old)] = self._jaxpr(old)
            return self._jaxprs[id(old)]
        is_scalar_type = isinstance(old, type) and issubclass(old, np.generic)
        if is_scalar_type or isinstance(old, np.dtype | type(jnp.bfloat16)):
            return old if wide(np.dtype(old)) == np.dtype(old) else wide(np.dtype(old))
        if isinstance(old, jax.core.AbstractValue | jax.ShapeDtypeStruct):
            return self._type(old)
        if isinstance(old, tuple | list):
            items = list(map(self.value, old))
            return old if _are_same(items, old) else getattr(old, "_make", type(old))(items)
        if dataclasses.is_dataclass(old) and not isinstance(old, type):
            fields = {f.name: getattr(old, f.name) for f in dataclasses.fields(old) if f.init}
            new = {name: self.value(value) for name, value in fields.items()}
            is_same = _are_same(new.values(), fields.values())
            return old if is_same else dataclasses.replace(old, **new)
        return old

    def _type(self, aval: Any) -> Any:
        if not _is_narrow(aval):
            return aval
        if hasattr(aval, "inner_aval"):
            return aval.update(inner_aval=self._type(aval.inner_aval))
        return aval.update(dtype=wide(aval.dtype))

    def _constant(self, value: Any, aval: Any) -> Any:
        # The body of an `emit_pipeline` keeps the tracers of the refs that it closed over.
        if not _is_narrow(aval) or isinstance(value, jax.core.Tracer):
            return value
        self.constants.append(narrow := np.asarray(value).astype(aval.dtype))
        parts = _real_parts(narrow)
        if (shared := self._rounding.perturbs_all_but) is not None:
            is_chosen = _may_be_rounded(parts) & ~np.isin(parts, shared)
            amounts = noise(parts.view(np.uint64))
            amounts = (amounts + np.sign(amounts)) * float(jnp.finfo(aval.dtype).eps) / 2
            parts = parts * (1 + is_chosen * amounts)
        return parts.view(wide(aval.dtype)).reshape(narrow.shape)

    def _atom(self, atom: Any) -> Any:
        if not _is_narrow(atom.aval):
            return atom
        if isinstance(atom, Literal):
            return Literal(self._constant(atom.val, atom.aval), self._type(atom.aval))
        if atom not in self._variables:
            kind = DropVar if isinstance(atom, DropVar) else Var
            self._variables[atom] = kind(self._type(atom.aval))
        return self._variables[atom]

    def _effects(self, effects: Any) -> Any:
        """A read or a write of a ref names its variable."""
        return {
            effect.replace(self._atom(effect.input))
            if isinstance(getattr(effect, "input", None), Var)
            else effect
            for effect in effects
        }

    def _jaxpr(self, old: Any) -> Any:
        jaxpr, constants = jaxprs.opened(old)
        parts = {
            "constvars": list(map(self._atom, jaxpr.constvars)),
            "invars": list(map(self._atom, jaxpr.invars)),
            "outvars": list(map(self._atom, jaxpr.outvars)),
            "eqns": [new for equation in jaxpr.eqns for new in self._equation(equation)],
        }
        if all(_are_same(new, getattr(jaxpr, name)) for name, new in parts.items()):
            return old
        new = jaxpr.replace(
            **parts, effects=self._effects(jaxpr.effects), debug_info=jaxpr.debug_info
        )
        if not constants and isinstance(old, Jaxpr):
            return new
        avals = [variable.aval for variable in jaxpr.constvars]
        return ClosedJaxpr(new, list(map(self._constant, constants, avals)))

    def _equation(self, old: JaxprEqn) -> list[JaxprEqn]:
        if _is_bound_to_dtypes(old):
            return self._between_casts(old)
        inputs, outputs = (list(map(self._atom, atoms)) for atoms in (old.invars, old.outvars))
        parameters = {name: self.value(value) for name, value in old.params.items()}
        if isinstance(parameters.get("dtype"), str | type):
            # `lax.empty` keeps its dtype as it was given, such as "float32" or `float`.
            parameters["dtype"] = outputs[-1].aval.dtype
        if is_quantizing := _is_quantizing(old):
            self.quantizing.append(old)
        keeps_rounding = is_quantizing and self._rounding.keeps_float8
        if old.primitive is primitives.convert_element_type_p and keeps_rounding:
            narrow = Var(old.outvars[0].aval)
            return [old.replace(invars=inputs, outvars=[narrow]), _cast(narrow, outputs[0], old)]
        if old.primitive is primitives.reduce_precision_p and not keeps_rounding:
            parameters.update(exponent_bits=11, mantissa_bits=52)
        if isinstance(parameters.get("precision"), lax.DotAlgorithm | lax.DotAlgorithmPreset):
            parameters["precision"] = None
        if _are_same(
            [*inputs, *outputs, *parameters.values()],
            [*old.invars, *old.outvars, *old.params.values()],
        ):
            return [old]
        effects = self._effects(old.effects)
        return [old.replace(invars=inputs, outvars=outputs, params=parameters, effects=effects)]

    def _between_casts(self, old: JaxprEqn) -> list[JaxprEqn]:
        def fresh(atom: Any) -> Any:
            return Var(atom.aval) if _is_narrow(atom.aval) else atom

        inputs, outputs = list(map(fresh, old.invars)), list(map(fresh, old.outvars))
        before, coarsest = [], _coarsest_dtype(old)
        for atom, narrow in zip(old.invars, inputs, strict=True):
            if atom is not narrow:
                source = self._atom(atom)
                if self._rounding.perturbs_all_but is not None:
                    by = {"by": 2 * float(jnp.finfo(coarsest).eps)}
                    before.append(_like(old, _jitter_p, source, source := Var(source.aval), by))
                before.append(_cast(source, narrow, old))
        pairs = zip(outputs, old.outvars, strict=True)
        after = [_cast(narrow, self._atom(v), old) for narrow, v in pairs if narrow is not v]
        # Without a float operand nothing is rounded, as when a random draw makes floats from bits.
        if before:
            self.still_rounding.append((old, coarsest))
        parameters = dict(old.params)
        if callback := parameters.get("callback"):
            parameters["callback"] = _with_results_cast(callback, old.outvars)
        return [*before, old.replace(invars=inputs, outvars=outputs, params=parameters), *after]


def _like(
    old: JaxprEqn, primitive: Primitive, source: Any, target: Var, parameters: Any
) -> JaxprEqn:
    """Makes an equation that has the line and the context of `old`."""
    return new_jaxpr_eqn([source], [target], primitive, parameters, set(), old.source_info, old.ctx)


def _cast(source: Any, target: Var, old: JaxprEqn) -> JaxprEqn:
    parameters = dict(new_dtype=_dtype(target.aval), weak_type=False, sharding=None)
    return _like(old, primitives.convert_element_type_p, source, target, parameters)


def _with_results_cast(callback: Callable[..., Any], results: Sequence[Var]) -> Callable[..., Any]:
    """A callback may return float64 for float32. JAX accepts that only while x64 is off."""

    def call(*arguments: Any, **options: Any) -> Any:
        returned = callback(*arguments, **options)
        return [
            np.asarray(x, _dtype(v.aval)) for x, v in zip(returned or (), results, strict=False)
        ]

    return call


def _is_quantizing(equation: JaxprEqn) -> bool:
    if equation.primitive is primitives.reduce_precision_p:
        return bool(equation.params["mantissa_bits"] < jnp.finfo(jnp.bfloat16).nmant)
    if equation.primitive is not primitives.convert_element_type_p:
        return False
    source, target = equation.invars[0].aval, equation.outvars[0].aval
    return _is_narrow(target) and _dtype(target).itemsize == 1 and _dtype(source) != _dtype(target)


def _coarsest_dtype(equation: JaxprEqn) -> Any:
    """Returns the narrowest float in the equation or inside it, or None if it has none."""
    inside = (inner for body in jaxprs.bodies(equation.params) for inner in walk.equations(body))
    avals = (atom.aval for inner in (equation, *inside) for atom in (*inner.invars, *inner.outvars))
    dtypes = {_dtype(aval) for aval in avals if _is_narrow(aval)}
    return max(dtypes, key=lambda dtype: float(jnp.finfo(dtype).eps), default=None)


def _is_bound_to_dtypes(equation: JaxprEqn) -> bool:
    primitive = equation.primitive
    if primitive.name != "pallas_call":
        return primitive in _BOUND_TO_DTYPES or not (primitive in KERNELS or _is_known(primitive))
    return any(
        (inner.primitive in _BITCASTS and _coarsest_dtype(inner) is not None)
        or "Bitcast" in str(inner.params.get("tree"))
        for inner in walk.equations(equation.params["jaxpr"])
    )


def _is_known(primitive: Primitive) -> bool:
    """Tells JAX's primitives and ours from a library's, whose lowering may assume its dtypes."""
    return primitive.name.startswith("xlaops_") or primitive in _jax_primitives(len(sys.modules))


@functools.lru_cache(1)
def _jax_primitives(module_count: int) -> set[Primitive]:
    """JAX keeps no list of them. They are looked for again once more modules are imported."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("jax.")]
    values = (value for module in modules for value in list(vars(module).values()))
    return {value for value in values if issubclass(type(value), Primitive)}


def _are_same(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(a is b for a, b in zip(these, those, strict=True))
