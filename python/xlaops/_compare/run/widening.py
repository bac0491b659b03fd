"""Turns a program's narrow floats into float32, without tracing it again."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, DropVar, Jaxpr, Literal, Var, new_jaxpr_eqn, primitives

from xlaops._jaxpr import jaxprs
from xlaops._jaxpr.walk import equations

WIDE = np.dtype("float32")
#: These read a float's bits, or run code that was written for its type.
_BOUND_TO_TYPES = frozenset(
    (
        *("bitcast_convert_type", "bitcast", "pack_elementwise", "unpack_elementwise"),
        *("pure_callback", "io_callback", "buffer_callback", "ffi_call", "call_hi_primitive"),
    )
)


def is_narrow(dtype: Any) -> bool:
    return dtype is not None and jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4


def _dtype(aval: Any) -> Any:
    return getattr(getattr(aval, "inner_aval", aval), "dtype", None)


def widened(closed: Any) -> tuple[Any, list[tuple[Any, np.dtype[Any]]]]:
    """The closed jaxpr in float32, and each equation that must still round, with its type."""
    widener = _Widener()
    return widener.value(closed), widener.rounding


class _Widener:
    """What does not change stays the same object, since JAX's caches go by identity."""

    def __init__(self) -> None:
        self.rounding: list[tuple[Any, np.dtype[Any]]] = []
        self._variables: dict[Any, Any] = {}
        self._jaxprs: dict[int, Any] = {}

    def value(self, old: Any) -> Any:
        """Any parameter of an equation."""
        if isinstance(old, Jaxpr | ClosedJaxpr):
            if id(old) not in self._jaxprs:
                self._jaxprs[id(old)] = self._jaxpr(old)
            return self._jaxprs[id(old)]
        if isinstance(old, np.dtype | type(jnp.bfloat16)):
            return WIDE if is_narrow(np.dtype(old)) else old
        if isinstance(old, jax.core.AbstractValue | jax.ShapeDtypeStruct):
            return self._type(old)
        if isinstance(old, tuple | list):
            items = list(map(self.value, old))
            return old if _are_same(items, old) else getattr(old, "_make", type(old))(items)
        if dataclasses.is_dataclass(old) and not isinstance(old, type):
            fields = {f.name: getattr(old, f.name) for f in dataclasses.fields(old) if f.init}
            new = {name: self.value(each) for name, each in fields.items()}
            is_same = _are_same(new.values(), fields.values())
            return old if is_same else dataclasses.replace(old, **new)
        return old

    def _type(self, aval: Any) -> Any:
        if not is_narrow(_dtype(aval)):
            return aval
        if hasattr(aval, "inner_aval"):
            return aval.update(inner_aval=self._type(aval.inner_aval))
        return aval.update(dtype=WIDE)

    def _atom(self, atom: Any) -> Any:
        if not is_narrow(_dtype(atom.aval)):
            return atom
        if isinstance(atom, Literal):
            return Literal(np.asarray(atom.val).astype(WIDE), self._type(atom.aval))
        if atom not in self._variables:
            kind = DropVar if isinstance(atom, DropVar) else Var
            self._variables[atom] = kind(self._type(atom.aval))
        return self._variables[atom]

    def _effects(self, effects: Any) -> Any:
        """A read or a write of a reference names its variable."""
        return {
            each.replace(self._atom(each.input))
            if isinstance(getattr(each, "input", None), Var)
            else each
            for each in effects
        }

    def _jaxpr(self, old: Any) -> Any:
        jaxpr, constants = jaxprs.opened(old)
        parts = {
            "constvars": list(map(self._atom, jaxpr.constvars)),
            "invars": list(map(self._atom, jaxpr.invars)),
            "outvars": list(map(self._atom, jaxpr.outvars)),
            "eqns": [new for each in jaxpr.eqns for new in self._equation(each)],
        }
        if all(_are_same(new, getattr(jaxpr, name)) for name, new in parts.items()):
            return old
        new = jaxpr.replace(
            **parts, effects=self._effects(jaxpr.effects), debug_info=jaxpr.debug_info
        )
        if not constants and isinstance(old, Jaxpr):
            return new
        wide = [
            np.asarray(each).astype(WIDE) if is_narrow(_dtype(variable.aval)) else each
            for each, variable in zip(constants, jaxpr.constvars, strict=True)
        ]
        return ClosedJaxpr(new, wide)

    def _equation(self, old: Any) -> list[Any]:
        if _is_bound_to_types(old):
            return self._between_casts(old)
        parameters = {name: self.value(each) for name, each in old.params.items()}
        if old.primitive is primitives.reduce_precision_p:
            info = jnp.finfo(self._type(old.invars[0].aval).dtype)
            parameters.update(exponent_bits=info.nexp, mantissa_bits=info.nmant)
        if isinstance(
            parameters.get("precision"), jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset
        ):
            parameters["precision"] = None
        inputs, outputs = (list(map(self._atom, atoms)) for atoms in (old.invars, old.outvars))
        if _are_same(
            [*inputs, *outputs, *parameters.values()],
            [*old.invars, *old.outvars, *old.params.values()],
        ):
            return [old]
        effects = self._effects(old.effects)
        return [old.replace(invars=inputs, outvars=outputs, params=parameters, effects=effects)]

    def _between_casts(self, old: Any) -> list[Any]:
        def cast(source: Any, target: Any) -> Any:
            parameters = dict(new_dtype=target.aval.dtype, weak_type=False, sharding=None)
            primitive = primitives.convert_element_type_p
            return new_jaxpr_eqn(
                [source], [target], primitive, parameters, set(), old.source_info, old.ctx
            )

        def fresh(atom: Any) -> Any:
            return Var(atom.aval) if is_narrow(_dtype(atom.aval)) else atom

        inputs, outputs = list(map(fresh, old.invars)), list(map(fresh, old.outvars))
        before = [
            cast(self._atom(a), b) for a, b in zip(old.invars, inputs, strict=True) if a is not b
        ]
        after = [
            cast(b, self._atom(a)) for a, b in zip(old.outvars, outputs, strict=True) if a is not b
        ]
        # Making a narrow float from bits, as a random draw does, loses nothing.
        is_exact = old.primitive is primitives.bitcast_convert_type_p
        for each in inputs if is_exact else [*inputs, *outputs]:
            if is_narrow(_dtype(each.aval)):
                self.rounding.append((old, each.aval.dtype))
        edited = old.replace(invars=inputs, outvars=outputs) if before or after else old
        return [*before, edited, *after]


def _is_bound_to_types(equation: Any) -> bool:
    if equation.primitive.name != "pallas_call":
        return equation.primitive.name in _BOUND_TO_TYPES
    return any(
        inner.primitive.name in _BOUND_TO_TYPES
        and any(is_narrow(_dtype(atom.aval)) for atom in (*inner.invars, *inner.outvars))
        for inner in equations(equation.params["jaxpr"])
    )


def _are_same(these: Any, those: Any) -> bool:
    return len(these) == len(those) and all(a is b for a, b in zip(these, those, strict=True))
