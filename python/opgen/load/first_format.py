"""What specs meant before they could state their traits. None of the project's own needs this."""

from opgen.model import Op, Trait


def implied_traits(op: Op) -> frozenset[Trait]:
    if op.reads("num_replicas"):
        return frozenset([Trait.COLLECTIVE])
    return frozenset([Trait.PER_REPLICA] if op.stablehlo == "replica_id" else [])
