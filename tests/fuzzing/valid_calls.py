"""Draws a valid call of any op, with a `TensorSpec` for each tensor."""

import math
import random

import jax.numpy as jnp

from xlaops import TensorSpec

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
SOLVABLE = ["bfloat16", "float16", "float32", "float64"]
FLOATS = [*SOLVABLE, "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"]
COMPLEX = ["complex64", "complex128"]
NUMERIC = INTEGERS + FLOATS + COMPLEX
ANY = ["bool", *NUMERIC]
INDEX = ["int32", "int64"]
COLLECTIVES = (
    *("AllGather", "AllToAll", "AllToAllTuple", "CollectivePermute", "CrossReplicaSum"),
    *("RaggedAllToAll", "XlaReduceScatter"),
)


def larger(a, b):
    return jnp.where(a > b, a, b)


def first_is_less(a, b, *_):
    return a < b


def each_larger(*scalars):
    half = len(scalars) // 2
    return tuple(map(larger, scalars[:half], scalars[half:]))


def counts_down(counter, *_):
    return (counter > 0) & (counter < 9)


class Calls(random.Random):
    """One method for each op. A collective's call also has `num_replicas`."""

    def size(self, least=0):
        return max(least, self.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6]))

    def shape(self, low=0, high=4):
        return [self.size() for _ in range(self.randint(low, high))]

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

    def AllToAll(self):
        size, groups = self.groups()
        x, split = self.divisible(size, ANY)
        concat = self.randrange(len(x.shape))
        return dict(
            input=x, concat_dimension=concat, split_dimension=split, split_count=size, **groups
        )

    def AllToAllTuple(self):
        size, groups = self.groups()
        return dict(inputs=[self.tensor()] * size, **groups)

    def AllGather(self):
        x = self.tensor(low=1)
        return dict(input=x, concat_dimension=self.randrange(len(x.shape)), **self.groups()[1])

    def CrossReplicaSum(self):
        return dict(input=self.tensor(NUMERIC), **self.groups()[1])

    def XlaReduceScatter(self):
        size, groups = self.groups()
        op = self.choice(["Min", "Max", "Mul", "Add", "Mean"])
        x, d = self.divisible(size, INTEGERS + FLOATS if op in ("Min", "Max") else NUMERIC)
        return dict(input=x, scatter_dimension=d, reduce_op=op, **groups)

    def CollectivePermute(self):
        count = self.randint(1, 10)
        pairs = [
            list(pair)
            for pair in zip(self.some(range(count)), self.shuffled(range(count)), strict=False)
        ]
        return dict(input=self.tensor(), source_target_pairs=pairs, num_replicas=count)

    def RaggedAllToAll(self):
        size, groups = self.groups()
        row, dtype, length = self.shape(0, 2), self.choice(ANY), size * self.randint(1, 2)
        names = ("input_offsets", "send_sizes", "output_offsets", "recv_sizes")
        return dict(
            **{name: TensorSpec([self.size(), *row], dtype) for name in ("operand", "output")},
            **{name: TensorSpec([length], self.choice(INTEGERS)) for name in names},
            **groups,
        )

    def XlaReplicaId(self):
        return {}

    def XlaBroadcastHelper(self):
        high = self.tensor(NUMERIC)
        dims = sorted(self.some(range(len(high.shape))))
        lhs, rhs = self.shuffled([high, TensorSpec([self.size() for _ in dims], high.dtype)])
        return dict(lhs=lhs, rhs=rhs, broadcast_dims=dims)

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

    def XlaConv(self, dtypes=None, batch_groups=1):
        lhs_dtype, rhs_dtype = dtypes or [self.choice(NUMERIC)] * 2
        groups = self.randint(1, 2) if batch_groups == 1 else 1
        spatial, features = self.shape(0, 3), self.size()
        lhs, at = self.laid_out(
            [self.size() * batch_groups, features * groups, *spatial], lhs_dtype
        )
        kernel = [self.size() * groups * batch_groups, features, *self.ints(len(spatial), 1, 3)]
        rhs, kernel_at = self.laid_out(kernel, rhs_dtype)
        dilation = self.ints(len(spatial), 1, 2)
        strides, padding, _ = self.windows(spatial, dilation)
        return dict(
            lhs=lhs,
            rhs=rhs,
            window_strides=strides,
            padding=padding,
            lhs_dilation=dilation,
            rhs_dilation=self.ints(len(spatial), 1, 2),
            feature_group_count=groups,
            dimension_numbers=(at, kernel_at, self.shuffled(at)),
            precision_config=self.precision(),
        )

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

    def XlaConvV2(self):
        (dtypes, result), groups = self.widening(), self.randint(1, 2)
        return dict(
            self.XlaConv(dtypes, groups), preferred_element_type=result, batch_group_count=groups
        )

    def XlaDot(self, dtypes=None):
        batch, summed = self.shape(0, 2), self.shape(0, 2)
        (lhs, left), (rhs, right) = (
            self.laid_out(batch + summed + self.shape(0, 2), dtype)
            for dtype in dtypes or [self.choice(NUMERIC)] * 2
        )
        start, end = len(batch), len(batch + summed)
        numbers = ((left[start:end], right[start:end]), (left[:start], right[:start]))
        return dict(lhs=lhs, rhs=rhs, dimension_numbers=numbers, precision_config=self.precision())

    def XlaDotV2(self):
        dtypes, result = self.widening()
        call = dict(self.XlaDot(dtypes), preferred_element_type=result)
        if set(dtypes) <= set(FLOATS) and self.flag():
            call["precision_config"] = {"algorithm": self.choice([3, 6, 7, 8, 11, 12])}
        return call

    def XlaEinsum(self):
        sizes = {letter: self.size() for letter in "abcZ"}
        terms = ["".join(self.choices("abcZ", k=self.randint(0, 3))) for _ in "ab"]
        output = self.some(sorted(set("".join(terms))))
        output += self.some(output)[:1] * (self.random() < 0.1)
        dots, batch = self.choice([("", []), ("...", self.shape(0, 2))])
        dtype = self.choice(["bfloat16", "float32", "complex64"])

        def operand(term):
            own = [self.choice([size, size, 1]) for size in batch[self.randint(0, len(batch)) :]]
            return TensorSpec(own + [sizes[letter] for letter in term], dtype)

        equation = f"{dots}{terms[0]},{dots}{terms[1]}->{''.join(output)}{dots}"
        return dict(a=operand(terms[0]), b=operand(terms[1]), equation=equation)

    def XlaDequantize(self):
        return dict(
            input=self.tensor(["uint32"], low=1),
            min_range=self.uniform(-9, 1),
            max_range=self.uniform(0, 9),
            mode=self.choice(["MIN_COMBINED", "MIN_FIRST", "SCALED"]),
            transpose_output=self.flag(),
        )

    def XlaDynamicSlice(self):
        x = self.tensor()
        starts = TensorSpec([len(x.shape)], self.choice(INDEX))
        return dict(
            input=x, start_indices=starts, size_indices=[self.randint(0, n) for n in x.shape]
        )

    def XlaDynamicUpdateSlice(self):
        x, starts, sizes = self.XlaDynamicSlice().values()
        return dict(input=x, update=TensorSpec(sizes, x.dtype), indices=starts)

    def XlaGather(self):
        operand = self.tensor()
        shape, roles = operand.shape, self.choices("oocb", k=len(operand.shape))
        collapsed, batching = ([d for d, r in enumerate(roles) if r == role] for role in "cb")
        sizes = [
            self.randint(0, n) if r == "o" else min(n, 1) for n, r in zip(shape, roles, strict=True)
        ]
        indexed = self.some([d for d in range(len(shape)) if d not in batching])
        wanted = [shape[d] for d in batching] + self.shape(0, 2)
        is_implicit = len(indexed) == 1 and self.flag()
        indices, at = self.laid_out(wanted + [len(indexed)] * (not is_implicit), self.choice(INDEX))
        numbers = dict(
            offset_dims=sorted(
                self.sample(range(len(wanted) + roles.count("o")), roles.count("o"))
            ),
            collapsed_slice_dims=collapsed,
            start_index_map=indexed,
            operand_batching_dims=batching,
            start_indices_batching_dims=at[: len(batching)],
            index_vector_dim=len(at) if is_implicit else at[-1],
        )
        return dict(
            operand=operand,
            start_indices=indices,
            slice_sizes=sizes,
            dimension_numbers=numbers,
            indices_are_sorted=False,
        )

    def XlaScatter(self):
        operand, indices, sizes, numbers, _ = self.XlaGather().values()
        window_dims, inserted, _, batching, _, vector_dim = numbers.values()
        windows = iter(n for d, n in enumerate(sizes) if d not in inserted + batching)
        places = [n for d, n in enumerate(indices.shape) if d != vector_dim]
        shape = [
            next(windows) if d in window_dims else places.pop(0)
            for d in range(len(places + window_dims))
        ]
        fields = (
            *("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
            *("input_batching_dims", "scatter_indices_batching_dims", "index_vector_dim"),
        )
        return dict(
            operand=operand,
            scatter_indices=indices,
            updates=TensorSpec(shape, operand.dtype),
            update_computation=self.reducer(),
            dimension_numbers=dict(zip(fields, numbers.values(), strict=True)),
            indices_are_sorted=False,
        )

    def XlaIf(self):
        inputs = [self.tensor() for _ in range(self.randint(0, 3))]
        return dict(
            cond=TensorSpec([], "bool"),
            inputs=inputs,
            then_branch=lambda *xs: xs,
            else_branch=lambda *xs: tuple(x + x for x in xs),
            Tout=[x.dtype for x in inputs],
        )

    def XlaWhile(self):
        state = [TensorSpec([], "int32"), *(self.tensor() for _ in range(self.randint(0, 2)))]
        return dict(
            input=state, cond=counts_down, body=lambda i, *xs: (i - 1, *(x + x for x in xs))
        )

    def XlaPad(self):
        x = self.tensor()
        interior = self.ints(len(x.shape), 0, 2)
        _, padding, _ = self.windows(x.shape, [n + 1 for n in interior])
        return dict(
            input=x,
            padding_value=TensorSpec([], x.dtype),
            padding_low=[low for low, _ in padding],
            padding_high=[high for _, high in padding],
            padding_interior=interior,
        )

    def XlaReduce(self):
        x = self.tensor()
        dimensions, init = self.some(range(len(x.shape))), TensorSpec([], x.dtype)
        return dict(
            input=x, init_value=init, dimensions_to_reduce=dimensions, reducer=self.reducer()
        )

    def same_shapes(self, low=0):
        shape = self.shape(low)
        return [TensorSpec(shape, self.choice(ANY)) for _ in range(self.randint(1, 3))]

    def XlaVariadicReduceV2(self):
        inputs = self.same_shapes()
        return dict(
            inputs=inputs,
            init_values=[TensorSpec([], x.dtype) for x in inputs],
            dimensions_to_reduce=self.some(range(len(inputs[0].shape))),
            reducer=each_larger,
        )

    def XlaReducePrecision(self):
        exponent, mantissa = self.randint(1, 12), self.randint(0, 30)
        return dict(operand=self.tensor(FLOATS), exponent_bits=exponent, mantissa_bits=mantissa)

    def XlaReduceWindow(self):
        x = TensorSpec(self.shape(0, 3), self.choice(ANY))
        rank = len(x.shape)
        dilations = self.ints(rank, 1, 2)
        strides, padding, _ = self.windows(x.shape, dilations)
        return dict(
            input=x,
            init_value=TensorSpec([], x.dtype),
            window_dimensions=self.ints(rank, 1, 3),
            window_strides=strides,
            base_dilations=dilations,
            window_dilations=self.ints(rank, 1, 2),
            padding=padding,
            computation=self.reducer(),
        )

    def XlaSelectAndScatter(self):
        x = TensorSpec(self.shape(0, 3), self.choice(NUMERIC))
        window = self.ints(len(x.shape), 1, 3)
        strides, padding, padded = self.windows(x.shape, [1] * len(window))
        counts = [max((n - w) // s + 1, 0) for n, w, s in zip(padded, window, strides, strict=True)]
        return dict(
            operand=x,
            window_dimensions=window,
            window_strides=strides,
            padding=padding,
            source=TensorSpec(counts, x.dtype),
            init_value=TensorSpec([], x.dtype),
            select=self.choice([jnp.greater_equal, jnp.less_equal]),
            scatter=self.reducer(),
        )

    def XlaSort(self):
        return dict(input=self.tensor(["bool", *INTEGERS, *FLOATS], low=1))

    def XlaKeyValueSort(self):
        keys = self.tensor(INTEGERS + FLOATS, low=1)
        return dict(keys=keys, values=TensorSpec(keys.shape, self.choice(ANY)))

    def XlaVariadicSort(self):
        inputs = self.same_shapes(low=1)
        dimension = self.randrange(-len(inputs[0].shape), len(inputs[0].shape))
        return dict(
            inputs=inputs, dimension=dimension, comparator=first_is_less, is_stable=self.flag()
        )

    def XlaSelfAdjointEig(self):
        a = TensorSpec(self.shape(0, 2) + [self.size()] * 2, self.choice(SOLVABLE + COMPLEX))
        return dict(a=a, lower=self.flag(), max_iter=100, epsilon=1e-6)

    def XlaSvd(self):
        a = self.tensor(SOLVABLE, low=2)
        return dict(a=a, max_iter=100, epsilon=1e-6, precision_config=self.precision())

    def XlaSend(self):
        return dict(tensor=self.tensor(), tensor_name=f"channel {self.getrandbits(64)}")

    def XlaRecv(self):
        return dict(
            dtype=self.choice(ANY),
            tensor_name=f"channel {self.getrandbits(64)}",
            shape=self.shape(),
        )

    def XlaSharding(self):
        shape = [2 * size for size in self.shape(0, 3)]
        tiles = self.ints(len(shape), 1, 2)
        devices = self.shuffled(range(math.prod(tiles)))
        tiled = dict(
            type="OTHER", tile_assignment_dimensions=tiles, tile_assignment_devices=devices
        )
        return dict(
            input=TensorSpec(shape, self.choice(ANY)),
            sharding=self.choice([b"", {}, tiled]),
            unspecified_dims=self.some(range(len(shape))),
        )


OPS = sorted(name for name in vars(Calls) if name[0].isupper())


def draw(op, seed):
    """The call, and the source of randomness that it came from."""
    source = Calls(f"{op} {seed}")
    return getattr(source, op)(), source
