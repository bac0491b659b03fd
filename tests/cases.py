"""What the tests know of an op. Each has a `Case` of its name, in its family's file in `ops/`."""

import os
import random

import jax.numpy as jnp
import numpy as np

from xlaops import TensorSpec
from xlaops._cli.syntax import tensor as t

__all__ = ["t"]

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
SOLVABLE = ["bfloat16", "float16", "float32", "float64"]
FLOATS = [*SOLVABLE, "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]
COMPLEX = ["complex64", "complex128"]
NUMERIC = INTEGERS + FLOATS + COMPLEX
ANY = ["bool", *NUMERIC]
INDEX = ["int32", "int64"]
GROUPS = dict(group_assignment=[[0, 2], [3, 1]], num_replicas=4)
#: For the tests of one op on random calls. `make fuzz` runs them on many more.
SEEDS = range(int(os.environ.get("OP_SEEDS", "16")))
CASES = {}


def is_inexact(dtype):
    return jnp.issubdtype(dtype, jnp.inexact)


def larger(a, b):
    return jnp.where(a > b, a, b)


def in_numpy(function):
    return np.maximum if function is larger else getattr(np, function.__name__)


def extreme(like, sign=-1):
    """Below or above all the data that the tests draw."""
    if like.dtype == np.bool_:
        return np.full_like(like, sign > 0)
    limits = (jnp.finfo if is_inexact(like.dtype) else jnp.iinfo)(like.dtype)
    return np.full_like(like, min(max(sign * 8, float(limits.min)), float(limits.max)))


def neutral(reducer, init_value):
    """XLA may apply an initial value any number of times. Only plain max and min get it once."""
    identity = in_numpy(reducer).identity
    if identity is not None:
        return np.full_like(init_value, identity)
    dtype = init_value.dtype
    if reducer is not larger and dtype.kind != "c" and dtype.itemsize > 1:
        return init_value
    return extreme(init_value, 1 if reducer is jnp.minimum else -1)


def map_tensors(function, call):
    def mapped(value):
        if isinstance(value, list):
            return [function(item) if isinstance(item, TensorSpec) else item for item in value]
        return function(value) if isinstance(value, TensorSpec) else value

    return {name: mapped(value) for name, value in call.items()}


class Case(random.Random):
    """A call has a `TensorSpec` for each tensor, and `num_replicas` if it is a collective's."""

    #: One ordinary call. A collective's is for four replicas.
    example = None
    #: Changes to the example that hide a size, each with the results that `infer` must still give.
    hidden = ()
    #: Changes to the example, for the rules that changing one value at random seldom reaches.
    rare = {}
    #: What `size` chooses from, and what `shape` adds to a rank.
    sizes, extra_rank = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6), 0

    #: How many roundings a result may be off by, for an op that is not exact on whole numbers.
    roundings = 0

    def __init_subclass__(cls):
        CASES[cls.__name__] = cls

    def __init__(self, seed):
        super().__init__(f"{type(self).__name__} {seed}")

    def draw(self):
        """A random valid call."""
        raise NotImplementedError

    def reference(self, **call):
        """The results in plain NumPy. A collective's arrays have a leading axis of replicas."""
        raise NotImplementedError

    def prepared(self, call):
        """`call`, whose arrays are random, with values that the op is defined for."""
        return call

    def compared(self, call, results):
        """What is unique about `results`, for an op that leaves XLA a choice."""
        return results

    @classmethod
    def takes_nan(cls, call):
        """Whether the results are defined with NaN and infinities in the first tensor."""
        functions = filter(callable, call.values())
        if any("complex" in str(value) for value in call.values()):
            # NumPy and XLA spread NaN and infinities over the two parts differently.
            return False
        return all(each in (jnp.add, jnp.multiply, jnp.maximum, jnp.minimum) for each in functions)

    @classmethod
    def has_gradient(cls, call):
        return True

    @classmethod
    def integer_call(cls, seed, **changes):
        """A random valid call on distinct int32 values, so that no tie leaves a choice."""
        source = np.random.default_rng(seed)

        def array(spec):
            return (
                (source.permutation(int(np.prod(spec.shape))) - 1)
                .reshape(spec.shape)
                .astype("int32")
            )

        return {**map_tensors(array, cls(seed).draw()), **changes}

    def size(self, least=0):
        return max(least, self.choice(self.sizes))

    def shape(self, low=0, high=4):
        return [self.size() for _ in range(max(self.randint(low, high) + self.extra_rank, low))]

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def tensor(self, dtypes=ANY, low=0):
        return TensorSpec(self.shape(low), self.choice(dtypes))

    def flag(self):
        return self.random() < 0.5

    def shuffled(self, items):
        return self.sample(list(items), len(items))

    def some(self, items):
        return self.sample(list(items), self.randint(0, len(items)))

    def reducer(self):
        return self.choice([jnp.add, jnp.multiply, jnp.maximum, jnp.minimum, larger])

    def precision(self):
        return self.choice([b"", None, "highest", b"\n\x02\x01\x02", {"operand_precision": [1]}])

    def groups(self):
        count, size = self.randint(1, 3), self.randint(1, 4)
        ids = self.shuffled(range(count * size))
        rows = [ids[start : start + size] for start in range(0, len(ids), size)]
        return size, {"group_assignment": rows, "num_replicas": len(ids)}

    def divisible(self, count, dtypes):
        shape = self.shape(1)
        d = self.randrange(len(shape))
        shape[d] *= count
        return TensorSpec(shape, self.choice(dtypes)), d

    def laid_out(self, sizes, dtype):
        """A tensor with these sizes in a random order, and the dimension that each went to."""
        places = self.shuffled(range(len(sizes)))
        return TensorSpec([sizes[places.index(d)] for d in range(len(sizes))], dtype), places

    def windows(self, sizes, dilations):
        """Strides and padding for sizes that are dilated first, and what they come to."""
        lengths = [
            max((size - 1) * step + 1, 0) for size, step in zip(sizes, dilations, strict=True)
        ]
        lows = self.ints(len(sizes), -3, 3)
        padding = [
            [low, max(self.randint(-3, 3), -low - n)] for low, n in zip(lows, lengths, strict=True)
        ]
        padded = [n + sum(edges) for n, edges in zip(lengths, padding, strict=True)]
        return self.ints(len(sizes), 1, 3), padding, padded

    def widening(self):
        """Two operand dtypes, and one that holds their products."""
        sources, targets = self.choice(
            [
                (NUMERIC, COMPLEX),
                (INTEGERS + FLOATS, FLOATS),
                (["int4", "int8", "uint8"], ["int16", "int32"]),
            ]
        )
        return self.choices(sources, k=2), self.choice(targets)

    def same_shapes(self, low=0):
        shape = self.shape(low)
        return [TensorSpec(shape, self.choice(ANY)) for _ in range(self.randint(1, 3))]
