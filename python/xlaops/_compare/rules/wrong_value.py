"""An error. A result has other values or another shape than on one device, or NaN that one device
does not give.

One fault makes one finding. It names the first line whose value nothing explains, and
[what is wrong with that value](comparing.md#findings). Then come the pass (forward, backward or
recomputed), the step of each loop, the results that it affects, and the likely fix.
"""

from collections.abc import Hashable, Iterable

from xlaops._compare.locate.messages import listed
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location

RULE = "wrong_value"


def of_cause(fact: str, affected: str, source: Location | None, fix: str | None) -> Finding:
    return Finding(RULE, "error", f"{fact}. It affects {affected}", source, fix)


def of_endless_loop(endless: str, other: str, source: Location | None) -> Finding:
    return Finding(RULE, "error", f"on the mesh {endless}, though it ends {other}", source)


def of_unequal_draws(axes: Iterable[Hashable], affected: str, source: Location | None) -> Finding:
    along = listed(dict.fromkeys(axes))
    fact = (
        f"the copies differ along {along}, because the devices draw different random numbers for"
        " the same elements"
    )
    return of_cause(fact, affected, source, f"give all devices along {along} the same key")
