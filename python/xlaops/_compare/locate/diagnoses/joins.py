"""Arrays are concatenated along a sharded dimension, so shards and parts do not line up."""

from collections.abc import Hashable

from jax.extend.core import primitives as p

from xlaops._compare.locate import interpreter
from xlaops._compare.locate.blame import Trail
from xlaops._compare.locate.messages import Diagnosis, Phrase, listed
from xlaops._compare.locate.nodes import Node, ancestors
from xlaops._jaxpr.primitives import KERNELS, Family

#: A kernel may split its operand too.
_SPLITTING = KERNELS | Family(p.slice_p, p.reshape_p, "split")


def diagnose(trail: Trail) -> Diagnosis | None:
    return _sharded_after_join(trail) or _joined_shards(trail)


def _sharded_after_join(trail: Trail) -> Diagnosis | None:
    """The whole is sharded, and then each device splits its shard as if it held all the parts."""
    user = trail.first_loss
    used = (x for node in trail.suspects for x in (node, *node.operands))
    splits = [x for x in used if x.primitive in _SPLITTING and x.varying and not x.is_in_order]
    if not splits:
        return None
    sources = ancestors([user], lambda x: () if x.primitive is interpreter.ENTRY else x.operands)
    for entry in reversed(sources):
        if entry.primitive is not interpreter.ENTRY or not entry.operands:
            continue
        for dimension, size in enumerate(entry.operands[0].shape):
            local = entry.shape[dimension]
            split = next((x for x in splits if any(local in y.shape for y in x.operands)), None)
            axes = _axes(entry, dimension)
            if axes and split and (join := _join_of(entry.operands[0], size)):
                problem: Phrase = ["arrays are concatenated here, and then ", entry]
                problem += [
                    f" shards that dimension along {listed(axes)}. So a device"
                    " gets a run of the joined array, not a share of each part, as ",
                    split,
                    " expects",
                ]
                fix = (
                    "pass the parts separately and concatenate them inside the shard_map, or"
                    " interleave them by device first"
                )
                return Diagnosis(join, problem, fix)
    return None


def _join_of(node: Node, size: int) -> Node | None:
    """Follows a dimension back, by its size, to the concatenation that made it."""
    earlier = ancestors([node], lambda user: [x for x in user.operands if size in x.shape])
    return next((x for x in reversed(earlier) if _joined_size(x) == size), None)


def _joined_shards(trail: Trail) -> Diagnosis | None:
    """Each device concatenates its shards, and the result is used as a shard of the whole."""
    reordered = ancestors([trail.first_loss], lambda x: [y for y in x.operands if y.is_reordered])
    for node in reordered[:-1]:
        if not (node.equation and _joined_size(node) and all(x.is_in_order for x in node.operands)):
            continue
        if axes := _axes(node.operands[0], node.equation.params["dimension"]):
            problem = (
                f"each device concatenates its own shards along {listed(axes)}, so the parts end"
                " up interleaved. They are used as if one followed the other in "
            )
            fix = "keep the parts separate, or concatenate them outside the shard_map"
            return Diagnosis(node, [problem, reordered[-1]], fix)
    return None


def _joined_size(node: Node) -> int | None:
    if node.primitive is not p.concatenate_p or not node.equation or not node.operands:
        return None
    return int(node.shape[node.equation.params["dimension"]])


def _axes(node: Node, dimension: int) -> list[Hashable]:
    """Returns the axes that shard this dimension."""
    dims = node.relation.sharded_dims if node.relation else None
    return list(node.varying) if dims is None else [a for a in dims if dims[a] == dimension]
