"""Evaluates a jaxpr under JAX's tracing, and also records which way each of its sites goes.

The records are further results of the one compiled program, so they cost no callback and no second
compilation. Control flow with a site inside is rebuilt to carry them out, and every `while_loop` is
given a limit, so that it ends on any inputs.
"""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, primitives
from jax.sharding import NamedSharding

from xlaops._compare.run.sites import Kind, Path, Site, operands_of
from xlaops._jaxpr import jaxprs, views, walk

#: A site's record has a row for each shard. It holds 1 for each way that was taken, and then the
#: largest and minus the smallest difference of the operands. So `maximum` merges two records.
Records = dict[Path, jax.Array]
_Results = tuple[list[Any], Records]


def evaluate(
    closed: ClosedJaxpr, sites: Mapping[Path, Site], loop_limit: jax.Array, *inputs: Any
) -> _Results:
    """`inputs` are the constants and then the arguments."""
    prefixes = {path[:end] for path in sites for end in range(len(path) + 1)}
    count = len(closed.jaxpr.constvars)
    return _Recorder(sites, prefixes, loop_limit).body(closed, (), inputs[count:], inputs[:count])


@dataclass(frozen=True)
class _Recorder:
    sites: Mapping[Path, Site]
    #: The paths of all that has a site inside.
    prefixes: set[Path]
    loop_limit: jax.Array
    #: How many devices run the code, each on its own shard.
    shards: int = 1
    #: The manual axes along which a type says whether it varies.
    typed_axes: frozenset[Hashable] = frozenset()

    def body(
        self,
        body: ClosedJaxpr | Jaxpr,
        path: Path,
        operands: Sequence[Any],
        constants: Sequence[Any] | None = None,
    ) -> _Results:
        paths = {equation: (*path, number) for number, equation in enumerate(body.eqns)}
        records: Records = {}

        def record(equation: JaxprEqn, *operands: Any) -> list[Any]:
            results, new = self._equation(equation, paths[equation], list(operands))
            records.update(new)
            return results

        def instead(equation: JaxprEqn) -> Callable[..., Any] | None:
            return functools.partial(record, equation) if paths[equation] in self.prefixes else None

        return walk.evaluate(body, instead, *operands, constants=constants), records

    def _equation(self, equation: JaxprEqn, path: Path, operands: list[Any]) -> _Results:
        records: Records = {}
        match view := views.view(equation):
            case views.Call(body, inputs):
                return self._call(equation, body, (*path, 0), [operands[k] for k in inputs])
            case views.ShardMap():
                return self._shard_map(view, (*path, 0), operands)
            case views.Scan():
                return self._scan(view, (*path, 0), operands)
            case views.While():
                return self._while(view, path, operands)
            case views.Cond(branches):
                results, records = self._cond(branches, path, operands)
            case _:
                results = [equation.primitive.bind(*operands, **equation.params)]
        if site := self.sites.get(path):
            records[path] = self._record(site, *operands_of(site, equation, operands))
        return results, records

    def _record(self, site: Site, first: Any, second: Any) -> jax.Array:
        first, second = (jnp.asarray(x).real.astype(np.float64) for x in (first, second))
        taken = [jnp.any(way.is_taken(first, second)) for way in site.ways]
        margins = [
            jnp.max(sign * (first - second), initial=-np.inf)
            if site.slopes or site.kind is Kind.LOOP
            else 0.0
            for sign in (1, -1)
        ]
        return self._varying(jnp.stack([*taken, *margins], dtype=np.float64)[None])

    def _varying(self, record: jax.Array) -> jax.Array:
        """Gives every record one type, since branches and loops insist on it."""
        missing = tuple(self.typed_axes - jaxprs.varying(jax.typeof(record)))
        return lax.pcast(record, missing, to="varying") if missing else record

    def _blank(self, prefix: Path) -> Records:
        """Returns the records of the sites inside an equation that has not run."""
        return {
            path: self._varying(jnp.full((site.shards // self.shards, len(site.ways) + 2), -np.inf))
            for path, site in self.sites.items()
            if path[: len(prefix)] == prefix and path != prefix
        }

    def _call(self, equation: JaxprEqn, body: Any, path: Path, operands: list[Any]) -> _Results:
        def call(*operands: Any) -> _Results:
            return self.body(body, path, operands)

        if equation.primitive is not primitives.jit_p:
            return call(*operands)
        taken, given = (
            [x if isinstance(x, NamedSharding) else None for x in equation.params[name]]
            for name in ("in_shardings", "out_shardings")
        )
        if not any((*taken, *given)):
            return call(*operands)
        jitted = jax.jit(call, in_shardings=tuple(taken), out_shardings=(given, None))
        results: _Results = jitted(*operands)
        return results

    def _shard_map(self, view: views.ShardMap, path: Path, operands: list[Any]) -> _Results:
        inside = replace(
            self,
            shards=self.shards * math.prod(view.sizes.values()),
            typed_axes=self.typed_axes.union(view.sizes) if view.check_vma else frozenset(),
        )
        results, records = jax.shard_map(
            lambda *operands: inside.body(view.body, path, operands),
            mesh=view.mesh,
            in_specs=view.in_specs,
            out_specs=(list(view.out_specs), jax.P(tuple(view.sizes))),
            axis_names=set(view.sizes),
            check_vma=view.check_vma,
        )(*operands)
        return results, {path: self._varying(_replicated(x)) for path, x in records.items()}

    def _scan(self, view: views.Scan, path: Path, operands: list[Any]) -> _Results:
        start, count = view.carried.start, len(view.carried)

        def step(state: _Results, rows: list[Any]) -> tuple[_Results, list[Any]]:
            carried, records = state
            results, new = self.body(view.body, path, [*operands[:start], *carried, *rows])
            return (results[:count], _merged(records, new)), results[count:]

        first = operands[start : start + count], self._blank(path)
        (carried, records), stacked = lax.scan(
            step, first, operands[start + count :], view.length, view.reverse
        )
        return [*carried, *stacked], records

    def _while(self, view: views.While, path: Path, operands: list[Any]) -> _Results:
        def tested(runs: Any, carried: list[Any], records: Records) -> Any:
            (goes_on,), new = self.body(view.test, (*path, 0), operands[view.test_fixed] + carried)
            return runs, goes_on, carried, _merged(records, new)

        def step(state: Any) -> Any:
            runs, goes_on, carried, records = state
            results, new = self.body(view.body, (*path, 1), operands[view.body_fixed] + carried)
            if jnp.ndim(goes_on):
                # Under `vmap` the test has an answer for each row, and finished rows stand still.
                results = [
                    jnp.where(jnp.expand_dims(goes_on, range(goes_on.ndim, new.ndim)), new, old)
                    for new, old in zip(results, carried, strict=True)
                ]
            return tested(runs + 1, results, _merged(records, new))

        runs, goes_on, results, records = lax.while_loop(
            lambda state: jnp.any(state[1]) & (state[0] < self.loop_limit),
            step,
            tested(np.int64(0), operands[view.carried], self._blank(path)),
        )
        return results, records | {path: self._record(self.sites[path], runs, jnp.any(goes_on))}

    def _cond(self, branches: Sequence[Any], path: Path, operands: list[Any]) -> _Results:
        def branch(number: int, *operands: Any) -> _Results:
            results, records = self.body(branches[number], (*path, number), operands)
            return results, self._blank(path) | records

        functions = [functools.partial(branch, number) for number in range(len(branches))]
        results: _Results = lax.switch(operands[0], functions, *operands[1:])
        return results


def _merged(old: Records, new: Records) -> Records:
    return old | {path: jnp.maximum(old[path], record) for path, record in new.items()}


def _replicated(record: jax.Array) -> jax.Array:
    """With explicit axes, a record's sharding is part of its type."""
    sharding = jax.typeof(record).sharding
    if any(jaxprs.partitions(sharding.spec)):
        record = jax.reshard(record, sharding.update(spec=jax.P()))
    return record
