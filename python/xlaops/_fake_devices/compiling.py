"""Lets a program compile ahead of time for fake devices, though no code can be made for them.

The result is a stub. Calling it is a jitted call like any other.
"""

import collections
import functools
import sys
import traceback
import types
from typing import Any

import jax
from jax.experimental.layout import Format
from jax.extend.core.primitives import jit_p
from jax.sharding import NamedSharding

from xlaops._fake_devices import calls, eager, shardings, watching
from xlaops._fake_devices.unallocated import Unallocated
from xlaops._jax.patching import Function

_NO_FIGURES = "the compiler's figures for a function, which read as placeholders"


def lower(own: Function, traced: jax.stages.Traced, **options: Any) -> jax.stages.Lowered:
    """A program that names the platforms wants the module itself, as we do."""
    if options.get("lowering_platforms"):
        lowered: jax.stages.Lowered = own(traced, **options)
        return lowered
    return _Lowered(traced, functools.partial(own, traced, **options))


def _operands(traced: Any) -> list[Any]:
    """JAX forgets the sharding of a tracer, so ours are looked up in its call of `jit(f).lower`."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    variables = next((f.f_locals for f in frames if f.f_code.co_name == "jit_lower"), {})
    given = jax.tree.leaves((traced._consts, variables.get("args"), variables.get("kwargs")))
    # Static arguments are no operands, and a scalar has no shards.
    arrays = [x for x in given if hasattr(x, "dtype") and hasattr(x, "shape") and x.shape]
    operands = []
    for kind in traced._meta_tys_flat:
        aval, sharding = kind.aval, kind.sharding
        if aval.shape and arrays and tuple(arrays[0].shape) == aval.shape:
            array = arrays.pop(0)
            sharding = array.placement if isinstance(array, Unallocated) else sharding
        sharding = sharding if isinstance(sharding, NamedSharding) else None
        operands.append(
            jax.ShapeDtypeStruct(
                aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type
            )
        )
    return operands


class _Lowered(jax.stages.Lowered):
    """Lowers only if the module is asked for, since most programs just go on to compile it."""

    def __init__(self, traced: Any, lower: Function) -> None:
        self.args_info, self.out_tree = traced.args_info, traced.out_tree
        self._traced, self._lower = traced, functools.cache(lower)
        # The shardings of the arguments that it was lowered for bind the compiled function.
        self._call = calls.of(traced._params, _operands(traced))

    def __getattr__(self, name: str) -> Any:
        if name not in jax.stages.Lowered.__slots__:
            raise AttributeError(name)
        with self._call.entered():
            return getattr(self._lower(), name)

    def cost_analysis(self) -> Any:
        watching.current().left_out(_NO_FIGURES)
        return collections.defaultdict(lambda: 1.0, flops=1.0)

    def compile(self, *args: Any, **kwargs: Any) -> jax.stages.Compiled:
        watching.current().compiled(self._call)
        return _Compiled(self)


class _Compiled(jax.stages.Compiled):
    def __init__(self, lowered: _Lowered) -> None:
        self.args_info, self.out_tree = lowered.args_info, lowered.out_tree
        self._lowered, self._traced, self._equation = lowered, lowered._traced, lowered._call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        params = self._traced._params
        pairs = zip(self._equation.in_shardings, params["in_shardings"], strict=True)
        params = dict(params, in_shardings=tuple(bound or told for bound, told in pairs))
        operands = [*self._traced._consts, *jax.tree.leaves((args, kwargs))]
        wanted = [(struct.shape, struct.dtype) for struct in self._equation.operands]
        if (given := [(x.shape, x.dtype) for x in map(jax.typeof, operands)]) != wanted:
            differing = [pair for pair in zip(wanted, given, strict=False) if pair[0] != pair[1]]
            raise TypeError(
                "Argument types differ from the types for which this computation was compiled: "
                + (f"{differing[0][0]}, but got {differing[0][1]}" if differing else "their count")
            )
        return jax.tree.unflatten(self.out_tree, jit_p.bind(*operands, **params))

    def _placed(self, found: Any) -> list[NamedSharding]:
        mesh = self._equation.mesh
        default = NamedSharding(mesh, jax.P()) if mesh else eager.default_placement()
        return [sharding or default for sharding in found]

    @property
    def input_shardings(self) -> Any:
        found = self._placed(self._equation.in_shardings)[len(self._traced._consts) :]
        return jax.tree.unflatten(self.in_tree, found)

    @property
    def output_shardings(self) -> Any:
        return jax.tree.unflatten(self.out_tree, self._placed(self._equation.result_shardings))

    @property
    def input_formats(self) -> Any:
        return jax.tree.map(functools.partial(Format, None), self.input_shardings)

    @property
    def output_formats(self) -> Any:
        return jax.tree.map(functools.partial(Format, None), self.output_shardings)

    @property
    def out_info(self) -> Any:
        return self._traced.out_info

    def as_text(self) -> str:
        watching.current().left_out("the compiled text of a function, which read as empty")
        return ""

    def runtime_executable(self) -> None:
        return None

    def cost_analysis(self) -> Any:
        return self._lowered.cost_analysis()

    def memory_analysis(self) -> Any:
        watching.current().left_out(_NO_FIGURES)
        parts = "generated_code", "argument", "output", "alias", "temp"
        sizes = {f"{host}{part}_size_in_bytes": 0 for host in ("", "host_") for part in parts}
        call = self._equation
        sizes["argument_size_in_bytes"] = sum(
            map(shardings.shard_bytes, call.operands, call.in_shardings)
        )
        return types.SimpleNamespace(**sizes, peak_memory_in_bytes=sizes["argument_size_in_bytes"])
