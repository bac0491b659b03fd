"""Warnings of what a comparison could not see, so that no findings means that it looked."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xlaops._compare.run.programs import Array, Program
from xlaops._diagnostics import locations
from xlaops._diagnostics.findings import Finding
from xlaops._diagnostics.locations import Location
from xlaops._jaxpr import stacks

RULE = "not_compared"
MAX_NAMES = 5


def named(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMES
    return ", ".join(names[:MAX_NAMES]) + f" and {more} more" * (more > 0)


def warning(message: str, source: Location | None, fix: str | None = None) -> Finding:
    return Finding(RULE, "warning", message, source, fix)


def line_of(*equations: Any) -> Location | None:
    lines = (locations.locate(stacks.stack_of(equation)) for equation in equations)
    return next(filter(None, lines), None)


def has_nan(array: Array) -> bool:
    """A few infinities are a mask's. More are an overflow."""
    if array.dtype.kind not in "fc" or np.isfinite(array).all():
        return False
    return bool(np.isnan(array).any() or np.isposinf(array.real).any() or np.isinf(array).all())


def of_programs(
    ours: Program, theirs: Program, other: str, source: Location | None
) -> Iterator[Finding]:
    pairs = zip(ours.names, ours.closed.out_avals, theirs.closed.out_avals, strict=True)
    for name, this, that in pairs:
        if this.shape != that.shape:
            shapes = f"{list(this.shape)} on the mesh and {list(that.shape)} {other}"
            yield warning(f"{name} was not compared: it has the shape {shapes}", source)
    for equation, dtype in (ours.rounding or theirs.rounding)[:1]:
        yield warning(
            f"this {equation.primitive.name} is written for {dtype} and could not be widened, so a"
            " fault that is no larger than its rounding would not show",
            line_of(equation) or source,
        )


def of_reference(
    names: Sequence[str], results: Sequence[Array], other: str, source: Location | None
) -> Iterator[Finding]:
    advice = "give concrete arguments that put the program in a sane state"
    if spoiled := [name for name, each in zip(names, results, strict=True) if has_nan(each)]:
        message = (
            f"even {other} there is NaN or infinity in {named(spoiled)}, which hides any fault"
        )
        yield warning(f"{message} in those elements", source, advice)
    sizes = [each.size for each in results]
    blank = [k for k, each in enumerate(results) if _is_blank(each)]
    if not any(sizes):
        yield warning("the program gives no array, so nothing was compared", source)
    elif 2 * sum(sizes[k] for k in blank) > sum(sizes):
        shown = named([names[k] for k in blank])
        yield warning(
            f"{other}, every element of {shown} is 0, which hides most faults", source, advice
        )


def _is_blank(array: Array) -> bool:
    return bool(array.size) and not array.any()
