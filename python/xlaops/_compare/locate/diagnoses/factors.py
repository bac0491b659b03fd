"""A value is too large or too small by a product of axis sizes."""

import itertools
import math
from collections.abc import Hashable
from fractions import Fraction

from xlaops._compare.locate import blame, interpreter
from xlaops._compare.locate.messages import Diagnosis, Phrase, Setting, listed, name_of
from xlaops._compare.locate.nodes import SUMS, Node

Axes = tuple[Hashable, ...]


def diagnose(user: Node, operand: Node, setting: Setting) -> Diagnosis | None:
    if (factor := _factor(operand)) == 1:
        return None

    def undoes_factor(node: Node) -> bool:
        """Tells whether the value would be right had this `pmean` been a `psum`."""
        axes = (node.collective or node).collective_axes
        return math.prod(setting.sizes.get(axis, 1) for axis in axes) * factor == 1

    chain = _chain(operand)
    sums = [node for node in chain if node.collective and node.collective.primitive in SUMS]
    means = [node for node in sums if node.primitive not in SUMS and undoes_factor(node)]
    unmatched_sums = [x for x in blame.unmatched_data_before(chain[-1]) if x.primitive in SUMS]
    culprit = (
        *means,
        *filter(_changes_factor, sums),
        *sums,
        *unmatched_sums,
        *filter(_changes_factor, chain),
    )[0]
    if culprit.relation and not undoes_factor(culprit):
        factor = culprit.relation.factor
    times, own_axes = max(factor, 1 / factor), (culprit.collective or culprit).collective_axes
    axes = axes_of_size(times, setting, own_axes, operand.varying)
    size = "large" if factor > 1 else "small"
    problem: Phrase = [f"the result of the {name_of(culprit)} is {times} times too {size}"]
    if axes:
        problem += [f", the size of {listed(axes)}"]
    if chain[-1].line.source != culprit.line.source:
        problem += [". A factor first appears in ", chain[-1]]
    if user.primitive is not interpreter.RESULT and user.line.source != culprit.line.source:
        problem += [". The value is used in ", user]
    return Diagnosis(culprit, problem, _fix(culprit, factor, axes))


def axes_of_size(size: Fraction, setting: Setting, *likely: Axes) -> Axes:
    """Returns axes whose sizes multiply to `size`. Of several such, it prefers `likely` ones."""
    sizes = setting.sizes
    subsets = (s for n in range(len(sizes)) for s in itertools.combinations(sizes, n + 1))
    fitting = [s for s in subsets if math.prod(sizes[axis] for axis in s) == size]
    return min(fitting, key=lambda s: [not set(s) <= set(axes) for axes in likely], default=())


def _factor(node: Node) -> Fraction:
    return node.relation.factor if node.relation else Fraction(1)


def _scaled_operands(node: Node) -> list[Node]:
    return [operand for operand in node.operands if _factor(operand) != 1]


def _changes_factor(node: Node) -> bool:
    return all(_factor(operand) != _factor(node) for operand in _scaled_operands(node))


def _chain(node: Node) -> list[Node]:
    """Follows scaled values back from this one to where a factor first appears."""
    chain = [node]
    while earlier := _scaled_operands(chain[-1]):
        same = [operand for operand in earlier if _factor(operand) == _factor(chain[-1])]
        chain.append(min(same or earlier, key=lambda operand: operand.time))
    return chain


def _fix(culprit: Node, factor: Fraction, axes: Axes) -> str:
    collective = culprit.collective
    if collective and axes and set(axes) <= set(collective.collective_axes):
        if factor < 1 and collective is not culprit:
            return "sum with lax.psum, where this takes a mean"
        if factor > 1 and collective is culprit:
            if any(axis in operand.varying for operand in collective.operands for axis in axes):
                return f"take a mean along {listed(axes)}, where this sums"
            return f"do not sum along {listed(axes)}, along which the operand is replicated"
    verb = "divide" if factor > 1 else "multiply"
    return f"{verb} by {max(factor, 1 / factor)}, or use a global size in place of a local one"
