"""Inspects a `build` on one mesh after another, and takes a failure for an answer."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from xlaops._diagnostics import locations, source_text, units
from xlaops._inspect import inspection
from xlaops._inspect.partitioner.partitioning import Partitioner
from xlaops._inspect.report.report import Report
from xlaops._jax.self_test import UnsupportedJaxError
from xlaops._native import InvalidArgumentError
from xlaops._program import building, meshes
from xlaops._program.topologies import Topology

OP = "tpu.plan"
MAX_REASON = 400
Sizes = dict[str, int]


@dataclass(frozen=True)
class Rejection:
    """Why a mesh will not do."""

    mesh: Sizes = field(hash=False)
    #: One line.
    reason: str
    #: `path:line` in the user's code.
    source: str | None

    def __str__(self) -> str:
        where = f" ({source_text.label(self.source)})" if self.source else ""
        return f"{units.mesh(self.mesh)}: {self.reason}{where}"


Outcome = Report | Rejection


class Attempts(ExitStack):
    """Within it, one partitioner serves all the meshes."""

    def __init__(self, build: building.Build, topology: Topology, explicit: bool) -> None:
        super().__init__()
        self.build, self.topology, self.explicit = build, topology, explicit
        self.first_error: BaseException | None = None

    def __enter__(self) -> Self:
        self._partitioner = self.enter_context(Partitioner())
        return self

    def outcome(self, sizes: Sizes) -> Outcome:
        def inspect(fn: Any, *args: Any) -> Report:
            return inspection.inspect(fn, args, mesh, self._partitioner)

        try:
            mesh = meshes.tpu_mesh(self.topology, sizes, explicit=self.explicit, op=OP)
            return building.use(self.build, mesh, inspect, op=OP)
        # A program may refuse a mesh in any way, and each is reported.
        except (Exception, SystemExit) as error:
            if not _depends_on_mesh(error):
                raise
            self.first_error = self.first_error or error
            return Rejection(
                sizes, _reason(error), locations.locate(locations.stack_of_error(error)) or None
            )


def _depends_on_mesh(error: BaseException) -> bool:
    is_no_build = isinstance(error, InvalidArgumentError) and error.constraint == building.FORM
    return not (is_no_build or isinstance(error, UnsupportedJaxError))


def _reason(error: BaseException) -> str:
    text = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    # JAX's messages begin with what failed and end with why, with whole shardings between.
    half = MAX_REASON // 2
    return text if len(text) <= MAX_REASON else f"{text[:half]} ... {text[-half:]}"
