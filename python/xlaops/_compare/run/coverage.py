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
    #: On how many of the site's shards.
    shards: int

    def __str__(self) -> str:
        text, total = self.site.ways[self.way].complaint, self.site.shards
        return f"on {self.shards} of {total} shards, {text}" if self.shards < total else f"{text}"


class Coverage:
    def __init__(self) -> None:
        self._sites: dict[Site, None] = {}
        #: By the sites' keys, so that a line is covered if any of its runs is.
        self._records: dict[Hashable, Array] = {}

    def add(self, records: Mapping[Site, Array]) -> None:
        for site, record in records.items():
            self._sites[site] = None
            self._records[site.key] = np.fmax(self._records.get(site.key, record), record)

    def shards_without(self, site: Site, way: int) -> int:
        return int(np.count_nonzero(self._records[site.key][:, way] <= 0))

    def gaps(self) -> Iterator[Gap]:
        """Leaves out the sites in a branch that never ran, since that is a gap itself."""
        for site in self._sites:
            has_run = (self._records[site.key][:, : len(site.ways)] >= 0).any()
            for number, way in enumerate(site.ways):
                missed = self.shards_without(site, number)
                is_missed = missed == site.shards or (missed and way.on_each_shard)
                if has_run and way.complaint and is_missed:
                    yield Gap(site, number, missed)
