"""What the ops mean, in plain NumPy."""

import itertools

import numpy as np


def _per_replica(stacked, groups, compute):
    results = {
        replica: compute([stacked[member] for member in group], position)
        for group in groups
        for position, replica in enumerate(group)
    }
    return np.stack([results[replica] for replica in range(len(stacked))])


def all_to_all(stacked, groups, split, concat):
    def received(members, position):
        return np.concatenate([np.split(x, len(members), split)[position] for x in members], concat)

    return _per_replica(stacked, groups, received)


def all_gather(stacked, groups, dimension):
    return _per_replica(stacked, groups, lambda members, _: np.concatenate(members, dimension))


def cross_replica_sum(stacked, groups):
    return _per_replica(stacked, groups, lambda members, _: sum(members))


def reduce_scatter(stacked, groups, dimension, op):
    reducer = {"Add": np.sum, "Mean": np.mean, "Mul": np.prod, "Min": np.min, "Max": np.max}[op]

    def block(members, position):
        return np.split(reducer(members, 0).astype(stacked.dtype), len(members), dimension)[
            position
        ]

    return _per_replica(stacked, groups, block)


def ragged_moves(input_offsets, send_sizes, output_offsets, groups):
    """Each row that moves, as (sender, row) and (receiver, row)."""
    for group in groups:
        for sender, index in itertools.product(group, range(send_sizes.shape[1])):
            receiver = group[index // (send_sizes.shape[1] // len(group))]
            for row in range(send_sizes[sender, index]):
                yield (
                    (sender, input_offsets[sender, index] + row),
                    (receiver, output_offsets[sender, index] + row),
                )


def ragged_all_to_all(operand, output, input_offsets, send_sizes, output_offsets, groups):
    result = output.copy()
    for source, target in ragged_moves(input_offsets, send_sizes, output_offsets, groups):
        result[target] = operand[source]
    return result


def pad(x, value, lows, highs, interiors):
    steps = [interior + 1 for interior in interiors]
    edges = zip(x.shape, lows, highs, steps, strict=True)
    result = np.full(
        [low + max((n - 1) * step + 1, 0) + high for n, low, high, step in edges], value, x.dtype
    )
    places = [low + step * np.arange(n) for low, step, n in zip(lows, steps, x.shape, strict=True)]
    inside = [(at >= 0) & (at < size) for at, size in zip(places, result.shape, strict=True)]
    result[np.ix_(*map(np.extract, inside, places))] = x[np.ix_(*inside)]
    return result


def windows(x, value, sizes, strides, padding, base_dilations=None, dilations=None):
    """The elements under each position of the window, along one more last dimension."""
    ones = [1] * x.ndim
    lows, highs = np.reshape(padding, (-1, 2)).astype(int).T
    x = pad(x, value, lows, highs, [step - 1 for step in base_dilations or ones])
    dilations = np.array(dilations or ones, int)
    reaches = (np.array(sizes, int) - 1) * dilations + 1
    counts = np.maximum((np.array(x.shape, int) - reaches) // np.array(strides, int) + 1, 0)
    result = np.empty((*counts, np.prod(sizes, dtype=int)), x.dtype)
    for k, at in enumerate(np.ndindex(*sizes)):
        starts = np.array(at, int) * dilations
        result[..., k] = x[
            tuple(map(slice, starts, starts + counts * np.array(strides, int), strides))
        ]
    return result


def index_vectors(indices, vector_dim):
    return (
        indices[..., None] if vector_dim == indices.ndim else np.moveaxis(indices, vector_dim, -1)
    )


def window_starts(indices, numbers, rank):
    """For each index vector, its position and where its window starts. Any order of the fields."""
    _, _, index_map, batching, partners, vector_dim = numbers.values()
    vectors = index_vectors(indices, vector_dim)
    for position in np.ndindex(vectors.shape[:-1]):
        start = np.zeros(rank, int)
        start[index_map] = vectors[position]
        start[batching] = [position[d - (d > vector_dim)] for d in partners]
        yield position, start
