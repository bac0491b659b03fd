"""Random sharded programs that are right by construction, and each with one line made wrong.

A program is source text with one step on a line. It passes a matrix `h` through its steps, and the
writer knows at each one which mesh axes shard the rows and which the columns. The steps run in a
`shard_map`, with or without `check_vma`. Around it there may be a layer that the compiler shards,
and an optimizer.
"""

import random
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

SIZE, LAYERS, PADDING = 16, 6, -100
MESHES = {"a": 2, "b": 2}, {"a": 2, "b": 4}, {"a": 4, "b": 2}, {"a": 2, "b": 2, "c": 2}
CHANGES = "dropped", "doubled", "swapped", "moved"
#: Each is the step for a weight `w` with the gradient `g` and the moment `m`.
OPTIMIZERS = {
    "sgd": "{g}",
    "momentum": "(0.9 * {m} + {g})",
    "rmsprop": "{g} * lax.rsqrt(0.9 * {m} * {m} + 0.1 * {g} * {g} + 1e-8)",
}
_REDUCTIONS = {"psum": "pmean", "pmean": "psum", "pmax": "pmin"}


def tanh_kernel(x):
    def kernel(x, out):
        out[...] = jnp.tanh(x[...])

    like = jax.ShapeDtypeStruct(x.shape, x.dtype, manual_axis_type=jax.typeof(x).manual_axis_type)
    return pl.pallas_call(kernel, like)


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
    to: str = "varying"

    def __str__(self):
        text, axes, d = self.name, self.axes, self.dimension
        rest = {
            "all_gather": f", axis={d}, tiled=True, to={self.to!r}",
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
            own = f"(n := {name}.shape[{d}] // lax.axis_size({axes})) * lax.axis_index({axes}), n"
            return {
                "all_gather": [f"{name} = jnp.concatenate([{name}] * lax.axis_size({axes}), {d})"],
                "psum_scatter": [f"{name} = lax.dynamic_slice_in_dim({name}, {own}, {d})"],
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
class Positions:
    """The global numbers of a device's rows."""

    axes: tuple[str, ...]

    def __str__(self):
        offset = f"lax.axis_index({self.axes}) * len(h) + " if self.axes else ""
        return f"rows = {offset}jnp.arange(len(h))"

    def changed(self, change, mesh):
        if not self.axes or change == "doubled":
            return []
        if change == "moved":
            return [Positions((*self.axes[:-1], a)) for a in mesh if a not in self.axes]
        if change == "swapped":
            return [Positions(self.axes[::-1])] * (len(self.axes) > 1)
        return [Positions(())]


@dataclass(frozen=True)
class Program:
    mesh: dict[str, int]
    #: Each is an indent and a statement. They define `body` and `step`.
    lines: tuple[tuple[int, str | Collective | Positions], ...]
    #: The spec, the shape and the dtype of each argument.
    operands: tuple[tuple[P, tuple[int, ...], str], ...]
    out_specs: P
    check_vma: bool
    features: frozenset[str]
    file: str

    def __str__(self):
        return "\n".join("    " * indent + str(line) for indent, line in self.lines)

    def build(self, mesh, kernel=tanh_kernel):
        names = {"jax": jax, "jnp": jnp, "lax": lax, "ring": ring, "kernel": kernel}
        exec(compile(str(self), self.file, "exec"), names)
        names["sharding"] = lambda *spec: NamedSharding(mesh, P(*spec))
        names["mapped"] = jax.shard_map(
            names["body"],
            mesh=mesh,
            in_specs=tuple(spec for spec, *_ in self.operands),
            out_specs=self.out_specs,
            check_vma=self.check_vma,
        )
        return names["step"], tuple(
            jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, spec))
            for spec, shape, dtype in self.operands
        )

    def made_wrong(self, seed):
        """Returns a change, the number of its line, and the program with it, which JAX accepts."""
        chance = random.Random(seed)
        for change in chance.sample(CHANGES, len(CHANGES)):
            choices = [
                (k, (indent, new))
                for k, (indent, line) in enumerate(self.lines)
                if not isinstance(line, str)
                for new in line.changed(change, self.mesh)
            ]
            for k, new in chance.sample(choices, len(choices)):
                changed = replace(self, lines=(*self.lines[:k], new, *self.lines[k + 1 :]))
                if not self.check_vma or changed._passes_check_vma():
                    return change, k + 1, changed
        raise AssertionError("every program has a reduction")

    def _passes_check_vma(self):
        fn, args = self.build(jax.sharding.AbstractMesh((*self.mesh.values(),), (*self.mesh,)))
        try:
            jax.eval_shape(fn, *args)
        except (TypeError, ValueError):
            return False
        return True


class _Writer:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.mesh = self.chance.choice(MESHES)
        self.lines, self.indent = [], 1
        self.sharded = [(), ()]
        for axis in self.some(self.mesh, least=1):
            self.sharded[self.chance.randrange(2)] += (axis,)
        self.operands = [(P(*self.sharded), (SIZE, SIZE), "float32")]
        self.check_vma = self.chance.random() < 0.5
        self.features = {"check_vma"} if self.check_vma else set()

    def some(self, axes, least=0):
        return tuple(self.chance.sample(list(axes), self.chance.randint(least, len(axes))))

    @property
    def free(self):
        return [axis for axis in self.mesh if axis not in self.sharded[0] + self.sharded[1]]

    def say(self, *lines):
        """A collective over no axes is left out."""
        self.lines += [(self.indent, x) for x in lines if not isinstance(x, Collective) or x.axes]

    def weight(self, *spec, shape=(SIZE, SIZE), dtype="float32"):
        self.operands.append((P(*spec), shape, dtype))
        return f"w{len(self.operands) - 1}"

    def product(self):
        summed, columns, stored = self.sharded[1], self.some(self.free), self.some(self.sharded[0])
        w = self.weight(summed, columns + stored)
        self.say(Collective(w, "all_gather", stored, 1), f"h = h @ {w}")
        self.sharded[1] = columns
        if self.chance.random() < 0.6:
            self.say(Collective("h", "psum", summed))
        else:
            d = self.chance.randrange(2)
            self.say(Collective("h", "psum_scatter", summed, d))
            self.sharded[d] += summed
        self.say(self.chance.choice(("h = jnp.tanh(h)", "h = jnp.sin(h)", "h = h + jnp.cos(h)")))

    def gather(self, d=None, kept=None):
        if d is None:
            d = self.chance.randrange(2)
            kept = self.chance.randint(0, max(len(self.sharded[d]) - 1, 0))
        to = "invarying" if self.check_vma else "varying"
        self.say(Collective("h", "all_gather", self.sharded[d][kept:], d, to=to))
        self.sharded[d] = self.sharded[d][:kept]

    def exchange(self):
        d = self.chance.randrange(2)
        self.say(Collective("h", "all_to_all", self.sharded[d], d))
        self.sharded[1 - d] += self.sharded[d]
        self.sharded[d] = ()

    def norm(self, d=None):
        d = self.chance.randrange(2) if d is None else d
        self.say(f"m = (h * h).mean({d}, keepdims=True)", Collective("m", "pmean", self.sharded[d]))
        self.say("h = h * lax.rsqrt(m + 0.1)")

    def softmax(self):
        d = self.chance.randrange(2)
        self.say(f"m = lax.stop_gradient(h).max({d}, keepdims=True)")
        self.say(Collective("m", "pmax", self.sharded[d]), "h = jnp.exp(h - m)")
        self.say(f"s = h.sum({d}, keepdims=True)", Collective("s", "psum", self.sharded[d]))
        self.say(f"h = {SIZE} * h / s - 1")

    def shift(self):
        if len(self.sharded[0]) == 1:
            self.say("edge = h[-1:]", Collective("edge", "ppermute", self.sharded[0]))
            self.say("h = h - 0.5 * jnp.concatenate([edge, h[:-1]])")

    def masked_mean(self):
        """Centres the columns on the mean of the rows that a mask, or a label, keeps."""
        dtype = self.chance.choice(("bool", "int32"))
        self.features.add("mask" if dtype == "bool" else "padding")
        keep = self.weight(self.sharded[0], shape=(SIZE,), dtype=dtype)
        self.say(f"keep = {keep}" if dtype == "bool" else f"keep = {keep} != {PADDING}")
        self.say(
            "s = jnp.where(keep[:, None], h, 0).sum(0)", Collective("s", "psum", self.sharded[0])
        )
        self.say("count = keep.sum()", Collective("count", "psum", self.sharded[0]))
        self.say("h = h - s / (count + 1)")

    def lengths(self):
        self.features.add("mask")
        lengths = self.weight(self.sharded[1], shape=(SIZE,), dtype="int32")
        self.say(
            Positions(self.sharded[0]), f"h = jnp.where(rows[:, None] < {lengths}, h, -0.5 * h)"
        )

    def padded_norm(self):
        """Each shard gets rows of padding, which hold junk until they are cut off."""
        self.features.add("padding")
        self.say("h = jnp.cos(jnp.pad(h, ((0, 2), (0, 0))))")
        self.norm(1)
        self.say("h = h[:-2] - 1")

    def layers(self):
        hidden = self.some(self.free)
        up = self.weight(None, self.sharded[1], hidden, shape=(LAYERS, SIZE, SIZE))
        down = self.weight(None, hidden, self.sharded[1], shape=(LAYERS, SIZE, SIZE))
        self.say("def layer(h, w):")
        self.indent += 1
        self.say("y = h @ w[0]", Collective("y", "psum", self.sharded[1]), "y = jnp.tanh(y) @ w[1]")
        self.say(Collective("y", "psum", hidden), "return h + y, None")
        self.indent -= 1
        layer = self.chance.choice(("layer", "jax.checkpoint(layer)"))
        self.say(f"h = lax.scan({layer}, h, ({up}, {down}))[0]")

    def optimizer(self, w, g, m):
        name = self.chance.choice(list(OPTIMIZERS))
        rate = f"1e-{self.chance.randint(1, 6)}"
        self.features |= {name, f"rate {rate}"}
        return f"{w} - {rate} * {OPTIMIZERS[name].format(g=g, m=m)}"

    def data_parallel_step(self):
        """Trains a last layer inside the `shard_map`, and returns only its new weight."""
        self.gather(1, 0)
        w, moment, rows = self.weight(), self.weight(), self.sharded[0]
        own = f"lax.pcast({w}, {rows}, to='varying')" if self.check_vma else w
        self.say(f"g = jax.grad(lambda w: jnp.sin(h @ w).mean())({own})")
        self.say(Collective("g", "pmean", rows), f"h = {self.optimizer(w, 'g', moment)}")
        self.sharded = [(), ()]


def program(seed):
    writer = _Writer(seed)
    chance = writer.chance
    ending = chance.choices(("values", "gradient", "outer step", "inner step"), (5, 1, 1, 2))[0]
    steps = [writer.product] * 3 + [writer.gather, writer.exchange, writer.norm, writer.softmax]
    steps += [writer.shift, writer.layers, writer.masked_mean, writer.lengths, writer.padded_norm]
    kernel_at = chance.randrange(16) if ending in ("values", "inner step") else None
    for k, step in enumerate(chance.choices(steps, k=3 if ending == "values" else 2)):
        step()
        if k == kernel_at:
            writer.features.add("kernel")
            writer.say("h = kernel(h)(h)")
    if ending == "inner step":
        writer.data_parallel_step()
    while not any(getattr(line, "kind", None) in _REDUCTIONS for _, line in writer.lines):
        if not any(writer.sharded):
            writer.product()
        writer.norm(int(not writer.sharded[0]))
    result = "mapped(h, *w)"
    if ending in ("gradient", "outer step"):
        writer.say("h = jnp.sin(h).sum()", Collective("h", "psum", sum(writer.sharded, ())))
        writer.sharded, result = [], "jax.value_and_grad(mapped)(h, *w)"
    if ending == "outer step":
        result = writer.optimizer("h", "g", "jnp.cos(h)")
    outer = ["def step(h, *w):"]
    if chance.random() < 0.4:
        writer.features.add("automatic")
        rows, columns = chance.sample(list(writer.mesh), 2)
        outer.append(f"h = lax.with_sharding_constraint(h, sharding({rows!r}, {columns!r}))")
        outer.append("h = jnp.tanh(h @ h.T / 4) + h - h.mean(0)")
    if ending == "outer step":
        outer.append("g = jax.grad(mapped)(h, *w)")
    weights = "".join(f", w{k}" for k in range(1, len(writer.operands)))
    lines = (0, f"def body(h{weights}):"), *writer.lines, (1, "return h"), (0, outer[0])
    return Program(
        mesh=writer.mesh,
        lines=(*lines, *((1, line) for line in (*outer[1:], f"return {result}"))),
        operands=tuple(writer.operands),
        out_specs=P(*writer.sharded),
        check_vma=writer.check_vma,
        features=frozenset(writer.features | {ending}),
        file=f"random_{seed}.py",
    )
