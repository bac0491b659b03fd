"""The guard rule: no division, index or slice without an earlier check that makes it safe."""

from collections.abc import Mapping

from opgen.errors import Location, SpecError
from opgen.model import Apply, Check, Comprehension, Constant, Expression, Let, Loop, Op, Variable
from opgen.types import INT, ListOf

#: An expression with its `let` names expanded. Equal spellings get the same number.
Term = int
Bindings = Mapping[str, Term]
GUARDED = ("//", "%", "index", "index_from_end", "slice", "slice_from")


class Terms:
    """Numbers expressions, so that comparing two costs nothing however far they would expand."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[object, tuple[Term, ...]], Term] = {}
        self.forms: list[tuple[object, tuple[Term, ...]]] = []

    def make(self, head: object, *parts: Term) -> Term:
        term = self.numbers.setdefault((head, parts), len(self.forms))
        if term == len(self.forms):
            self.forms.append((head, parts))
        return term

    def literal(self, term: Term) -> int | None:
        head = self.forms[term][0]
        return head.value if isinstance(head, Constant) and isinstance(head.value, int) else None

    def length(self, items: Term) -> Term:
        """Returns `len(items)`. Reversing a list, or mapping over it, keeps its length."""
        while self.forms[items][0] in ("reversed", "each"):
            items = self.forms[items][1][-1]
        return self.make("len", items)

    def of(self, expression: Expression, bindings: Bindings) -> Term:
        match expression:
            case Variable(name) if name in bindings:
                return bindings[name]
            case Apply(".rank", (tensor,)):
                return self.make("len", self.make(".shape", self.of(tensor, bindings)))
            case Apply("len", (items,)):
                return self.length(self.of(items, bindings))
            case Apply(function, operands, type_):
                head = "join" if function == "+" and isinstance(type_, ListOf) else function
                return self.make(head, *(self.of(operand, bindings) for operand in operands))
            case Comprehension(element, loop):
                inner = self.inside(loop, bindings)
                return self.make("each", self.of(element, inner), self.of(loop.items, bindings))
        return self.make(expression)

    def inside(self, loop: Loop, bindings: Bindings) -> Bindings:
        """Binds each loop variable to "any item" or "any position" of the list it runs over."""
        items = self.of(loop.items, bindings)
        head, lists = self.forms[items]
        if head == "enumerate":
            terms = [self.make("position", *lists), self.make("item", *lists)]
        elif head == "zip":
            terms = [self.make("item", listed) for listed in lists]
        elif len(loop.variables) == 1:
            terms = [self.make("item", items)]
        else:
            terms = [self.make(("column", index), items) for index in range(len(loop.variables))]
        names = (variable.name for variable in loop.variables)
        return {**bindings, **dict(zip(names, terms, strict=True))}

    def members(self, term: Term) -> set[Term]:
        """What `term` may stand for: an item of `[a] + xs` is `a` or an item of `xs`."""
        seen: set[Term] = set()
        found: set[Term] = set()
        waiting = [term]
        while waiting:
            if (current := waiting.pop()) in seen:
                continue
            seen.add(current)
            head, parts = self.forms[current]
            match self.forms[parts[0]] if head == "item" else None:
                case "join", halves:
                    waiting += [self.make("item", half) for half in halves]
                case "list", items:
                    waiting += items
                case _:
                    found.add(current)
        return found


class Facts:
    """What the checks so far have required."""

    def __init__(self) -> None:
        self.terms = Terms()
        self.least: dict[Term, int] = {}
        self.below: set[tuple[Term, Term]] = set()
        self.at_most: set[tuple[Term, Term]] = set()

    def learn(self, condition: Term) -> None:
        waiting, seen = [condition], set()
        while waiting:
            if (current := waiting.pop()) in seen:
                continue
            seen.add(current)
            match self.terms.forms[current]:
                case "and", parts:
                    waiting += parts
                case ("<=", (low, high)) | (">=", (high, low)):
                    self._order(low, high, gap=0)
                case ("<", (low, high)) | (">", (high, low)):
                    self._order(low, high, gap=1)
                case "==", (left, right):
                    self._order(left, right, gap=0)
                    self._order(right, left, gap=0)
                case "distinct_indexes", (indexes, count):
                    index = self.terms.make("item", indexes)
                    self._order(self.terms.make(Constant(0, INT)), index, gap=0)
                    self._order(index, count, gap=1)

    def _order(self, low: Term, high: Term, gap: int) -> None:
        pairs = {(member, high) for member in self.terms.members(low)}
        self.at_most |= pairs
        if gap:
            self.below |= pairs
        if (bound := self.terms.literal(low)) is not None:
            for member in self.terms.members(high):
                self.least[member] = max(self.least.get(member, 0), bound + gap)

    def is_at_least(self, term: Term, bound: int) -> bool:
        def least(member: Term) -> int:
            literal = self.terms.literal(member)
            return self.least.get(member, -1) if literal is None else literal

        return all(least(member) >= bound for member in self.terms.members(term))

    def is_index(self, term: Term, items: Term) -> bool:
        """Whether `0 <= term < len(items)`."""
        length = self.terms.length(items)

        def fits(member: Term) -> bool:
            match self.terms.forms[member]:
                case Constant(int(index)), ():
                    return self.is_at_least(length, index + 1)
                case "position", (looped,) if self.terms.length(looped) == length:
                    return True
                case "-", (left, right) if left == length and self._is_count(right, length):
                    return True
            return self.is_at_least(member, 0) and (member, length) in self.below

        return all(map(fits, self.terms.members(term)))

    def is_slice_bound(self, term: Term, items: Term) -> bool:
        """Whether `0 <= term <= len(items)`, or `term` is a negative literal within the list."""
        length = self.terms.length(items)
        match self.terms.forms[term]:
            case Constant(int(bound)), ():
                return bound == 0 or self.is_at_least(length, bound)
            case "-", (count,):
                return self._is_count(count, length)
            case "+", (index, one) if self.terms.literal(one) == 1 and self.is_index(index, items):
                return True
        is_within = self.is_at_least(term, 0) and (term, length) in self.at_most
        return is_within or term == length or self.is_index(term, items)

    def _is_count(self, term: Term, length: Term) -> bool:
        """Whether `term` is a literal from 1 to `length`."""
        count = self.terms.literal(term)
        return count is not None and count >= 1 and self.is_at_least(length, count)

    def guard(self, expression: Expression, bindings: Bindings, location: Location) -> None:
        """Refuses the first division, index or slice in `expression` that nothing has made safe."""
        if isinstance(expression, Comprehension):
            self.guard(expression.loop.items, bindings, location)
            self.guard(expression.element, self.terms.inside(expression.loop, bindings), location)
        if not isinstance(expression, Apply):
            return
        for operand in expression.operands:
            self.guard(operand, bindings, location)
        if expression.function not in GUARDED:
            return
        left, *others = expression.operands
        for right in others:
            if needed := self._missing_check(expression.function, left, right, bindings):
                cause = f"`{expression.spelling}` is not guarded"
                raise SpecError(location, f"{cause}: an earlier check must require `{needed}`")

    def _missing_check(
        self, function: str, left: Expression, right: Expression, bindings: Bindings
    ) -> str | None:
        """Returns the condition that would make `right` safe as a divisor or a subscript of `left`.

        Returns None if it is safe already.
        """
        items, term = self.terms.of(left, bindings), self.terms.of(right, bindings)
        length, text = f"len({_spelling(left)})", _spelling(right)
        if function in ("//", "%"):
            return None if self.is_at_least(term, 1) else f"{text} >= 1"
        if function == "index_from_end":
            return None if self._is_count(term, self.terms.length(items)) else f"{length} >= {text}"
        is_slice = function != "index"
        if (self.is_slice_bound if is_slice else self.is_index)(term, items):
            return None
        match self.terms.forms[term]:
            case Constant(int(position)), ():
                return f"{length} >= {position if is_slice else position + 1}"
            case "-", (count,) if is_slice and self.terms.literal(count):
                return f"{length} >= {self.terms.literal(count)}"
            case "-", (end, count) if end == self.terms.length(items) and self.terms.literal(count):
                return f"{length} >= {self.terms.literal(count)}"
        return f"0 <= {text} {'<=' if is_slice else '<'} {length}"


def _spelling(expression: Expression) -> str:
    match expression:
        case Variable(name):
            return name
        case Constant(value):
            return str(value)
        case Apply(spelling=spelling):
            return spelling
    return "[...]"


def check_guards(op: Op) -> None:
    facts = Facts()
    bindings: dict[str, Term] = {}
    for constraint in op.constraints:
        match constraint:
            case Let(name, value, location=location):
                facts.guard(value, bindings, location)
                bindings[name] = facts.terms.of(value, bindings)
            case Check(loop=loop, location=location):
                if loop:
                    facts.guard(loop.items, bindings, location)
                inner = facts.terms.inside(loop, bindings) if loop else bindings
                for expression in constraint.expressions():
                    facts.guard(expression, inner, location)
                facts.learn(facts.terms.of(constraint.condition, inner))
    for output in op.outputs:
        facts.guard(output.spec, bindings, output.location)
    if movement := op.movement:
        facts.guard(movement.groups, bindings, movement.location)
        shape = Apply(".shape", (movement.source,), ListOf(INT), f"{movement.source.name}.shape")
        for dimension in filter(None, (movement.split, movement.concat)):
            size = Apply("index", (shape, dimension), INT, _spelling(dimension))
            facts.guard(size, bindings, movement.location)
