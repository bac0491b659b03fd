"""Random sharded programs that are right by construction, and each with one collective spoiled.

A program is source text with one step on a line. It passes a matrix `h` through its steps, and the
writer knows at each one which mesh axes cut the rows and which the columns.
"""

import functools
import random
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import PartitionSpec as P

SIZE, LAYERS = 16, 6
MESHES = {"a": 2, "b": 2}, {"a": 2, "b": 4}, {"a": 4, "b": 2}, {"a": 2, "b": 2, "c": 2}
CHANGES = "dropped", "doubled", "swapped", "moved"
_REDUCTIONS = {"psum": "pmean", "pmean": "psum", "pmax": "pmin"}


def own_part(x, axes, dimension):
    size = x.shape[dimension] // lax.axis_size(axes)
    return lax.dynamic_slice_in_dim(x, lax.axis_index(axes) * size, size, dimension)


def ring(axis, step):
    return [(k, (k + step) % lax.axis_size(axis)) for k in range(lax.axis_size(axis))]


@dataclass(frozen=True)
class Collective:
    """`name = kind(name, axes, ...)`. Every change of it leaves the shapes as they are."""

    name: str
    kind: str
    axes: tuple[str, ...]
    dimension: int = 0
    step: int = 1
    times: int = 1

    def __str__(self):
        text, axes, d = self.name, self.axes, self.dimension
        rest = {
            "all_gather": f", axis={d}, tiled=True",
            "psum_scatter": f", scatter_dimension={d}, tiled=True",
            "all_to_all": f", {1 - d}, {d}, tiled=True",
            "ppermute": f", ring({axes[0]!r}, {self.step})",
        }
        for _ in range(self.times):
            text = f"lax.{self.kind}({text}, {axes}{rest.get(self.kind, '')})"
        return f"{self.name} = {text}"

    def changed(self, change, mesh):
        """Each line that the change can make of this one."""
        name, kind, axes, d = self.name, self.kind, self.axes, self.dimension
        keeps_shape = kind in _REDUCTIONS or kind == "ppermute"
        if change == "dropped":
            return {
                "all_gather": [f"{name} = jnp.concatenate([{name}] * lax.axis_size({axes}), {d})"],
                "psum_scatter": [f"{name} = own_part({name}, {axes}, {d})"],
                "all_to_all": [],
            }.get(kind, ["pass"])
        if change == "doubled":
            return [replace(self, times=2)] * keeps_shape
        if change == "swapped":
            if kind in _REDUCTIONS:
                return [replace(self, kind=_REDUCTIONS[kind])]
            if kind == "ppermute":
                return [replace(self, step=-self.step)]
            return [replace(self, axes=axes[::-1])] * (len(axes) > 1)
        return [
            replace(self, axes=(*axes[:-1], other))
            for other in mesh
            if other not in axes and (keeps_shape or mesh[other] == mesh[axes[-1]])
        ]


@dataclass(frozen=True)
class Program:
    mesh: dict[str, int]
    #: Each is an indent and a statement.
    lines: tuple[tuple[int, str | Collective], ...]
    #: The spec and the shape of each argument.
    operands: tuple[tuple[P, tuple[int, ...]], ...]
    out_specs: P
    is_differentiated: bool
    file: str

    def __str__(self):
        return "\n".join("    " * indent + str(line) for indent, line in self.lines)

    @functools.cached_property
    def _body(self):
        names = {"jax": jax, "jnp": jnp, "lax": lax, "own_part": own_part, "ring": ring}
        exec(compile(str(self), self.file, "exec"), names)
        return names["body"]

    def build(self, mesh):
        specs = tuple(spec for spec, _ in self.operands)
        fn = jax.shard_map(
            self._body, mesh=mesh, in_specs=specs, out_specs=self.out_specs, check_vma=False
        )
        args = tuple(jax.ShapeDtypeStruct(shape, "float32") for _, shape in self.operands)
        return jax.value_and_grad(fn) if self.is_differentiated else fn, args

    def spoiled(self, seed):
        """The change, the number of its line, and the program with it."""
        chance = random.Random(seed)
        for change in chance.sample(CHANGES, len(CHANGES)):
            choices = [
                (k, (indent, new))
                for k, (indent, line) in enumerate(self.lines)
                if isinstance(line, Collective)
                for new in line.changed(change, self.mesh)
            ]
            if choices:
                k, new = chance.choice(choices)
                lines = (*self.lines[:k], new, *self.lines[k + 1 :])
                return change, k + 1, replace(self, lines=lines)
        raise AssertionError("every program has a reduction")


class _Writer:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.mesh = self.chance.choice(MESHES)
        self.lines, self.indent = [], 1
        self.cuts = [(), ()]
        for axis in self.some(self.mesh, least=1):
            self.cuts[self.chance.randrange(2)] += (axis,)
        self.operands = [(P(*self.cuts), (SIZE, SIZE))]

    def some(self, axes, least=0):
        return tuple(self.chance.sample(list(axes), self.chance.randint(least, len(axes))))

    @property
    def free(self):
        return [axis for axis in self.mesh if axis not in self.cuts[0] + self.cuts[1]]

    def say(self, *lines):
        """A collective over no axes is left out."""
        self.lines += [(self.indent, x) for x in lines if not isinstance(x, Collective) or x.axes]

    def weight(self, *cuts, shape=(SIZE, SIZE)):
        self.operands.append((P(*cuts), shape))
        return f"w{len(self.operands) - 1}"

    def product(self):
        summed, columns, stored = self.cuts[1], self.some(self.free), self.some(self.cuts[0])
        w = self.weight(summed, columns + stored)
        self.say(Collective(w, "all_gather", stored, 1), f"h = h @ {w}")
        self.cuts[1] = columns
        if self.chance.random() < 0.6:
            self.say(Collective("h", "psum", summed))
        else:
            d = self.chance.randrange(2)
            self.say(Collective("h", "psum_scatter", summed, d))
            self.cuts[d] += summed
        self.say(self.chance.choice(("h = jnp.tanh(h)", "h = jnp.sin(h)", "h = h + jnp.cos(h)")))

    def gather(self):
        d = self.chance.randrange(2)
        kept = self.chance.randint(0, max(len(self.cuts[d]) - 1, 0))
        self.say(Collective("h", "all_gather", self.cuts[d][kept:], d))
        self.cuts[d] = self.cuts[d][:kept]

    def exchange(self):
        d = self.chance.randrange(2)
        self.say(Collective("h", "all_to_all", self.cuts[d], d))
        self.cuts[1 - d] += self.cuts[d]
        self.cuts[d] = ()

    def norm(self, d=None):
        d = self.chance.randrange(2) if d is None else d
        self.say(f"m = (h * h).mean({d}, keepdims=True)", Collective("m", "pmean", self.cuts[d]))
        self.say("h = h * lax.rsqrt(m + 0.1)")

    def softmax(self):
        d = self.chance.randrange(2)
        self.say(f"m = lax.stop_gradient(h).max({d}, keepdims=True)")
        self.say(Collective("m", "pmax", self.cuts[d]), "h = jnp.exp(h - m)")
        self.say(f"s = h.sum({d}, keepdims=True)", Collective("s", "psum", self.cuts[d]))
        self.say(f"h = {SIZE} * h / s - 1")

    def shift(self):
        if len(self.cuts[0]) == 1:
            self.say("edge = h[-1:]", Collective("edge", "ppermute", self.cuts[0]))
            self.say("h = h - 0.5 * jnp.concatenate([edge, h[:-1]])")

    def layers(self):
        hidden = self.some(self.free)
        up = self.weight(None, self.cuts[1], hidden, shape=(LAYERS, SIZE, SIZE))
        down = self.weight(None, hidden, self.cuts[1], shape=(LAYERS, SIZE, SIZE))
        self.say("def layer(h, w):")
        self.indent += 1
        self.say("y = h @ w[0]", Collective("y", "psum", self.cuts[1]), "y = jnp.tanh(y) @ w[1]")
        self.say(Collective("y", "psum", hidden), "return h + y, None")
        self.indent -= 1
        layer = self.chance.choice(("layer", "jax.checkpoint(layer)"))
        self.say(f"h = lax.scan({layer}, h, ({up}, {down}))[0]")


def program(seed):
    writer = _Writer(seed)
    steps = [writer.product] * 3 + [writer.gather, writer.exchange, writer.norm, writer.softmax]
    for step in writer.chance.choices([*steps, writer.shift, writer.layers], k=3):
        step()
    while not any(getattr(line, "kind", None) in _REDUCTIONS for _, line in writer.lines):
        if not any(writer.cuts):
            writer.product()
        writer.norm(int(not writer.cuts[0]))
    out_specs = P(*writer.cuts)
    if is_differentiated := writer.chance.random() < 0.25:
        writer.say("h = jnp.sin(h).sum()", Collective("h", "psum", sum(writer.cuts, ())))
        out_specs = P()
    weights = "".join(f", w{k}" for k in range(1, len(writer.operands)))
    lines = (0, f"def body(h{weights}):"), *writer.lines, (1, "return h")
    operands = tuple(writer.operands)
    return Program(writer.mesh, lines, operands, out_specs, is_differentiated, f"random_{seed}.py")
