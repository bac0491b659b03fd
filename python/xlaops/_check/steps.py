"""What the walk records for the rules: each equation, with the facts about its values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from jax.extend.core import Jaxpr, JaxprEqn, Primitive

from xlaops._check import dimensions
from xlaops._check.collectives import Axes, Collective, Members
from xlaops._check.facts.differences import Differences
from xlaops._check.facts.lattice import Facts
from xlaops._check.facts.origin import Origin
from xlaops._diagnostics.locations import Location, Locator, Stack
from xlaops._jaxpr import jaxprs, stacks
from xlaops._jaxpr.views import View


@dataclass(eq=False)
class Region:
    """A jaxpr that was walked with one set of facts about its inputs."""

    jaxpr: Jaxpr
    #: The named axes around it.
    axes: Axes
    #: The first step that ran it with those facts.
    caller: Step | None
    locator: Locator
    steps: list[Step] = field(default_factory=list)
    results: Sequence[Facts] = ()
    #: What it leaves in the references among its inputs, by their positions.
    written: dict[int, Facts] = field(default_factory=dict)
    #: The steps, at any depth, that communicate, by the identity of their equations.
    exchanges: dict[int, Step] = field(default_factory=dict)
    #: Whether unrolling a loop might show which devices reach one of those steps.
    needs_unrolling: bool = False

    @cached_property
    def makers(self) -> dict[Any, Any]:
        """Maps each variable to the equation that computes it."""
        return {atom: maker for maker in self.jaxpr.eqns for atom in maker.outvars}


class Inner(NamedTuple):
    """A region that a step runs."""

    region: Region
    #: How the predicate that decides whether it runs differs among devices.
    guard: Differences = frozenset()


class Step:
    """An equation in a region."""

    #: Its view, if it holds a program.
    view: View | None = None
    collective: Collective | None = None
    #: The devices that it communicates with. A kernel may have some too.
    members: Members | None = None
    inner: Sequence[Inner] = ()
    #: Whether it may do more than the walk could see.
    is_opaque = False

    def __init__(self, equation: JaxprEqn, operands: Sequence[Facts], region: Region) -> None:
        self.equation, self.operands, self.region = equation, operands, region
        self.primitive: Primitive = equation.primitive
        self.name: str = equation.primitive.name
        #: What it leaves in the references among its operands, by their positions.
        self.written: dict[int, Facts] = {}

    @cached_property
    def stack(self) -> Stack:
        caller = self.region.caller
        return stacks.stack_of(self.equation, caller.stack if caller else ())

    @cached_property
    def line(self) -> Location:
        return self.region.locator.locate(self.stack)

    @cached_property
    def is_backward(self) -> bool:
        caller = self.region.caller
        return jaxprs.is_backward(self.equation, bool(caller and caller.is_backward))

    @cached_property
    def links(self) -> list[dimensions.Links] | None:
        return dimensions.links(self.equation)

    def shape(self, position: int) -> dimensions.Shape:
        return dimensions.shape_of(self.equation.invars[position])

    def result_shape(self, position: int = 0) -> dimensions.Shape:
        return dimensions.shape_of(self.equation.outvars[position])

    def origin(self, what: str = "") -> Origin:
        return Origin(self.line, what or f"the {self.name}")


def all_steps(top: Region) -> Iterator[Step]:
    """Yields the steps in the program's order. A region that several steps share comes once."""
    seen, pending = {top}, [iter(top.steps)]
    while pending:
        if (step := next(pending[-1], None)) is None:
            pending.pop()
            continue
        yield step
        for region, _ in reversed(step.inner):
            if region not in seen:
                seen.add(region)
                pending.append(iter(region.steps))
