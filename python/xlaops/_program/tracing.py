"""The one tracer, which turns `(fn, args)` into a jaxpr for all four commands.

`fn` may be any callable: jitted or not, unhashable, or bound to Flax nnx state. Arrays, floats,
`jax.ShapeDtypeStruct`s and `TensorSpec`s among the arguments are traced. Any other leaf, such as a
configuration's string, is passed as it is.
"""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Literal, primitives
from jax.sharding import Mesh, NamedSharding

from xlaops._diagnostics import locations
from xlaops._diagnostics.locations import Location, Locator
from xlaops._fake_devices import unallocated
from xlaops._jax import nested_jit
from xlaops._jaxpr import stacks
from xlaops._native import TensorSpec, refusal
from xlaops._program import failures, nnx_state


class DivergenceWarning(UserWarning):
    """Some replicas may reach a collective that others do not."""


class Input(NamedTuple):
    #: Its pytree path, as in `state['w']` or `model.layers[0].kernel`.
    name: str
    #: An array, a `jax.ShapeDtypeStruct` or a float.
    value: Any


@dataclass
class TracedStep:
    """A step's jaxpr, with what the jaxpr does not say."""

    jaxpr: ClosedJaxpr
    inputs: list[Input]
    #: One for each result: `result[0]` for what is returned, and then the nnx state that changed.
    result_names: list[str]
    #: The line for a finding that has none of its own.
    definition: Location
    #: Gives the step as `jax.jit` runs it, with its donation and shardings, ready to be lowered.
    #: The names are those of its inputs, or None where JAX has the right ones.
    jitted: Callable[[], tuple[Any, list[str] | None]]

    @functools.cached_property
    def locator(self) -> Locator:
        return stacks.locator_for(self.jaxpr)


class Failure(NamedTuple):
    """Why a step could not be traced."""

    error: Exception
    #: All the frames of the error, with those that JAX hides.
    frames: failures.Frames


def trace(fn: Callable[..., Any], args: Sequence[Any], *, op: str) -> TracedStep:
    """Traces `fn(*args)`, or raises what it raised. `op` names the caller in a refusal."""
    return Call(fn, args, op=op).trace()


def is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype") and not isinstance(leaf, type)


def abstract(leaf: Any, op: str) -> Any:
    """Turns a `TensorSpec` or an unallocated array into a `jax.ShapeDtypeStruct`."""
    if not isinstance(leaf, TensorSpec):
        return unallocated.described(leaf)
    if leaf.shape is None or None in leaf.shape:
        raise refusal(op, "shape", f"an argument must have a known shape, got {leaf}")
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype)


class Call:
    """A call of a step, split into the inputs that are traced and the rest."""

    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        op: str,
        traces_floats: bool = True,
    ) -> None:
        """Without `traces_floats`, a Python float stays a constant of the program."""
        if not callable(fn):
            raise refusal(op, "type", f"fn must be a function, got {type(fn).__name__}")
        self.definition, kwargs = locations.definition_of(fn), dict(kwargs or {})
        if isinstance(fn, functools.partial) and isinstance(fn.func, jax.stages.Wrapped):
            # What is bound to a jitted function is its argument, and no constant.
            args, kwargs, fn = (*fn.args, *args), fn.keywords | kwargs, fn.func
        self._fn, self._op = fn, op
        self._tree = jax.tree.structure((tuple(args), kwargs), is_leaf=nnx_state.is_node)
        named = zip(nnx_state.argument_names(fn, len(args)), args, strict=True)
        leaves = [
            (name + jax.tree_util.keystr(path), leaf)
            for name, argument in (*named, *sorted(kwargs.items()))
            for path, leaf in jax.tree.leaves_with_path(argument, is_leaf=nnx_state.is_node)
        ]
        self._argument_count = len(leaves)
        self._nodes = {id(leaf): (name, leaf) for name, leaf in leaves if nnx_state.is_node(leaf)}
        nnx_state.rebound(fn, lambda name, node: self._nodes.setdefault(id(node), (name, node))[1])
        self._state = None
        if self._nodes:
            self._state = nnx_state.State(*zip(*self._nodes.values(), strict=True))
            leaves += self._state.arrays.items()
        self._leaves = [leaf for _, leaf in leaves]
        #: By their positions among the leaves.
        self._inputs = {
            position: Input(name, abstract(leaf, op))
            for position, (name, leaf) in enumerate(leaves)
            if not nnx_state.is_node(leaf)
            and (is_array(leaf) or (traces_floats and _is_float(leaf)))
        }
        #: The identity and the type of each input's last tracer. Keeping the tracer would leak it.
        self._traced_as: dict[int, tuple[int, Any]] = {}

    @property
    def inputs(self) -> list[Input]:
        return list(self._inputs.values())

    def trace(self) -> TracedStep:
        outcome = self.attempt()
        if isinstance(outcome, Failure):
            raise outcome.error
        return outcome

    def attempt(self) -> TracedStep | Failure:
        """Tries again for as long as a failure may come from the way that we pass the inputs."""
        while True:
            try:
                return self._trace()
            except Exception as error:
                failure = Failure(error, failures.frames_of_failure(self._trace))
            wanted = failures.wanted_shardings(failure.frames)
            if not (self._shard_inputs(wanted) or self._keep_floats_static()):
                return failure

    def _trace(self) -> TracedStep:
        inputs, result_names = self.inputs, list[str]()

        # JAX caches a trace by its function, so each attempt needs a new one.
        def step(*tracers: Any) -> list[Any]:
            with nested_jit.kept_whole():
                results = self._run(tracers)
            result_names[:] = results
            return list(results.values())

        with without_divergence_warnings():
            jaxpr = jax.make_jaxpr(step)(*(value for _, value in inputs))

        def jitted() -> tuple[Any, list[str] | None]:
            with without_divergence_warnings():
                if isinstance(self._fn, jax.stages.Wrapped) and not self._nodes:
                    # Only the outermost jit keeps its layouts and its compiler options.
                    leaves = [abstract(leaf, self._op) for leaf in self._leaves]
                    args, kwargs = jax.tree.unflatten(self._tree, leaves)
                    traced = self._fn.trace(*args, **kwargs)
                    return getattr(traced, "traced", traced), None
                outer = jax.jit(step, **_options_of_inner_jits(jaxpr, inputs))
                return outer.trace(*(value for _, value in inputs)), [name for name, _ in inputs]

        return TracedStep(jaxpr, inputs, result_names, self.definition, jitted)

    def _run(self, tracers: Sequence[Any]) -> dict[str, Any]:
        """Calls the step on tracers. Returns its results and the state that it changed, by name."""
        given = dict(zip(self._inputs, tracers, strict=True))
        self._traced_as = {k: (id(tracer), jax.typeof(tracer)) for k, tracer in given.items()}
        leaves = [given.get(k, leaf) for k, leaf in enumerate(self._leaves)]
        leaves, arrays = leaves[: self._argument_count], leaves[self._argument_count :]
        fn, copies = self._fn, dict[int, Any]()
        if self._state:
            copies = dict(zip(self._nodes, self._state.copies(arrays), strict=True))
            fn = nnx_state.rebound(fn, lambda _, node: copies[id(node)])
            leaves = [copies.get(id(leaf), leaf) for leaf in leaves]
        args, kwargs = jax.tree.unflatten(self._tree, leaves)
        returned = jax.tree.leaves_with_path(fn(*args, **kwargs))
        results = [(f"result{jax.tree_util.keystr(path)}", leaf) for path, leaf in returned]
        if self._state:
            before = dict(zip(self._state.arrays, arrays, strict=True))
            names = [name for name, _ in self._nodes.values()]
            after = nnx_state.State(names, list(copies.values())).arrays
            results += [
                (name, leaf) for name, leaf in after.items() if leaf is not before.get(name)
            ]
        # Unlike the result of a jitted function, that of a step may hold anything.
        return {name: x for name, x in results if is_array(x) or isinstance(x, int | float)}

    def _shard_inputs(self, wanted: list[tuple[Any, NamedSharding]]) -> bool:
        """Shards inputs that are on no mesh as the program wants. Tells whether there were any."""
        unsharded = {
            k: traced
            for k, traced in self._traced_as.items()
            if not isinstance(getattr(self._inputs[k].value, "sharding", None), NamedSharding)
        }
        count = len(unsharded)
        for operand, sharding in wanted:
            # Inside a `jit` an argument has another tracer, of the same type.
            alike = [k for k, (_, aval) in unsharded.items() if aval == jax.typeof(operand)]
            for k in sorted(alike, key=lambda k: unsharded[k][0] != id(operand))[:1]:
                _, aval = unsharded.pop(k)
                struct = jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding)
                self._inputs[k] = self._inputs[k]._replace(value=struct)
        return len(unsharded) < count

    def _keep_floats_static(self) -> bool:
        """A dropout rate may be a static argument, or be tested by an `if`."""
        count = len(self._inputs)
        self._inputs = {k: old for k, old in self._inputs.items() if not _is_float(old.value)}
        return len(self._inputs) < count


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | complex)


def _options_of_inner_jits(program: ClosedJaxpr, inputs: Sequence[Input]) -> dict[str, Any]:
    """Lifts the donation and the shardings of the jitted functions that a wrapper calls."""
    jaxpr, donated = program.jaxpr, set()
    taken_as: dict[Any, NamedSharding] = {}
    given_as: dict[Any, NamedSharding] = {}
    for equation in jaxpr.eqns:
        if equation.primitive is not primitives.jit_p:
            continue
        options = equation.params
        operands = zip(
            equation.invars, options["in_shardings"], options["donated_invars"], strict=True
        )
        for operand, sharding, is_donated in operands:
            if not isinstance(operand, Literal):
                donated |= {operand} if is_donated else set()
                if _is_on_devices(sharding):
                    taken_as.setdefault(operand, sharding)
        results = zip(equation.outvars, options["out_shardings"], strict=True)
        given_as |= {result: sharding for result, sharding in results if _is_on_devices(sharding)}
    return {
        "donate_argnums": [k for k, variable in enumerate(jaxpr.invars) if variable in donated],
        "in_shardings": tuple(
            None if _is_on_devices(getattr(value, "sharding", None)) else taken_as.get(variable)
            for variable, (_, value) in zip(jaxpr.invars, inputs, strict=True)
        ),
        "out_shardings": [
            None if isinstance(result, Literal) else given_as.get(result)
            for result in jaxpr.outvars
        ],
    }


def _is_on_devices(sharding: Any) -> bool:
    return isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, Mesh)


def without_divergence_warnings() -> AbstractContextManager[None]:
    """Silences `replicate`, for a caller that will report the same findings itself."""
    return warnings.catch_warnings(action="ignore", category=DivergenceWarning)
