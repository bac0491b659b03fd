"""Runs of MaxText on real TPUs that others published. `runs.csv` has the address of each."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from xlaops._inspect.estimate.timing import Timing
from xlaops._inspect.partitioner.summary import Summary
from xlaops._program import topologies


class Run(NamedTuple):
    id: str
    topology: topologies.Topology
    #: `main` for MaxText itself, or `hunyuan3` for the fork.
    checkout: str
    settings: list[str]
    #: False if it was refused for lack of memory.
    ran: bool
    seconds: float | None
    memory_bytes: float | None
    tokens_per_device: int
    #: The runs of one series differ in one setting.
    series: set[str]

    @property
    def source(self) -> str:
        """Names who published it, and for which chips."""
        return self.id.partition("-")[0]


class Stored(NamedTuple):
    """A run's partitioned step, and the mesh that MaxText laid out for it."""

    summary: Summary
    device_ids: Any
    axis_names: tuple[str, ...]

    def timing(self, run: Run) -> Timing:
        mesh = Mesh(np.array(run.topology.devices)[self.device_ids], self.axis_names)
        return Timing(self.summary, mesh, run.topology)


def read() -> list[Run]:
    with Path(__file__).with_name("runs.csv").open(newline="") as file:
        return [
            Run(
                id=row["id"],
                topology=topologies.parse(
                    f"{row['chip']}:{row['topology']}", int(row["slices"]), op=""
                ),
                checkout=row["maxtext"],
                settings=row["settings"].split(),
                ran=row["outcome"] == "ran",
                seconds=float(row["step_seconds"] or 0) or None,
                memory_bytes=float(row["peak_hbm_gib"] or 0) * 2**30 or None,
                tokens_per_device=int(row["tokens_per_device"]),
                series=set(row["series"].split(";")) - {""},
            )
            for row in csv.DictReader(file)
        ]
