"""Many devices of a slice hold the same copy of state that the program updates.

Shard it along the axes that it is replicated over. Sharding what a product reads costs a gather, so
weights that are replicated beside a sharded optimizer state are taken for a choice, as are weights
that are only read, until they fill a quarter of a chip. One copy for each slice is never counted.
"""

from collections.abc import Iterator
from typing import NamedTuple

from xlaops._diagnostics import units
from xlaops._diagnostics.findings import Finding
from xlaops._inspect.estimate import memory
from xlaops._inspect.partitioner.summary import Argument
from xlaops._inspect.rules._evidence import MUCH_OF_A_CHIP, Evidence, Replicas, along, some

RULE = "replicated_state"


class _Held(NamedTuple):
    name: str
    argument: Argument
    replicas: Replicas

    @property
    def spare_bytes(self) -> int:
        return self.argument.bytes - self.argument.bytes // self.replicas.copies

    @property
    def size(self) -> float:
        """In proportion to the whole array's, so a weight and its optimizer's state agree."""
        return self.argument.elements / self.replicas.copies


def find(evidence: Evidence) -> Iterator[Finding]:
    arguments = [
        _Held(memory.name_of(k, argument), argument, evidence.replicas(argument.replicas))
        for k, argument in enumerate(evidence.summary.arguments)
    ]
    if sum(held.spare_bytes for held in arguments) < MUCH_OF_A_CHIP * evidence.limit:
        arguments = _without_choices(arguments)
    found = sorted((held for held in arguments if held.spare_bytes), key=lambda h: -h.spare_bytes)
    if evidence.is_much_memory(spare := sum(held.spare_bytes for held in found)):
        count, axes = found[0].replicas
        names = some([held.name for held in found])
        problem = f"{count} devices along {along(axes)} hold the same copy of {names}"
        fix = f"shard it along {along(axes)} to free {units.size(spare)} on each"
        yield Finding(RULE, "warning", problem, evidence.line_of(found[0].argument), fix)


def _without_choices(arguments: list[_Held]) -> list[_Held]:
    """Keeps what is updated, but no weight whose optimizer state is sharded further."""
    state = [held for held in arguments if held.argument.updated_by is not None]
    most_first = sorted(state, key=lambda held: -held.replicas.copies)
    fewest = {held.size: held.replicas.copies for held in most_first}
    return [h for h in state if not h.argument.is_multiplied or h.replicas.copies == fewest[h.size]]
