"""Each host passes its own data to a `jax.device_put` onto the global mesh.

`jax.device_put` takes the whole array, which must be the same on every process, and JAX asserts
that. A batch that is loaded or seeded by `jax.process_index()` works on one host, and fails on a
slice of several. Build the global array from the hosts' shares with
`jax.make_array_from_process_local_data`.
"""

from collections.abc import Iterator, Sequence

from xlaops._check.rules.unmatched_launch import Launch
from xlaops._diagnostics.findings import Finding

RULE = "hosts_pass_different_data"


def find(first: Sequence[Launch], other: Sequence[Launch], other_index: int) -> Iterator[Finding]:
    for launch, peer in zip(first, other, strict=False):
        if launch.what != peer.what:
            return
        if launch.checksum != peer.checksum:
            problem = (
                f"{launch.what} gets different values on process 0 and on process {other_index}, "
                "and JAX asserts that they are the same"
            )
            fix = (
                "give each host's share to jax.make_array_from_process_local_data, or make the "
                "same value on every host"
            )
            yield Finding(RULE, "error", problem, launch.line, fix)
            return
