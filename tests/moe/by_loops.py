"""The routing of experts in plain Python. Arrays have a leading axis of replicas."""

import collections

import ml_dtypes
import numpy as np


def route(expert_ids, num_experts, groups, capacity=None, priority=None):
    """What MoeRoute gives, in its order."""
    replicas, tokens = expert_ids.shape[:2]
    in_turn = [each.T.ravel().tolist() for each in expert_ids]
    choices, local = len(in_turn[0]), num_experts // len(groups[0])
    ranks = np.zeros(expert_ids.shape) if priority is None else priority
    ranks = [[-x if x == x else np.inf for x in each.T.ravel().tolist()] for each in ranks]
    experts = [[e if 0 <= e < num_experts else num_experts for e in each] for each in in_turn]
    order = [
        sorted(range(choices), key=lambda c, r=r: (experts[r][c], ranks[r][c]))
        for r in range(replicas)
    ]
    offers = np.array([np.bincount(each, minlength=num_experts + 1)[:-1] for each in experts])
    origins = offers.cumsum(1) - offers
    load, sizes = np.zeros((replicas, num_experts), int), np.zeros((replicas, local), int)
    addresses, slices = (
        np.full((replicas, 2, choices), -1),
        np.zeros((replicas, 6, num_experts), int),
    )
    kept = np.zeros((replicas, choices), bool)
    for group in map(list, groups):
        load[group] = offers[group].sum(0)
        for member, receiver in enumerate(group):
            pairs = [(p, e) for p in range(len(group)) for e in range(local)]
            wanted = [int(offers[group[p], member * local + e]) for p, e in pairs]
            shares, row = dict(zip(pairs, thinned(wanted, capacity), strict=True)), 0
            for p, e in sorted(pairs, key=lambda pair: pair[::-1]):
                sender, expert, size = group[p], member * local + e, shares[p, e]
                first = origins[sender, expert]
                slices[sender, :3, expert] = first, size, row
                slices[receiver, 3:, p * local + e] = size, row, first
                addresses[sender, :, first : first + size] = [member] * size, range(row, row + size)
                kept[sender, order[sender][first : first + size]] = True
                sizes[receiver, e] += size
                row += size
    invalid = [sum(e != -1 and not 0 <= e < num_experts for e in each) for each in in_turn]
    kept_by_token = np.array([each.reshape(expert_ids.shape[:0:-1]).T for each in kept])
    order = np.array(order, int).reshape(replicas, tokens, *expert_ids.shape[2:])
    dropped = offers.sum(1) - kept.sum(1)
    results = sizes, load, kept_by_token, dropped, invalid, order, addresses, slices
    return tuple(x if x is kept_by_token else np.array(x, np.int32) for x in results)


def thinned(counts, capacity):
    total = sum(counts)
    if capacity is None or total <= capacity:
        return counts
    return np.diff([int(end) * capacity // total for end in np.cumsum([0, *counts])]).tolist()


Move = collections.namedtuple("Move", "sender token choice receiver row")


def moves(order, addresses, groups):
    tokens = order.shape[1]
    for group in groups:
        for sender in group:
            for place, member, row in zip(order[sender].ravel(), *addresses[sender], strict=True):
                if row >= 0:
                    yield Move(sender, place % tokens, place // tokens, group[member], row)


def dispatch(x, order, addresses, groups, capacity):
    rows = np.zeros((len(x), capacity, *x.shape[2:]), x.dtype)
    for move in moves(order, addresses, groups):
        rows[move.receiver, move.row] = x[move.sender, move.token]
    return rows


def combine(rows, order, addresses, groups, weights=None):
    result = np.zeros((*order.shape[:2], *rows.shape[2:]), rows.dtype)
    for sender, token, choice, receiver, row in moves(order, addresses, groups):
        weight = 1 if weights is None else np.ravel(weights[sender, token])[choice]
        result[sender, token] += np.asarray(weight).astype(rows.dtype) * rows[receiver, row]
    return result


def rounded(x, wire_dtype):
    """With the largest entry of each row scaled to just below a power of two of `wire_dtype`."""
    largest = abs(x).max(tuple(range(2, x.ndim)), keepdims=True, initial=0)
    top = np.floor(np.log2(float(ml_dtypes.finfo(wire_dtype).max)))
    scale = 2.0 ** (np.frexp(largest.astype(float))[1] - top)
    return ((x / scale).astype(wire_dtype).astype(float) * scale).astype(x.dtype)
