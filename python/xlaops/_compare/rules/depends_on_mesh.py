"""A warning. A result differs for one of three known causes, and agrees when the step is compared
again without it.

| cause | it is compared with |
| --- | --- |
| each device draws its own random numbers | the draws held constant; `check` judges the keys |
| `moe.route` drops tokens at its capacity | no capacity |
| a float8 scale is taken from each shard | no rounding to float8 |

A capacity of your own is a `wrong_value`, since nothing tells it from a fault that looks the same.
If the drops are meant, accept that finding with `# xlaops: accept[wrong_value]`, and compare once
more with a capacity that drops nothing. NaN that appears on the mesh alone is always an error.
"""

from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location

RULE = "depends_on_mesh"


def of_capacity(affected: str, source: Location) -> Finding:
    problem = (
        "tokens beyond a capacity are dropped here, and which ones depends on the mesh."
        f" That changes {affected}. The step was compared with no capacity instead"
    )
    return Finding(RULE, "warning", problem, source)


def of_draws(affected: str, other: str, source: Location | None) -> Finding:
    problem = (
        f"the devices draw other random numbers than are drawn {other}, which changes"
        f" {affected}. The step was compared with its draws held constant instead"
    )
    return Finding(RULE, "warning", problem, source)


def of_float8(affected: str, source: Location | None) -> Finding:
    problem = f"from here on, the rounding to float8 depends on the mesh. It affects {affected}"
    fix = "take each scale over the same elements on every mesh, as with lax.pmax"
    return Finding(RULE, "warning", problem, source, fix)
