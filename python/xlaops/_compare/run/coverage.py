"""Adds up which ways the sites went over all runs, and names those that were never taken."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from xlaops._compare.run.programs import Array
from xlaops._compare.run.sites import Site


class Gap(NamedTuple):
    """A way that a site did not go, and that may hide a fault."""

    site: Site
    way: int
    #: The shards on which it did not.
    shards: list[int]

    @property
    def is_everywhere(self) -> bool:
        return len(self.shards) == self.site.shards

    def __str__(self) -> str:
        where = (
            "" if self.is_everywhere else f"on {len(self.shards)} of {self.site.shards} shards, "
        )
        return f"{where}{self.site.ways[self.way].complaint}"


class Coverage:
    def __init__(self) -> None:
        self._sites: dict[Site, None] = {}
        #: By the sites' keys, so that a line is covered if any of its runs is.
        self._records: dict[Hashable, Array] = {}

    def add(self, records: Mapping[Site, Array]) -> None:
        for site, record in records.items():
            self._sites[site] = None
            self._records[site.key] = np.fmax(self._records.get(site.key, record), record)

    def gaps(self) -> Iterator[Gap]:
        """Leaves out the sites in a branch that never ran, since that is a gap itself."""
        for site in self._sites:
            taken = self._records[site.key][:, : len(site.ways)]
            for number, way in enumerate(site.ways):
                # A shard that never ran the site has -inf.
                gap = Gap(site, number, np.flatnonzero(taken[:, number] <= 0).tolist())
                is_missed = gap.is_everywhere or (gap.shards and way.on_each_shard)
                if way.complaint and is_missed and (taken[gap.shards] >= 0).any():
                    yield gap
