"""Compiles a program once, and runs it on any inputs."""

import functools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jax.interpreters import partial_eval

from xlaops._compare import keys
from xlaops._compare.run import recording, sites
from xlaops._compare.run.faults import RunFault
from xlaops._compare.run.programs import Array, Program
from xlaops._compare.run.sites import Kind, Site
from xlaops._diagnostics.findings import Finding
from xlaops._testing import exchange

#: A `while_loop` first gets this many runs, and then four times as many while there is time.
FIRST_LOOP_LIMIT = 1000


class Outcome(NamedTuple):
    results: list[jax.Array]
    #: What each site did, as `recording.Records` describes.
    records: dict[Site, Array]

    @property
    def _loops(self) -> dict[Site, Array]:
        return {site: x.max(0) for site, x in self.records.items() if site.kind is Kind.LOOP}

    @property
    def endless_loop(self) -> Site | None:
        """A `while_loop` that had not ended at its limit. The results then mean nothing."""
        return next((site for site, (_, stopped, *_) in self._loops.items() if stopped > 0), None)

    @property
    def longest_loop(self) -> int:
        return int(max([0, *(runs for *_, runs, _ in self._loops.values())]))


class Executable:
    def __init__(self, program: Program, *, records_coverage: bool = False) -> None:
        self.program, self._records_coverage = program, records_coverage
        self.loop_limit = FIRST_LOOP_LIMIT

    @functools.cached_property
    def _live(self) -> ClosedJaxpr:
        """The program without what no result depends on, which needs no coverage."""
        closed = self.program.closed
        with self.program.entered():
            jaxpr, _, _ = partial_eval.dce_jaxpr_consts(
                closed.jaxpr, [True] * len(closed.out_avals), instantiate=True
            )
        return ClosedJaxpr(jaxpr, closed.consts)

    @functools.cached_property
    def _sites(self) -> dict[sites.Path, Site]:
        return sites.sites_of(self._live, loops_only=not self._records_coverage)

    @functools.cached_property
    def compiled(self) -> jax.stages.Compiled:
        closed, watched = self._live, self._sites
        avals = [variable.aval for variable in (*closed.jaxpr.constvars, *closed.jaxpr.invars)]

        def run(loop_limit: jax.Array, *arrays: jax.Array) -> Any:
            inputs = map(keys.typed, arrays, avals)
            results, records = recording.evaluate(closed, watched, loop_limit, *inputs)
            return list(map(keys.plain, results)), records

        with self.program.entered():
            types = [
                jax.ShapeDtypeStruct(*keys.form(aval), sharding=sharding)
                for aval, sharding in zip(avals, self.program.shardings, strict=True)
            ]
            return jax.jit(run).lower(np.int64(0), *types).compile()

    def run(self, inputs: Sequence[Array], *, patience: float = 0.0) -> Outcome:
        """Gives loops more runs for as long as the whole run takes less than `patience` seconds."""
        compiled = self.compiled
        while True:
            start = time.monotonic()
            outcome = self._run_once(compiled, inputs)
            if not outcome.endless_loop or time.monotonic() - start > patience:
                return outcome
            self.loop_limit *= 4

    def _run_once(self, compiled: jax.stages.Compiled, inputs: Sequence[Array]) -> Outcome:
        with self.program.entered(), exchange.refusals_heard() as refusals:
            # Runs that nobody awaits can take the threads that a collective waits for.
            results, raw = jax.block_until_ready(compiled(np.int64(self.loop_limit), *inputs))
        for rule, problem, source in refusals:
            raise RunFault(Finding(rule, "error", problem, source))
        return Outcome(results, {site: np.asarray(raw[path]) for path, site in self._sites.items()})
