"""Finds the places where a program's inputs decide something: branches, masks, clips and loops.

A fault behind such a place shows only if the inputs send it that way. What does not depend on the
inputs is left out, since it goes the same way on the pod. So are the comparisons inside JAX's own
functions, and guards against zero or overflow.
"""

import ast
import dis
import enum
import functools
import itertools
import linecache
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.extend.core import primitives as p

from xlaops._diagnostics.locations import Stack, is_users
from xlaops._jaxpr import jaxprs, stacks, views
from xlaops._jaxpr.primitives import COMPARISONS, ELEMENTWISE, MOVES, Family

#: The position of an equation in its jaxpr, after those of the equations and bodies around it.
Path = tuple[int, ...]
_Frames = tuple[tuple[CodeType, int], ...]

_LOGICAL = Family(p.and_p, p.or_p, p.xor_p, p.not_p, p.reduce_and_p, p.reduce_or_p)
_CLIPS = Family(p.max_p, p.min_p, p.clamp_p)
_NEGATIONS = {"eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
_COMPARING_FUNCTIONS = frozenset(
    (*_NEGATIONS, "equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
)
_CLIPPING_FUNCTIONS = frozenset(("maximum", "minimum", "max", "min", "clip", "clamp"))
#: A float that is compared with less than this is being kept away from zero.
_TINY = 1e-5


class Kind(enum.Enum):
    COMPARISON = enum.auto()
    MASK = enum.auto()
    CLIP = enum.auto()
    BRANCH = enum.auto()
    LOOP = enum.auto()


class Way(NamedTuple):
    """One outcome at a site."""

    #: Tells from the site's two operands whether it went this way.
    is_taken: Callable[[Any, Any], Any]
    #: What to say if it never did. None if that hides no fault.
    complaint: str | None
    #: Whether it has to go this way on each shard.
    on_each_shard: bool = False


@dataclass(eq=False)
class Site:
    kind: Kind
    stack: Stack
    #: The same for all the runs of one piece of source, such as each layer's.
    key: Hashable
    #: How many devices run it, each on its own shard.
    shards: int
    ways: list[Way] = field(default_factory=list)
    #: How much the first operand less the second grows with each integer argument.
    slopes: dict[int, float] = field(default_factory=dict)
    #: The modulus of a remainder that the operands went through.
    period: int | None = None
    #: Which operand of a mask or a branch is its predicate.
    predicate: int = 0
    #: The comparisons that its predicate is made of.
    tests: tuple["Site", ...] = ()


@dataclass(eq=False)
class _Value:
    """What is known of a value. One that is only moved or cast stays the same object."""

    is_input_dependent: bool = False
    is_argument: bool = False
    #: Its value, if it is a scalar literal.
    constant: float | None = None
    #: It is the sum of these integer arguments times their slopes, plus something else.
    slopes: dict[int, float] = field(default_factory=dict)
    period: int | None = None
    #: Whether the rest is an array that no input changes, such as a shard's positions.
    has_positions: bool = False
    #: The comparisons that it is made of if it is a predicate, and else None.
    tests: tuple[Site, ...] | None = None
    #: Whether a predicate has an answer for each element, and not one for all.
    is_elementwise: bool = False
    #: How many equations compute with it.
    uses: int = 0


class _Scope(NamedTuple):
    path: Path = ()
    stack: Stack = ()
    frames: _Frames = ()
    shards: int = 1

    def body(self, number: int = 0) -> "_Scope":
        return self._replace(path=(*self.path, number))


def sites_of(closed: ClosedJaxpr, *, loops_only: bool = False) -> dict[Path, Site]:
    finder = _Finder()
    arguments = [
        _Value() if loops_only else _argument(position, variable.aval)
        for position, variable in enumerate(closed.jaxpr.invars)
    ]
    for result in finder.walk(closed, arguments, _Scope()):
        result.uses += 1
    # A value's other uses are known only now.
    for site, way, value in finder.alternatives:
        if value.uses > 1:
            site.ways[way] = site.ways[way]._replace(complaint=None)
    return finder.sites


def operands_of(site: Site, equation: JaxprEqn, operands: Sequence[Any]) -> tuple[Any, Any]:
    """Picks the two values that the site's ways look at."""
    if equation.primitive is p.clamp_p:
        return operands[1], operands[2]
    if site.kind in (Kind.COMPARISON, Kind.CLIP):
        return operands[0], operands[1]
    return operands[site.predicate], 0


def _argument(position: int, aval: Any) -> _Value:
    value = _Value(is_input_dependent=True, is_argument=True, is_elementwise=aval.size > 1)
    if aval.dtype == bool:
        value.tests = ()
    if aval.dtype == bool or jnp.issubdtype(aval.dtype, jnp.integer):
        value.slopes = {position: 1.0}
    return value


def _is(number: int) -> Callable[[Any, Any], Any]:
    return lambda index, _: index == number


class _Finder:
    def __init__(self) -> None:
        self.sites: dict[Path, Site] = {}
        #: Ways that matter only because this value reaches the results by no other.
        self.alternatives: list[tuple[Site, int, _Value]] = []

    def walk(
        self, body: ClosedJaxpr | Jaxpr, operands: Sequence[_Value], scope: _Scope
    ) -> list[_Value]:
        jaxpr = jaxprs.opened(body)[0]
        known = dict(zip(jaxpr.invars, operands, strict=True))

        def read(atom: Any) -> _Value:
            if not isinstance(atom, Literal):
                return known.get(atom) or _Value()
            is_real = (
                not np.ndim(atom.val)
                and np.isrealobj(atom.val)
                and jaxprs.type_of(atom).dtype.itemsize > 0
            )
            return _Value(constant=float(atom.val) if is_real else None)

        for number, equation in enumerate(jaxpr.eqns):
            here = scope._replace(path=(*scope.path, number))
            results = self._equation(equation, list(map(read, equation.invars)), here)
            known.update(zip(equation.outvars, results, strict=False))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: JaxprEqn, operands: list[_Value], scope: _Scope) -> list[_Value]:
        match view := views.view(equation):
            case views.Call(body, inputs):
                inside = _entered(scope, equation).body()
                results = self.walk(body, [operands[k] for k in inputs], inside)
                if equation.params.get("name") == "remainder" and operands[-1].constant:
                    return [replace(operands[0], period=int(operands[-1].constant), uses=0)]
                return results
            case views.ShardMap(body=body, sizes=sizes):
                inside = _entered(scope, equation).body()
                shards = scope.shards * int(np.prod(list(sizes.values())))
                return self.walk(body, operands, inside._replace(shards=shards))
            case views.Scan(body=body, carried=carried):
                return self._loop(body, operands, carried, _entered(scope, equation).body())
            case views.While():
                return self._while(view, equation, operands, scope)
            case views.Cond(branches):
                return self._cond(branches, equation, operands, scope)
        if equation.primitive in MOVES and len(operands) == 1:
            return operands * len(equation.outvars)
        for operand in operands:
            operand.uses += 1
        if not any(operand.is_input_dependent for operand in operands):
            return []
        if operands and jaxprs.is_reference(equation.invars[0].aval):
            operands[0].is_input_dependent = True
        result = self._computed(equation, operands, scope)
        return (
            [result] if len(equation.outvars) == 1 else [replace(result) for _ in equation.outvars]
        )

    def _loop(
        self, body: Any, operands: list[_Value], carried: range, scope: _Scope
    ) -> list[_Value]:
        """Walks the body until no more of its carried values come to depend on the inputs."""
        operands = [
            replace(value, constant=None) if k in carried else value
            for k, value in enumerate(operands)
        ]
        while True:
            uses = [operand.uses for operand in operands]
            results = self.walk(body, operands, scope)
            pairs = zip((operands[k] for k in carried), results, strict=False)
            gained = [old for old, new in pairs if new.is_input_dependent > old.is_input_dependent]
            if not gained:
                return results
            for operand, count in zip(operands, uses, strict=True):
                operand.uses = count
                operand.is_input_dependent |= operand in gained

    def _while(
        self, loop: views.While, equation: JaxprEqn, operands: list[_Value], scope: _Scope
    ) -> list[_Value]:
        inside, fixed = _entered(scope, equation), operands[loop.body_fixed]
        carried = range(len(fixed), len(fixed) + len(equation.outvars))
        results = self._loop(loop.body, fixed + operands[loop.carried], carried, inside.body(1))
        (test,) = self.walk(loop.test, operands[loop.test_fixed] + results, inside.body(0))
        complaint = "the body of this loop never ran" if test.tests else None
        # The loop's operands are how often it ran, and whether it was stopped at our limit.
        ways = [Way(lambda runs, _: runs > 0, complaint), Way(lambda _, stopped: stopped > 0, None)]
        self._site(Kind.LOOP, equation, scope, ways).tests = test.tests or ()
        return [_Value(test.is_input_dependent or x.is_input_dependent) for x in results]

    def _cond(
        self, branches: Sequence[Any], equation: JaxprEqn, operands: list[_Value], scope: _Scope
    ) -> list[_Value]:
        inside, index = _entered(scope, equation), operands[0]
        results = [self.walk(body, operands[1:], inside.body(k)) for k, body in enumerate(branches)]
        if index.is_input_dependent:
            # Where a position picks the shard, a fault in an offset does not show on the first.
            is_owned = any(test.slopes for test in index.tests or ())
            names = ["false", "true"] if index.tests is not None else range(len(branches))
            ways = [
                Way(_is(k), f"the branch for {name} never ran" if body.eqns else None, is_owned)
                for k, (name, body) in enumerate(zip(names, branches, strict=False))
            ]
            self._on_predicate(Kind.BRANCH, equation, scope, ways, index)
        return [
            _Value(any(value.is_input_dependent for value in (index, *values)))
            for values in zip(*results, strict=True)
        ]

    def _computed(self, equation: JaxprEqn, operands: list[_Value], scope: _Scope) -> _Value:
        primitive, result = equation.primitive, _Value(is_input_dependent=True)
        result.slopes = _slopes(equation, operands)
        result.period = next((operand.period for operand in operands if operand.period), None)
        result.has_positions = (
            any(
                value.has_positions
                or (
                    not value.is_input_dependent
                    and value.constant is None
                    and getattr(atom.aval, "size", 1) > 1
                )
                for value, atom in zip(operands, equation.invars, strict=True)
            )
            and primitive in ELEMENTWISE
        )
        predicates = [operand for operand in operands if operand.tests is not None]
        if primitive is p.rem_p and operands[1].constant:
            result.period = int(operands[1].constant)
        elif primitive in COMPARISONS and not _is_guard(equation, operands):
            if site := self._comparison(equation, operands, scope, result.has_positions):
                result.tests, result.is_elementwise = (
                    (site,),
                    jaxprs.type_of(equation.outvars[0]).size > 1,
                )
        elif primitive in _CLIPS:
            self._clip(equation, operands, scope)
        elif primitive is p.select_n_p and operands[0] in predicates:
            self._select(equation, operands, scope)
        elif primitive in (p.mul_p, p.dot_general_p) and len(predicates) == 1:
            complaint = "this mask was never true, so what it multiplies was not compared"
            way = Way(operator.ne, complaint, predicates[0].is_elementwise)
            site = self._on_predicate(Kind.MASK, equation, scope, [way], predicates[0])
            site.predicate = operands.index(predicates[0])
        elif predicates and (primitive in _LOGICAL or primitive in MOVES):
            tests = (test for predicate in predicates for test in predicate.tests or ())
            result.tests = tuple(dict.fromkeys(tests))
            is_array = jaxprs.type_of(equation.outvars[0]).size > 1
            result.is_elementwise = is_array and any(x.is_elementwise for x in predicates)
        return result

    def _comparison(
        self, equation: JaxprEqn, operands: list[_Value], scope: _Scope, has_positions: bool
    ) -> Site | None:
        frames = _entered(scope, equation).frames
        if not any(_is_operator(*at) or _calls(*at) & _COMPARING_FUNCTIONS for at in frames):
            return None
        name, is_array = equation.primitive.name, jaxprs.type_of(equation.outvars[0]).size > 1
        # A length that ends in one shard says nothing about the positions of the others.
        is_length = has_positions and bool(_combined((operands[0], 1), (operands[1], -1)))
        # A scalar goes one way in a run, so it is judged by what it selects.
        ways = [
            Way(
                getattr(operator, op),
                f"this comparison was never {answer}" if is_array else None,
                is_length,
            )
            for op, answer in ((name, "true"), (_NEGATIONS[name], "false"))
        ]
        return self._on_difference(Kind.COMPARISON, equation, scope, ways, *operands)

    def _clip(self, equation: JaxprEqn, operands: list[_Value], scope: _Scope) -> None:
        if not any(_calls(*at) & _CLIPPING_FUNCTIONS for at in _entered(scope, equation).frames):
            return
        is_max, pair = equation.primitive is p.max_p, operands[-2:]
        is_array, ways = jaxprs.type_of(equation.outvars[0]).size > 1, []
        for is_first, value, other in (True, pair[0], pair[1]), (False, pair[1], pair[0]):
            order = "g" if is_max == is_first else "l"
            if value.is_input_dependent:
                complaint = "one side of this clip was never chosen, so it was not compared"
                ways.append(Way(getattr(operator, f"{order}e"), complaint))
                continue
            # A clip that never binds lets a partial sum pass for the whole one.
            is_floor = is_max and value.constant is not None and 0 <= value.constant <= 1
            matters = is_array and scope.shards > 1 and not (is_floor or other.slopes)
            matters &= not _is_guard(equation, operands)
            complaint = "nothing reached the bound of this clip"
            ways.append(Way(getattr(operator, f"{order}t"), complaint if matters else None))
        site = self._on_difference(Kind.CLIP, equation, scope, ways, *pair)
        self.alternatives += [(site, k, x) for k, x in enumerate(pair) if x.is_input_dependent]

    def _select(self, equation: JaxprEqn, operands: list[_Value], scope: _Scope) -> None:
        predicate, *cases = operands
        are_all_constant = not any(case.is_input_dependent for case in cases)
        ways = [
            Way(
                _is(k),
                f"this condition was never {name}, so what it then selects was not compared"
                if case.is_input_dependent or (are_all_constant and not predicate.is_elementwise)
                else None,
                predicate.is_elementwise,
            )
            for k, (name, case) in enumerate(zip(("false", "true"), cases, strict=False))
        ]
        site = self._on_predicate(Kind.MASK, equation, scope, ways, predicate)
        are_all_computed = all(case.is_input_dependent for case in cases)
        if are_all_computed or not predicate.is_elementwise:
            self.alternatives += [(site, k, x) for k, x in enumerate(cases) if x.is_input_dependent]

    def _site(self, kind: Kind, equation: JaxprEqn, scope: _Scope, ways: list[Way]) -> Site:
        inside = _entered(scope, equation)
        key = equation.primitive, inside.frames, scope.shards, len(ways)
        self.sites[scope.path] = site = Site(kind, inside.stack, key, scope.shards, ways)
        return site

    def _on_predicate(
        self, kind: Kind, equation: JaxprEqn, scope: _Scope, ways: list[Way], predicate: _Value
    ) -> Site:
        site = self._site(kind, equation, scope, ways)
        site.tests, site.slopes = predicate.tests or (), predicate.slopes
        site.period = predicate.period
        return site

    def _on_difference(
        self, kind: Kind, equation: JaxprEqn, scope: _Scope, ways: list[Way], a: _Value, b: _Value
    ) -> Site:
        site = self._site(kind, equation, scope, ways)
        site.slopes, site.period = _combined((a, 1), (b, -1)), a.period or b.period
        return site


def _entered(scope: _Scope, equation: JaxprEqn) -> _Scope:
    """Adds the user's frames of the equation to those of the calls around it."""
    traceback = equation.source_info.traceback
    frames: Iterable[tuple[CodeType, int]] = (
        zip(*traceback.raw_frames(), strict=True) if traceback else ()
    )
    own = tuple((code, at) for code, at in frames if is_users(code.co_filename))
    return scope._replace(stack=stacks.stack_of(equation, scope.stack), frames=own + scope.frames)


def _combined(*terms: tuple[_Value, float]) -> dict[int, float]:
    slopes: dict[int, float] = {}
    for value, factor in terms:
        for position, slope in value.slopes.items():
            slopes[position] = slopes.get(position, 0) + factor * slope
    return {position: slope for position, slope in slopes.items() if slope}


def _slopes(equation: JaxprEqn, operands: list[_Value]) -> dict[int, float]:
    """A clip or a remainder counts as its operand. The slopes only guide the drawing of inputs."""
    primitive, first, last = equation.primitive, operands[0], operands[-1]
    if primitive is p.add_p or primitive in _CLIPS:
        return _combined(*((operand, 1) for operand in operands))
    if primitive is p.sub_p:
        return _combined((first, 1), (last, -1))
    if primitive is p.neg_p:
        return _combined((first, -1))
    if primitive is p.mul_p:
        return _combined((first, last.constant or 0), (last, first.constant or 0))
    if primitive is p.div_p and last.constant:
        return _combined((first, 1 / last.constant))
    if primitive is p.select_n_p:
        return operands[1].slopes or last.slopes
    return first.slopes if primitive is p.rem_p or primitive in MOVES else {}


def _is_guard(equation: JaxprEqn, operands: list[_Value]) -> bool:
    """Tells whether the equation only looks for NaN, an overflow or a division by zero."""
    if operands[0] is operands[-1]:
        return True
    bound = next((abs(x.constant) for x in operands if x.constant is not None), None)
    if bound is None:
        return False
    if jnp.issubdtype(jaxprs.type_of(equation.invars[0]).dtype, jnp.inexact) and bound <= _TINY:
        return not any(operand.is_argument for operand in operands)
    return not bound < 1e9


def _is_operator(code: CodeType, instruction: int) -> bool:
    return dis.opname[code.co_code[instruction]] == "COMPARE_OP"


@functools.lru_cache(4096)
def _calls(code: CodeType, instruction: int) -> frozenset[str]:
    """Returns the name of the function that an instruction calls. Without source, all it may be."""
    first, last, start, end = next(itertools.islice(code.co_positions(), instruction // 2, None))
    lines = [
        line.encode() for line in linecache.getlines(code.co_filename)[(first or 1) - 1 : last]
    ]
    if not lines or start is None:
        return frozenset(code.co_names)
    lines[-1] = lines[-1][:end]
    try:
        called = getattr(
            ast.parse(b"(%b)" % b"".join(lines)[start:], mode="eval").body, "func", None
        )
    except SyntaxError:
        return frozenset()
    return frozenset([getattr(called, "attr", None) or getattr(called, "id", "")])
